"""The interface of format writers. Writers handle bytes, and know nothing of robots."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from robofeed.errors import UsageError
from robofeed.formats.writing.values import Kind
from robofeed.images.frames import Array, Camera, ChannelOrder
from robofeed.images.recoding import Frames
from robofeed.support.sources import File

if TYPE_CHECKING:
    from robofeed.formats.lerobot.packets import PacketRun, VideoKind

COPY = "copy"
"""The `treatment` that copies encoded frames unchanged."""
PACKETS = "packets"
"""The `treatment` that copies a video's packets unchanged."""

REPORT = "report.json"


@dataclass(frozen=True)
class Schema:
    """The arrays, attributes and cameras to write, under the target format's keys."""

    arrays: Mapping[str, Kind]
    """The kind of one step's value."""
    attributes: Mapping[str, Kind]
    cameras: Mapping[str, Camera]
    """At their output size."""
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the arrays' columns."""
    features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What a LeRobot source's `info.json` says of the keys that are copied as they are."""
    videos: Mapping[str, "VideoKind"] = field(default_factory=dict)
    """The cameras whose packets are copied."""


class Inheritance(NamedTuple):
    """What is kept of the `meta` folders of LeRobot sources."""

    info: Mapping[str, Any] = {}
    files: Mapping[str, File] = {}
    """By their path in the export."""
    stats: Mapping[str, Any] = {}
    """The source's, if the export has all its steps and no others."""


class FrameSource(Protocol):
    """One camera of an episode, read a frame at a time."""

    @property
    def camera(self) -> Camera: ...

    @property
    def settings(self) -> Frames: ...

    @property
    def treatment(self) -> str:
        """`COPY`, `PACKETS`, or the codec to encode with."""

    @property
    def packets(self) -> "PacketRun | None":
        """Those to copy, if the treatment is `PACKETS`."""

    def pixels(self, step: int) -> Array:
        """Give upright RGB, or depth as [H, W, 1], at the size that is written."""

    def encode(self, step: int) -> bytes:
        """Give a frame as a JPEG or PNG, or as a TIFF where depth needs one."""

    def encoded(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class OutputEpisode:
    """One episode to write, under the target's keys. Text is `str`; binary values are `bytes`."""

    number: int
    first_step: int
    """The total steps of all earlier episodes."""
    steps: int
    instruction: str
    tasks: Sequence[str]
    """Each step's instruction."""
    control_hz: float | None
    arrays: Mapping[str, Array]
    attributes: Mapping[str, Array]
    feeds: Mapping[str, FrameSource]


class BatchPosition(NamedTuple):
    """A batch's index in the dataset and in its split."""

    number: int
    split: str
    in_split: int
    split_batches: int


@dataclass(frozen=True)
class Plan:
    """The settings shared by all batches of one export."""

    name: str
    schema: Schema
    frames: Frames
    control_hz: float | None
    """The rate of all episodes, where they have one."""
    tasks: Mapping[str, int]
    """Each instruction's index, in order of first appearance."""
    renumbering: Mapping[int, Mapping[str, Mapping[int, int]]] = field(default_factory=dict)
    """By source and by column of annotations, the new index of each of the source's tasks."""
    inheritance: Inheritance = field(default_factory=Inheritance)


class Finished(NamedTuple):
    """A batch that has been written."""

    slot: BatchPosition
    folder: Path
    """The batch's scratch folder."""

    def report(self) -> Any:
        """Load the result of `write`. All reports together may not fit in memory."""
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
    """Whether the format's trainers use each step's instruction as a prompt."""
    instruction_key: str | None = None
    """The key of the per-step instruction array, if the format has one."""
    separator = "/"
    uniform = True
    """Whether all episodes must have the same keys, shapes and types."""
    holds_splits = False
    holds_rate = False
    default_rate: float | None = None
    """The rate to write when the format requires one and the source has none."""
    holds_instructions = True
    """Whether the instruction may change within an episode."""
    holds_names = False
    """Whether it has a place for the names of columns. Otherwise they become an attribute."""
    holds_lead_in = False
    """Whether a copied video may have frames before an episode's first step."""
    holds_depth_video = False
    """Whether its readers turn a video's values back into depth."""
    holds_language = False
    """Whether it has LeRobot's language columns."""

    first_revision = False
    """Set to judge an export of the first revision, which kept less of its sources."""
    keeps_camera_keys = False
    """Set where sources and target are all LeRobot."""
    camera_keys: Mapping[str, str] = MappingProxyType({})
    """Set to the key of each camera of an export that is appended to, by its name."""

    @property
    def keeps_lerobot(self) -> bool:
        """Whether a LeRobot source's video packets and metadata are copied."""
        return self.reader == "lerobot" and not self.first_revision

    def check_frames(self, frames: Frames) -> None:
        if frames.codec not in self.codecs:
            raise UsageError(
                f"`--to {self.name}` is not written with `--frames {frames.codec}`.",
                fix=f"Choose one of {', '.join(self.codecs)}.",
            )

    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        """`number` counts the colour cameras before it."""
        return f"observation/{depth_name(name) if camera.depth else name}"

    def array_key(self, key: str) -> str:
        return key

    def attribute_key(self, key: str) -> str:
        return key

    def holds(self, kind: Kind) -> bool:
        """Whether the format can store a per-step value of this kind."""
        return kind.is_plain

    def stored(self, kind: Kind) -> Kind:
        """Give the kind that a per-step value has once it is written."""
        return kind

    def holds_attribute(self, kind: Kind) -> bool:
        return kind.is_plain

    def holds_camera(self, camera: Camera) -> bool:
        return True

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        """Say how a source's camera is written: `COPY`, or the codec that it is encoded with."""
        return COPY if can_copy(camera, frames) else "jpeg" if frames.codec == "jpeg" else "png"

    def channel_order(self, schema: Schema) -> ChannelOrder:
        """The order of the channels inside a JPEG or PNG."""
        return "rgb"

    @abstractmethod
    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> Any:
        """Write a batch's files below `out`, and return a JSON value for `finish`.

        Scratch files go in the folder above `out`.
        """

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:  # noqa: B027
        """Write the dataset-wide metadata. It runs again if the process was killed."""


def can_copy(camera: Camera, frames: Frames, order: ChannelOrder = "rgb") -> bool:
    """Whether encoded frames can be copied to a format that records no flip or channel order."""
    as_wanted = (camera.channel_order, camera.flip) == (order, "none") and frames.keeps_size(camera)
    still = camera.codec in ("jpeg", "png") and not camera.depth
    return still and as_wanted and not frames.to_jpeg(camera)


def depth_name(name: str) -> str:
    """Put `depth` in a camera's name, which is how readers recognise depth."""
    return name if "depth" in name else f"{name}_depth"
