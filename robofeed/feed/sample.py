"""A sample with its frames still encoded, and its decoding into the trainer's dict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from robofeed.errors import DataError
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame

Blank = tuple[int, int, int, str]
"""The height, width, channels and type of the zero frames for a missing camera."""

_ALIGNMENT = 64


class Sample(NamedTuple):
    """A window of an episode. Its vectors hold only the dimensions that the robot has."""

    dataset: str
    episode: str
    step: int
    action_end: int
    """The first step with no real action: the episode's length, less what its recipe pads."""
    instruction: str
    control_hz: float
    state: Array
    """float32 [state_history, D], ending at the step; the first row repeats before the start."""
    action: Array
    """float32 [action_chunk, D], starting at the step; the last row repeats after the end."""
    episode_state: Array
    """float32 [3, D]: the mean, std and RMS of the episode's state."""
    state_dimensions: Sequence[int]
    action_dimensions: Sequence[int]
    cameras: Mapping[str, Camera]
    frames: Mapping[str, Sequence[Frame]]
    """By role, oldest first, ending at the step; fewer than `image_history` near the start."""
    start: int = 0
    """The first step after the last cut, before which the history is padding."""


@dataclass(frozen=True)
class Shape:
    """The widths and frame sizes of all samples of a mixture, so that a batch stacks."""

    state_width: int
    action_width: int
    image_history: int
    blanks: Mapping[str, Blank]
    """By role."""

    def record(self) -> dict[str, Any]:
        return {**asdict(self), "blanks": {role: list(b) for role, b in self.blanks.items()}}


def deliver(
    sample: Sample, shape: Shape, draw: int, image_size: tuple[int, int] | None
) -> dict[str, Any]:
    """Decode a sample into the dict that a trainer receives, with NumPy arrays in it."""
    history = shape.image_history
    images = _images(sample, shape, image_size)
    real = {role: len(sample.frames.get(role, ())) for role in images}
    image_masks = {role: np.arange(history) >= history - real[role] for role in images}
    state, state_mask = _spread(sample.state, sample.state_dimensions, shape.state_width)
    action, action_mask = _spread(sample.action, sample.action_dimensions, shape.action_width)
    mean, std, rms = _spread(sample.episode_state, sample.state_dimensions, shape.state_width)[0]
    return {
        "state": state,
        "action": action,
        "state_time_mask": np.arange(len(state)) >= len(state) - 1 - (sample.step - sample.start),
        "action_time_mask": np.arange(len(action)) < sample.action_end - sample.step,
        "state_dim_mask": state_mask,
        "action_dim_mask": action_mask,
        "images": images,
        "image_masks": image_masks,
        "episode_state_mean": mean,
        "episode_state_std": std,
        "episode_state_rms": rms,
        "control_hz": np.array(sample.control_hz, np.float32),
        "instruction": sample.instruction,
        "dataset": sample.dataset,
        "episode": sample.episode,
        "step": sample.step,
        "draw": draw,
    }


def _images(sample: Sample, shape: Shape, size: tuple[int, int] | None) -> dict[str, Array]:
    """Decode each role's frames into a stack, the oldest repeated where the episode began."""
    images = _empty_stacks(sample, shape, size)
    for role, stack in images.items():
        encoded = sample.frames.get(role, ())
        first = len(stack) - len(encoded)
        for index, frame in enumerate(encoded, first):
            try:
                pixels = frames.decode(frame, sample.cameras[role], size, out=(row := stack[index]))
            except ValueError as error:
                raise _fault(sample, role, f"does not decode: {error}") from None
            if pixels is row:
                continue
            # Raw pixels are always copied: a reader may keep them, and a transform write on ours.
            if len(stack) == 1 and isinstance(frame, bytes) and pixels.flags.writeable:
                images[role] = pixels[None]
                continue
            if (pixels.shape, pixels.dtype) != (stack.shape[1:], stack.dtype):
                if index > first:
                    raise _fault(sample, role, "differs in size from the one before it")
                stack = images[role] = np.empty((len(stack), *pixels.shape), pixels.dtype)
            stack[index] = pixels
        if first:
            stack[:first] = stack[first] if encoded else 0
    return images


def _empty_stacks(sample: Sample, shape: Shape, size: tuple[int, int] | None) -> dict[str, Array]:
    """Cut every role's stack from one block.

    The allocator would give several smaller ones back to the system after each sample, and to
    touch fresh pages can cost a third as much as the decoding.
    """
    places, end = {}, 0
    for role, (height, width, channels, dtype) in shape.blanks.items():
        camera = sample.cameras.get(role)
        own = (camera.height, camera.width) if camera else (height, width)
        form = (shape.image_history, *(size or own), channels)
        places[role] = form, dtype, end
        end += -(-math.prod(form) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
    block = np.empty(end, np.uint8)
    return {role: np.ndarray(form, dtype, block, at) for role, (form, dtype, at) in places.items()}


def _spread(values: Array, dimensions: Sequence[int], width: int) -> tuple[Array, Array]:
    spread, mask = np.zeros((len(values), width), np.float32), np.zeros(width, bool)
    columns = np.array(dimensions, int)
    spread[:, columns], mask[columns] = values, True
    return spread, mask


def _fault(sample: Sample, role: str, cause: str) -> DataError:
    return DataError(
        f"{sample.dataset}, episode {sample.episode}: a frame of '{role}' at step "
        f"{sample.step} or just before {cause}.",
        fix="Run `robofeed check` on the dataset, and `exclude` what it finds.",
    )
