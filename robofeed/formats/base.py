"""The interface of a format's reader, which plug-ins implement too."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from robofeed.errors import DataError, marked, suggest
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.sources import File, Folder

if TYPE_CHECKING:
    from robofeed.formats.listing import Listing

EXCLUDE_FIX = (
    "Restore or record it again, or `exclude` it (in the profile; `--exclude` with a PATH)."
)

STEP_INSTRUCTIONS = (
    "language_instruction",
    "observation/natural_language_instruction",
    "natural_language_instruction",
    "observation/language_instruction",
    "observation/instruction",
)
"""Where RLDS datasets, and files converted from them, keep the instruction."""

NAMES_ATTRIBUTE = "column_names"
"""For formats with no place for names: JSON text of a list of names for each key."""

RETAINED = "@[0-9a-f]{8}$"
"""Ends the id of a stored episode whose own id a later recording has taken."""
DERIVED = "(features|mirror)[^/]*$"
"""Matches the HDF5 files that ACT's tools derive from recordings, such as mirrored copies."""
_PRINTED_BYTES = re.compile(r"""b(['"])((?:[ -\[\]-~]|\\[\\'"nrt]|\\x[0-9a-f]{2})*)\1""")


class Entry(NamedTuple):
    """An episode's id and its place in a file, known before the file is opened."""

    id: str
    """Unique in its dataset, and unchanged by conversion and by new files."""
    locator: str = ""
    """Where the reader finds it inside the file."""
    splits: tuple[str, ...] = ()


class Part(NamedTuple):
    """A file, the episodes in it, and how to read them."""

    name: str
    """The file's path within its dataset."""
    file: File
    entries: tuple[Entry, ...]
    reader: "Callable[[Part, Entry], Recording]"
    """Must pickle, as it travels to the workers."""
    episode_bytes: int
    companions: tuple[File, ...] = ()
    """Other files that its episodes need, such as videos."""
    digest: str = ""
    """A hash of its episodes' metadata, where that is in a file shared by all episodes."""
    names_digest: str = ""
    """The same for the names of columns, which the fingerprint does not cover."""

    @property
    def fingerprint(self) -> str:
        """The name, sizes and modification times, as stores and buffers record them."""
        stamps = (f"{f.size}:{f.tag or f.modified_ns}" for f in (self.file, *self.companions))
        return " ".join(filter(None, (self.name, *stamps, self.digest)))

    @property
    def hint(self) -> str:
        """The fingerprint and each file's `ctime`. While it is the same, so is the content."""
        changed = (str(file.changed_ns) for file in (self.file, *self.companions))
        return " ".join(filter(None, (self.fingerprint, *changed, self.names_digest)))

    def check_unchanged(self) -> None:
        """Raise `SourceChanged` if a file has changed since it was listed."""
        for file in (self.file, *self.companions):
            if file.size >= 0:
                file.check_unchanged()

    def read(self, entry: Entry) -> "Recording":
        return self.reader(self, entry)


def file_part(
    name: str,
    file: File,
    entries: Iterable[Entry],
    reader: "Callable[[Part, Entry], Recording]",
    companions: Iterable[File] = (),
) -> Part:
    """Make the part that holds all of a file's episodes."""
    listed, others = tuple(entries), tuple(companions)
    return Part(name, file, listed, reader, max(file.size, 0) // max(len(listed), 1), others)


@dataclass(frozen=True)
class Conventions:
    """A layout's default keys for state and action, which a recipe overrides."""

    layout: str
    state: str | None = None
    action: str | None = None
    action_shift: int = 0
    """The action of step t is in row t + `action_shift` of its array."""
    trailing_row: bool = False
    """Some arrays and cameras also hold what was seen after the last step."""


class ArrayInfo(NamedTuple):
    """An array's shape and type. A length that varies is -1; text has the dtype `object`."""

    shape: tuple[int, ...]
    dtype: str


class ColumnNames(NamedTuple):
    """The name of each column of an array."""

    names: tuple[str, ...]
    groups: Mapping[str, tuple[int, int]] = {}
    """Named runs of columns, such as an arm, each as its first and one past its last."""


class Stream(NamedTuple):
    """The times of a topic's messages, as int64 nanoseconds, in the order of the log."""

    log: Array
    header: Array | None = None
    """The messages' own stamps, where their type has them."""
    publishers: Array | None = None
    """Where messages name different sets of joints: the number of each one's set. The topic's
    arrays then hold NaN for the joints that a message lacks."""


class Recording(ABC):
    """One episode as its file holds it. Nothing is read until it is asked for."""

    def __init__(self, part: Part, entry: Entry) -> None:
        self.part = part
        self.entry = entry

    @property
    def origin(self) -> str:
        """Names the file, and the episode where the file holds several."""
        locator = self.entry.locator
        return f"{self.part.file.path}, episode {locator}" if locator else self.part.file.path

    @property
    @abstractmethod
    def conventions(self) -> Conventions: ...

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def arrays(self) -> Mapping[str, ArrayInfo]:
        """Every array by its key, cameras aside."""

    def has_array(self, key: str) -> bool:
        """Override this where listing `arrays` costs more than looking one up."""
        return key in self.arrays

    @abstractmethod
    def array(self, key: str) -> Array:
        """Read an array whole, as recorded; raise `self.missing(key)` if there is none."""

    @property
    @abstractmethod
    def cameras(self) -> Mapping[str, Camera]:
        """Every camera by its name."""

    @abstractmethod
    def frame_count(self, camera: Camera) -> int: ...

    @abstractmethod
    def frame(self, camera: Camera, row: int) -> Frame:
        """Read one frame, leaving it encoded where it has a codec of its own."""

    def frame_into(self, camera: Camera, row: int, out: Array) -> bool:
        """Read a frame straight into `out`, if it is stored as pixels of that shape and type."""
        return False

    def arranged(self, camera: Camera) -> Camera:
        """Give the camera to read, for one with the channel order and flip that a recipe says."""
        return camera

    @property
    def attributes(self) -> Mapping[str, Any]:
        """What is recorded once an episode: text, bytes, NumPy scalars or arrays."""
        return {}

    @property
    def instruction(self) -> str:
        return ""

    @property
    def control_hz(self) -> float | None:
        return None

    def column_names(self, key: str) -> ColumnNames | None:
        """Name an array's columns, if the file does. By default `NAMES_ATTRIBUTE` is read."""
        for attribute in (NAMES_ATTRIBUTE, f"episode_metadata/{NAMES_ATTRIBUTE}"):
            if attribute in self.attributes:
                try:
                    names = json.loads(as_text(self.attributes[attribute]))[key]
                except (KeyError, TypeError, ValueError):
                    return None  # It names other arrays, or is another program's attribute.
                return ColumnNames(tuple(map(str, names))) if isinstance(names, list) else None
        return None

    @property
    def streams(self) -> Mapping[str, Stream]:
        """For a recording with no common rows, such as a bag: the times of each topic.

        Each array and camera then has a row for each message of its topic, `steps` is only a
        guide to its size, and the episode's steps come from aligning the topics to a clock.
        """
        return {}

    def topic_of(self, key: str) -> str | None:
        """Give the topic of an array or a camera, whose key is `TOPIC` or `TOPIC.FIELD`."""
        while key and key not in self.streams:
            key = key.rpartition(".")[0]
        return key or None

    def linked_files(self) -> Sequence[File]:
        """List the files outside its part that reads have used so far, such as external links."""
        return ()

    def verify(self) -> None:  # noqa: B027
        """Check the checksums that the format keeps, at the cost of reading every byte."""

    def fault(self, cause: str, fix: str = EXCLUDE_FIX) -> DataError:
        return DataError(f"{self.origin}: {cause}.", fix=fix)

    def missing(self, key: str) -> DataError:
        fault = self.fault(f"there is no array '{key}'", suggest(key, self.arrays))
        return marked(fault, "missing_key", key)


@dataclass(frozen=True)
class Contents:
    """What a format finds in one dataset."""

    parts: "Iterable[Part] | Listing"
    """In natural order. A generator is run to its end before `notes` is read."""
    notes: Sequence[str] = ()
    """What the user should know, such as files that were passed over."""
    recipe: Mapping[str, Any] | None = None
    """The recipe that the dataset carries with it."""
    unfinished: DataError | None = field(default=None, compare=False)
    """The error to raise unless the dataset is only being inspected."""
    source: tuple[Path, str] | None = None
    """For a store, the path and the format that it was converted from."""


@dataclass(frozen=True)
class ScanOptions:
    """How to look for episodes in loose files."""

    nested: bool = False
    """Search the files in the folders below too."""
    episodes: str | None = None
    """A recipe's pattern for the groups of a file that are episodes."""
    split_on: str | None = None
    """The topic whose messages mark the episodes of a bag."""
    gap: float | None = None
    """The seconds of silence that end an episode of a bag."""
    messages: str | None = None
    """A folder of `.msg` files, for the types that a bag does not define."""
    recover: bool = False
    """Read the whole messages of a bag that was cut off."""


class Format(Protocol):
    """A way of storing episodes."""

    name: str

    loose_files: bool
    """Whether a dataset is just files, so that one file, or a tree of folders, is one too."""

    def recognises(self, folder: Folder) -> bool:
        """Tell from names and headers alone whether this very folder holds a dataset."""

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        """List the parts in natural order.

        A damaged file is listed all the same, and fails when it is read.
        """


def original_id(id: str) -> str:
    return re.sub(RETAINED, "", id) if "@" in id else id


def name_cameras(keys: Sequence[str]) -> dict[str, str]:
    """Name each camera by the last part of its key, or by the whole key if names clash."""
    names = {key: _short_name(key) for key in keys}
    taken = list(names.values())
    return {key: name if taken.count(name) == 1 else key for key, name in names.items()}


def _short_name(key: str) -> str:
    *above, last = key.split("/")
    if last in ("rgb", "colors", "depth", "depths") and len(above) > 1:
        last = above[-1]
    return f"{last}_depth" if "depth" in key and "depth" not in last else last


def as_text(value: object) -> str:
    """Read the first piece of text in a value, however its file stores text."""
    while isinstance(value, np.ndarray):
        value = next(iter(value.flat), "")
    text = value.rstrip(b"\0").decode(errors="replace") if isinstance(value, bytes) else str(value)
    if printed := _PRINTED_BYTES.fullmatch(text):  # Some converters call str() on bytes.
        raw = codecs.decode(printed[2], "unicode_escape").encode("latin-1")
        return raw.decode(errors="replace")
    return text
