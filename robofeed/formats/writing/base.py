"""What a writer provides, and what it is given. A writer knows bytes, and nothing of robots."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robofeed.errors import UsageError
from robofeed.formats.writing.feeds import Feed
from robofeed.formats.writing.values import Kind
from robofeed.images.frames import Array, Camera, ChannelOrder
from robofeed.images.recoding import Frames

COPY = "copy"
"""The treatment of frames whose encoded bytes are written as they are."""

REPORT = "report.json"


@dataclass(frozen=True)
class Schema:
    """What is written, under the target's keys."""

    arrays: Mapping[str, Kind]
    """The kind of one step's value."""
    attributes: Mapping[str, Kind]
    cameras: Mapping[str, Camera]
    """With the size that they are written at."""


@dataclass(frozen=True)
class Take:
    """One episode, under the target's keys. Text is `str`, and other strings are `bytes`."""

    number: int
    first_step: int
    """How many steps the episodes before it have."""
    steps: int
    instruction: str
    tasks: Sequence[str]
    """Each step's instruction."""
    control_hz: float | None
    arrays: Mapping[str, Array]
    attributes: Mapping[str, Array]
    feeds: Mapping[str, Feed]


class Slot(NamedTuple):
    """A batch's place in the dataset."""

    number: int
    split: str
    in_split: int
    split_batches: int


@dataclass(frozen=True)
class Plan:
    """What every batch of one dataset agrees on."""

    name: str
    schema: Schema
    frames: Frames
    control_hz: float | None
    """The rate of all episodes, where they have one."""
    tasks: Mapping[str, int]
    """The number of each instruction, counted in the order that they appear."""


class Finished(NamedTuple):
    """A batch that is written."""

    slot: Slot
    folder: Path
    """Holds what `write` left beside the dataset's own files."""

    def report(self) -> Any:
        """Read what `write` gave. The reports of all batches together may not fit in memory."""
        return json.loads((self.folder / REPORT).read_bytes())


class Target(ABC):
    """A format to write."""

    name: str
    reader: str
    """The format that reads it back."""
    state_key: str
    action_key: str
    codecs: tuple[str, ...] = ("keep", "lossless", "jpeg")
    own_keys: tuple[str, ...] = ()
    """Keys that the writer fills. A recorded value of such a name moves under `recorded/`."""
    own_attributes: tuple[str, ...] = ()
    attributes_apart = True
    """Whether an attribute may have the name of an array."""
    needs_tasks = False
    """Its trainers take each step's instruction for a prompt."""
    instruction_key: str | None = None
    """The array that holds each step's instruction, where that is how it is kept."""
    separator = "/"
    uniform = True
    """Whether all episodes must have the same keys, shapes and types."""
    holds_splits = False
    holds_rate = False
    default_rate: float | None = None
    """What is written where the format needs a rate, and none is known."""

    def check_frames(self, frames: Frames) -> None:
        if frames.codec not in self.codecs:
            raise UsageError(
                f"`--to {self.name}` is not written with `--frames {frames.codec}`.",
                fix=f"Choose one of {', '.join(self.codecs)}.",
            )

    @abstractmethod
    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        """`number` counts the colour cameras before it."""

    def array_key(self, key: str) -> str:
        return key

    def attribute_key(self, key: str) -> str:
        return key

    def holds(self, kind: Kind) -> bool:
        """Tell whether it can hold a value of this kind for each step."""
        return kind.is_plain

    def holds_attribute(self, kind: Kind) -> bool:
        return kind.is_plain

    def holds_camera(self, camera: Camera) -> bool:
        return True

    @abstractmethod
    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        """Say how a source's camera is written: `COPY`, or the codec that it is encoded with."""

    def channel_order(self, schema: Schema) -> ChannelOrder:
        """The order of the channels inside a JPEG or PNG."""
        return "rgb"

    @abstractmethod
    def write(self, takes: Iterable[Take], out: Path, slot: Slot, plan: Plan) -> Any:
        """Write a batch's files below `out`, and give a JSON value for `finish`.

        Scratch files go in the folder above `out`.
        """

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:  # noqa: B027
        """Write what describes the whole dataset. After a kill, this is called again."""


def can_copy(camera: Camera, frames: Frames, order: ChannelOrder = "rgb") -> bool:
    """Tell whether a JPEG or PNG is right as it is, in a file that has no flags for it."""
    as_wanted = (camera.channel_order, camera.flip) == (order, "none") and frames.keeps_size(camera)
    still = camera.codec in ("jpeg", "png") and not camera.depth
    return still and as_wanted and not frames.to_jpeg(camera)


def depth_name(name: str) -> str:
    """Readers tell depth by its name."""
    return name if "depth" in name else f"{name}_depth"
