"""Read one episode from a store's shard."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from robofeed.formats.base import (
    ArrayInfo,
    ColumnNames,
    Conventions,
    Entry,
    Part,
    Recording,
    Stream,
)
from robofeed.formats.faults import undecodable
from robofeed.formats.store.items import BlockItems, Blocks, Damaged, Items, KeyedItems
from robofeed.formats.store.links import LINK_FIX, Link
from robofeed.formats.store.names import ShardNames, parse
from robofeed.formats.video import BadVideo
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.handles import CachedByteFile, Handle
from robofeed.support.packing import dtype_name, plain_dtype, unpack

if TYPE_CHECKING:
    from robofeed.formats.store.video import EpisodeVideo


@dataclass(frozen=True)
class ShardReader:
    """Reads the episodes of one shard."""

    size: int
    blocks: Blocks | None = None
    """Only a shard of version 1 has them."""
    link: Link | None = None
    """In a `link` store, the episode's source."""
    names: ShardNames | None = None

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return StoredRecording(part, entry, self)

    def items(self, part: Part, entry: Entry) -> Items:
        start, end = map(int, entry.locator.split(":"))
        where = entry.id, Handle.shared(part.file, CachedByteFile), self.size, (start, end)
        return KeyedItems(*where) if self.blocks is None else BlockItems(*where, self.blocks)


class StoredRecording(Recording):
    """An episode of a store. Every value's checksum is verified as it is read."""

    def __init__(self, part: Part, entry: Entry, reader: ShardReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._link = reader.link
        self._items = reader.items(part, entry)
        self._locations: dict[str, Array] = {}
        self._videos: dict[str, EpisodeVideo] = {}

    @property
    def origin(self) -> str:
        """Names the store and episode. Only errors about a damaged shard name the shard."""
        return f"{self.part.file.path.rpartition('/shards/')[0]}, its copy of {self.entry.id}"

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions(**self._description["conventions"])

    @property
    def steps(self) -> int:
        return int(self._description["steps"])

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {
            key: ArrayInfo(tuple(stored["shape"]), dtype_name(stored))
            for key, stored in self._description["arrays"].items()
        }

    def has_array(self, key: str) -> bool:
        return key in self._description["arrays"]

    def array(self, key: str) -> Array:
        if (stored := self._description["arrays"].get(key)) is None:
            raise self.missing(key)
        array: Array = _value(self._items, key, stored)
        return array

    @cached_property
    def streams(self) -> Mapping[str, Stream]:
        stored = self._description.get("streams")
        return _Streams(self._items, stored) if stored else {}

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        cameras = (Camera(**stored["camera"]) for stored in self._description["cameras"].values())
        return {camera.name: camera for camera in cameras}

    def frame_count(self, camera: Camera) -> int:
        return int(self._description["cameras"][camera.key]["frames"])

    def frame(self, camera: Camera, row: int) -> Frame:
        return self._frame(camera.key, camera, row)

    def frame_into(self, camera: Camera, row: int, out: Array) -> bool:
        return self._frame_into(camera.key, row, out)

    def footage(self, camera: Camera) -> "EpisodeVideo | None":
        """Return a camera's packets, if it is stored as video."""
        stored = self._description["cameras"][camera.key]
        if "video" in stored and camera.key not in self._videos:
            from robofeed.formats.store.video import EpisodeVideo  # Only video needs PyAV.

            what, items = f"the video of '{camera.name}'", self._items
            packets = self._locations_of(camera.key)
            self._videos[camera.key] = EpisodeVideo.described(
                lambda number, _: _checked(items, what, items.get, packets[number].tolist()),
                camera,
                packets[:, 1].tolist(),
                json.loads(_checked(items, what, items.video, stored)),
            )
        return self._videos.get(camera.key)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        stored = self._description["attributes"]
        return {key: _value(self._items, key, item) for key, item in stored.items()}

    @property
    def instruction(self) -> str:
        return str(self._description["instruction"])

    @property
    def control_hz(self) -> float | None:
        rate: float | None = self._description["control_hz"]
        return rate

    @property
    def source(self) -> Mapping[str, Any] | None:
        """In a prepared feed: what its recording is like, of which this is only a part."""
        return self._description.get("source")

    @property
    def records_names(self) -> bool:
        """False for an episode that was stored before stores kept the names of columns."""
        return "names" in self._description

    def column_names(self, key: str) -> ColumnNames | None:
        names, added = self._description.get("names", {}), self._reader.names
        if added and not self.records_names and self.entry.id not in added.unknown:
            names = added.names
        return parse(names[key]) if key in names else None

    @cached_property
    def _description(self) -> dict[str, Any]:
        content = _checked(self._items, "the episode's description", self._items.description)
        description: dict[str, Any] = json.loads(content)
        return description

    @cached_property
    def _linked(self) -> Recording:
        if self._link is None:
            raise self.fault("the file that holds its frames has changed or gone", LINK_FIX)
        return self._link.open()

    def _frame(self, key: str, camera: Camera, row: int) -> Frame:
        """Read from the camera that the description has under `key`."""
        stored = self._description["cameras"][key]
        row = range(stored["frames"])[row]
        if "pixels" in stored:
            pixels = np.empty(stored["pixels"]["shape"], plain_dtype(stored["pixels"]["dtype"]))
            self._frame_into(key, row, pixels)
            return pixels
        if "video" in stored and (footage := self.footage(camera)):
            try:
                return footage.pixels(row)
            except BadVideo as error:
                raise undecodable(self, camera.key, row, error) from None
        if stored.keys() == {"camera", "frames"}:
            return self._linked.frame(camera, row)
        try:
            return self._items.get(self._locations_of(key)[row].tolist())
        except Damaged:
            raise self._items.damage(f"frame {row} of '{camera.name}'") from None

    def _frame_into(self, key: str, row: int, out: Array) -> bool:
        stored = self._description["cameras"][key]
        form = stored.get("pixels")
        if not (form and [*out.shape] == form["shape"] and out.dtype.str == form["dtype"]):
            return False
        try:
            self._items.fill(self._locations_of(key)[row].tolist(), out)
        except Damaged:
            raise self._items.damage(f"frame {row} of '{stored['camera']['name']}'") from None
        return True

    def _locations_of(self, key: str) -> Array:
        if key not in self._locations:
            stored = self._description["cameras"][key]
            what = f"the list of frames of '{stored['camera']['name']}'"
            self._locations[key] = _checked(self._items, what, self._items.frames, stored)
        return self._locations[key]


class _Streams(Mapping[str, Stream]):
    """Reads a topic's times on first use."""

    def __init__(self, items: Items, stored: Mapping[str, Any]) -> None:
        self._items, self._stored, self._read = items, stored, dict[str, Stream]()

    def __getitem__(self, topic: str) -> Stream:
        if topic not in self._read:
            read, fields = partial(_value, self._items, topic), self._stored[topic].items()
            self._read[topic] = Stream(**{name: read(stored) for name, stored in fields})
        return self._read[topic]

    def __contains__(self, topic: object) -> bool:
        return topic in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def _checked(items: Items, what: str, read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except Damaged:
        raise items.damage(what) from None


def _value(items: Items, key: str, stored: dict[str, Any]) -> Any:
    data = _checked(items, f"'{key}'", items.value, stored)
    if stored.get("zstd"):
        import imagecodecs

        data = bytes(imagecodecs.zstd_decode(data))
    return unpack(stored, data)
