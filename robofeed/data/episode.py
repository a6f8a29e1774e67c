"""`Episode`, the public view of one episode."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from robofeed.data.reader import EpisodeReader
from robofeed.images.frames import Array


class Episode:
    """Named arrays and cameras over `len(episode)` steps, each read when it is asked for.

    Episodes come from `open_dataset`; the constructor is private.
    """

    def __init__(self, reader: EpisodeReader) -> None:
        self._reader = reader

    def __len__(self) -> int:
        return len(self._reader)

    def __repr__(self) -> str:
        return f"<Episode {self.id}>"

    @property
    def id(self) -> str:
        """Unique in the dataset, and unchanged by conversion and by new files."""
        return self._reader.id

    @property
    def state(self) -> Array:
        """[T, D], after the recipe."""
        return self._reader.vectors("state").placed()

    @property
    def action(self) -> Array:
        """[T, D], after the recipe."""
        return self._reader.vectors("action").placed()

    @property
    def state_mask(self) -> Array:
        """[D], true for the dimensions of the space that this robot has."""
        return self._reader.vectors("state").mask()

    @property
    def action_mask(self) -> Array:
        """[D], true for the dimensions of the space that this robot has."""
        return self._reader.vectors("action").mask()

    @property
    def state_names(self) -> tuple[str, ...] | None:
        """The name of each of the D columns, from the file or the recipe; None if there are none.

        A dimension of the space that this robot lacks has the empty name.
        """
        return self._reader.names("state")

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """As `state_names`, for the action."""
        return self._reader.names("action")

    @property
    def instructions(self) -> tuple[str, ...]:
        """The instruction of each step."""
        return self._reader.instructions

    @property
    def instruction(self) -> str:
        """The first step's instruction; empty where none was recorded."""
        return self._reader.instruction

    @property
    def control_hz(self) -> float | None:
        """Steps a second, where the recipe or the file says."""
        return self._reader.control_hz

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags that its decision gives it."""
        return self._reader.decision.tags if self._reader.decision else ()

    @property
    def cameras(self) -> list[str]:
        """The cameras' names, or their roles where the recipe maps them."""
        return list(self._reader.roles)

    @property
    def keys(self) -> list[str]:
        """The key of every recorded array, cameras aside."""
        return list(self._reader.recording.arrays)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """What is recorded once for the whole episode."""
        return self._reader.recording.attributes

    @property
    def recorded_steps(self) -> range | Array:
        """The recording's row at each step, so that `array(key)[recorded_steps]` lines up.

        In a bag, these are ticks of its clock.
        """
        return copy(self._reader.recorded_steps)

    def array(self, key: str) -> Array:
        """Read an array as recorded, by its key in the file. A camera's key gives its frames."""
        return self._reader.array(key)

    def times(self, key: str) -> Array | None:
        """Give the time of each row of `array(key)` in seconds; None but in a bag."""
        return self._reader.times(key)

    def frame(self, camera: str, step: int) -> Array:
        """Decode one frame: upright RGB `uint8` [H, W, 3], or depth [H, W, 1] in its own type."""
        pixels = self._reader.frame(camera, step)
        return pixels if pixels.flags.owndata else pixels.copy()  # A plug-in may give its own.


def reader_of(episode: Episode) -> EpisodeReader:
    return episode._reader
