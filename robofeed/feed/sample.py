"""A sample with its frames still encoded, and the shape that all samples of a mixture share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from robofeed.formats.base import Recording
from robofeed.images.frames import Array, Camera, Frame

Blank = tuple[int, int, int, str]
"""The height, width, channels and type of the zero frames for a missing camera."""


class Sample(NamedTuple):
    """A window of an episode. Its vectors hold only the dimensions that the robot has."""

    dataset: str
    episode: str
    step: int
    action_end: int
    """The first step with no real action: the next cut or the end, less what the recipe pads."""
    instruction: str
    control_hz: float
    state: Array
    """float32 [state_history, D], ending at the step; the first row repeats before the start."""
    action: Array
    """float32 [action_chunk, D], starting at the step, with `action_mode` applied."""
    episode_state: Array
    """float32 [3, D]: the mean, std and RMS of the episode's state."""
    state_dimensions: Sequence[int]
    action_dimensions: Sequence[int]
    cameras: Mapping[str, Camera]
    frames: Mapping[str, Sequence[Frame]]
    """By role, oldest first, ending at the step. Near the start there are fewer than
    `image_history`, and the first repeats."""
    start: int = 0
    """The first step after the last cut, before which the history is padding."""
    state_stride: int = 1
    action_stride: int = 1
    image_stride: int = 1
    extras: Mapping[str, Array] = {}
    """By key, [state_history, ...] in the recorded type, at the steps of `state`."""


class UnreadFrames(Sequence[Frame]):
    """Rows of a camera, each read when it is asked for, and so perhaps straight into a batch."""

    def __init__(self, recording: Recording, camera: Camera, rows: Sequence[int]) -> None:
        self._recording, self._camera, self._rows = recording, camera, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Frame:  # type: ignore[override]
        return self._recording.frame(self._camera, self._rows[index])

    def read_into(self, index: int, out: Array) -> bool:
        """Fill `out` with a frame, if it is stored as just those pixels."""
        camera = self._camera
        return (
            camera.codec == "raw"
            and (camera.channel_order, camera.flip) == ("rgb", "none")
            and self._recording.frame_into(camera, self._rows[index], out)
        )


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
