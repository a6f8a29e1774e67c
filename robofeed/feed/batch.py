"""Build the trainer's dict of NumPy arrays, for a batch at once. One sample is a batch of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError
from robofeed.feed.memory import Allocate, recycled
from robofeed.feed.sample import Blank, Sample, Shape, UnreadFrames
from robofeed.feed.scaling import Scaling
from robofeed.images import frames
from robofeed.images.frames import Array, Fit

Batch = dict[str, Any]
Item = dict[str, Any]

_MEASURES = ("episode_state_mean", "episode_state_std", "episode_state_rms")


@dataclass(frozen=True)
class SampleDecoder:
    """All that turns samples into what the trainer receives."""

    shape: Shape
    image_size: tuple[int, int] | None
    scaling: Scaling | None = None
    image_fit: Fit = "stretch"

    def decode(self, sample: Sample, draw: int) -> Item:
        builder = BatchBuilder(self, 1)
        builder.add(sample, draw)
        batch = builder.finish()
        del batch["image_sizes"]
        return _first_row(batch) | {"step": sample.step, "draw": draw}


class BatchBuilder:
    """Decodes each sample's frames into its row as it is added, and stacks the rest at the end."""

    def __init__(self, decoder: SampleDecoder, size: int, allocate: Allocate = recycled) -> None:
        self._decoder = decoder
        self._samples: list[Sample] = []
        self._draws: list[int] = []
        self._stacks = {
            role: _FrameStack(role, blank, decoder, size, allocate)
            for role, blank in decoder.shape.blanks.items()
        }

    def add(self, sample: Sample, draw: int) -> None:
        """Fill the next row. After an error, that row is still the next."""
        for stack in self._stacks.values():
            stack.fill(len(self._samples), sample)
        self._samples.append(sample._replace(frames={}))  # Lets go of frames and open files.
        self._draws.append(draw)

    def finish(self) -> Batch:
        samples, shape, first = self._samples, self._decoder.shape, self._samples[0]
        counts = np.array([(s.step, s.step - s.start, s.action_end - s.step) for s in samples])
        back = np.arange(len(first.state) - 1, -1, -1) * first.state_stride
        ahead = np.arange(len(first.action)) * first.action_stride
        state_dimensions = [s.state_dimensions for s in samples]
        state, state_mask = _spread([s.state for s in samples], state_dimensions, shape.state_width)
        action, action_mask = _spread(
            [s.action for s in samples], [s.action_dimensions for s in samples], shape.action_width
        )
        measures, _ = _spread(
            [s.episode_state for s in samples], state_dimensions, shape.state_width
        )
        stacks = self._stacks.items()
        batch: Batch = {
            "state": state,
            "action": action,
            "state_time_mask": back <= counts[:, 1:2],
            "action_time_mask": ahead < counts[:, 2:],
            "state_dim_mask": state_mask,
            "action_dim_mask": action_mask,
            "images": {role: stack.pixels() for role, stack in stacks},
            "image_masks": {role: stack.masks for role, stack in stacks},
            "image_sizes": {role: np.array(stack.sizes) for role, stack in stacks},
            **dict(zip(_MEASURES, measures.transpose(1, 0, 2).copy(), strict=True)),
            "control_hz": np.array([s.control_hz for s in samples], np.float32),
            "instruction": [s.instruction for s in samples],
            "dataset": [s.dataset for s in samples],
            "episode": [s.episode for s in samples],
            "step": counts[:, 0].copy(),
            "draw": np.array(self._draws),
        }
        if first.extras:
            batch["extras"] = {k: np.stack([s.extras[k] for s in samples]) for k in first.extras}
        if scaling := self._decoder.scaling:
            for dataset, rows in _groups(batch["dataset"]).items():
                for field in FIELDS:
                    mask = batch[f"{field}_dim_mask"][rows][:, None]
                    batch[field][rows] = scaling.apply(dataset, field, batch[field][rows], mask)
        return batch


class _FrameStack:
    """One role's frames [B, T, H, W, C]. Smaller ones are padded at the bottom and the right."""

    def __init__(
        self, role: str, blank: Blank, decoder: SampleDecoder, size: int, allocate: Allocate
    ) -> None:
        self._role, self._blank, self._decoder, self._allocate = role, blank, decoder, allocate
        self._pixels: Array | None = None
        self.masks = np.zeros((size, decoder.shape.image_history), bool)
        self.sizes: list[tuple[int, ...]] = [(0, 0)] * size
        """Each sample's own height and width."""

    def fill(self, row: int, sample: Sample) -> None:
        self.masks[row], self.sizes[row] = False, (0, 0)
        if not (count := len(history := sample.frames.get(self._role, ()))):
            return
        camera = sample.cameras[self._role]
        size, fit = self._decoder.image_size, self._decoder.image_fit
        if self._pixels is None:
            self._pixels = self._new(*(size or (camera.height, camera.width)), *self._blank[2:])
        stack = self._pixels[row]
        first = len(stack) - count
        unread = history if type(history) is UnreadFrames else None
        for index in range(count):
            pixels = room = stack[first + index]
            if unread is None or not unread.read_into(index, room):
                frame = history[index]
                try:
                    pixels = frames.decode(frame, camera, size, out=room, fit=fit)
                except ValueError as error:
                    raise self._fault(sample, f"does not decode: {error}") from None
            if index and pixels.shape[:2] != self.sizes[row]:
                raise self._fault(sample, "differs in size from the one before it")
            self.sizes[row] = pixels.shape[:2]
            if pixels is not room:
                stack = self._place(row, first + index, pixels, sample)
        if first:  # The oldest frame repeats where the episode began.
            stack[:first] = stack[first]
        self.masks[row, -min(count, (sample.step - sample.start) // sample.image_stride + 1) :] = (
            True
        )

    def pixels(self) -> Array:
        if not self.masks.any() or self._pixels is None:
            blank = self._new(*(self._decoder.image_size or self._blank[:2]), *self._blank[2:])
            blank[:] = 0
            return blank
        for row, size in enumerate(self.sizes):
            if size == (0, 0):
                self._pixels[row] = 0
        height, width = map(max, zip(*self.sizes, strict=True))
        if (height, width) == self._pixels.shape[2:4]:
            return self._pixels
        return self._pixels[:, :, :height, :width].copy()

    def _place(self, row: int, index: int, pixels: Array, sample: Sample) -> Array:
        """Copy a frame in, making room for it if need be, and return the row."""
        old = self._pixels
        assert old is not None
        height, width, channels = pixels.shape
        if (channels, pixels.dtype) != (old.shape[4], old.dtype):
            if self.masks.any():
                cause = f"is {pixels.dtype} with {channels} channels, unlike others in its batch"
                raise self._fault(sample, cause)
            old = self._pixels = self._new(height, width, channels, pixels.dtype.name)
        if height > old.shape[2] or width > old.shape[3]:
            grown = max(height, old.shape[2]), max(width, old.shape[3])
            self._pixels = self._new(*grown, channels, old.dtype.name)
            self._pixels[:row] = 0
            self._pixels[:row, :, : old.shape[2], : old.shape[3]] = old[:row]
        stack: Array = self._pixels[row]  # type: ignore[index]
        if pixels.shape != stack.shape[1:]:
            stack[index] = 0
        stack[index, :height, :width] = pixels
        return stack

    def _new(self, height: int, width: int, channels: int, dtype: str) -> Array:
        return self._allocate((*self.masks.shape, height, width, channels), dtype)

    def _fault(self, sample: Sample, cause: str) -> DataError:
        return DataError(
            f"{sample.dataset}, episode {sample.episode}: a frame of '{self._role}' at step "
            f"{sample.step} or just before {cause}.",
            fix="Run `robofeed check` on the dataset, and `exclude` what it finds.",
        )


def map_arrays(value: Any, change: Callable[[Any], Any], kind: type = np.ndarray) -> Any:
    """Copy nested dicts, lists and tuples, with `change` applied to each value of this `kind`."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_arrays(part, change, kind) for key, part in value.items()}
    if isinstance(value, list | tuple) and value and not isinstance(value[0], str):
        return rebuilt(value, [map_arrays(part, change, kind) for part in value])
    return value


def rebuilt(model: Sequence[Any], parts: list[Any]) -> Any:
    """Put `parts` in a list, a tuple or a named tuple, as `model` is."""
    return getattr(model, "_make", tuple if isinstance(model, tuple) else list)(parts)


def _first_row(batch: Batch) -> Item:
    return {
        key: _first_row(v) if isinstance(v, dict) else v[0] if isinstance(v, list) else v[0, ...]
        for key, v in batch.items()
    }


def _groups(keys: Sequence[Any]) -> dict[Any, slice | list[int]]:
    """Give an index of the rows that have each key."""
    if keys.count(keys[0]) == len(keys):
        return {keys[0]: slice(None)}
    rows: dict[Any, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return dict(rows)


def _spread(
    windows: Sequence[Array], dimensions: Sequence[Sequence[int]], width: int
) -> tuple[Array, Array]:
    """Stack windows [T, D] into [B, T, width], each robot's columns at its own dimensions."""
    groups = _groups([tuple(own) for own in dimensions])
    if list(groups) == [tuple(range(width))]:
        return np.array(windows, np.float32), np.ones((len(windows), width), bool)
    spread = np.zeros((len(windows), len(windows[0]), width), np.float32)
    mask = np.zeros((len(windows), width), bool)
    for own, index in groups.items():
        rows, columns = np.arange(len(windows))[index][:, None], np.array(own, int)
        alike = np.array([windows[row] for row in rows[:, 0]])
        spread[rows, :, columns], mask[rows, columns] = alike.transpose(0, 2, 1), True
    return spread, mask
