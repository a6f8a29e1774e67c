"""Read one episode from a store's shard. Every item's checksum is verified on read."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from robofeed.errors import DataError, explain_os_error, marked
from robofeed.formats.base import ArrayInfo, ColumnNames, Conventions, Entry, Part, Recording
from robofeed.formats.faults import undecodable
from robofeed.formats.store.links import LINK_FIX, Link
from robofeed.formats.store.manifest import RESTORE_FIX
from robofeed.formats.store.names import ShardNames, parse
from robofeed.formats.store.shard import Blocks, read_item
from robofeed.formats.video import BadVideo
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.handles import CachedByteFile, Handle
from robofeed.support.packing import dtype_name, unpack

if TYPE_CHECKING:
    from robofeed.formats.store.video import EpisodeVideo


@dataclass(frozen=True)
class ShardReader:
    """Reads the episodes of one shard."""

    size: int
    blocks: Blocks
    link: Link | None = None
    """In a `link` store, the episode's source."""
    names: ShardNames | None = None

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return StoredRecording(part, entry, self)


class StoredRecording(Recording):
    """An episode of a store."""

    def __init__(self, part: Part, entry: Entry, reader: ShardReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        place = f"{part.file.path}, episode {entry.id}"
        self._items = _ItemReader(place, Handle.shared(part.file, CachedByteFile), reader)
        self._edges: dict[str, Array] = {}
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
        if not self.has_array(key):
            raise self.missing(key)
        array: Array = self._value(key, self._description["arrays"][key])
        return array

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        cameras = (Camera(**stored["camera"]) for stored in self._description["cameras"].values())
        return {camera.name: camera for camera in cameras}

    def frame_count(self, camera: Camera) -> int:
        return int(self._description["cameras"][camera.key]["frames"])

    def frame(self, camera: Camera, row: int) -> Frame:
        stored = self._description["cameras"][camera.key]
        row = range(stored["frames"])[row]
        if "edges" not in stored:
            return self._linked.frame(camera, row)
        if footage := self.footage(camera):
            try:
                return footage.pixels(row)
            except BadVideo as error:
                raise undecodable(self, camera.key, row, error) from None
        place = self._edges_of(camera)[row : row + 2].tolist()
        return self._items.get(place, f"frame {row} of '{camera.name}'")

    def footage(self, camera: Camera) -> "EpisodeVideo | None":
        """Return a camera's packets, if it is stored as video."""
        place = self._description["cameras"][camera.key].get("video")
        if place and camera.key not in self._videos:
            from robofeed.formats.store.video import EpisodeVideo  # Only video needs PyAV.

            what, edges = f"the video of '{camera.name}'", self._edges_of(camera).tolist()
            items = self._items
            self._videos[camera.key] = EpisodeVideo.described(
                lambda start, size: items.get((start, start + size), what),
                camera,
                edges,
                json.loads(zlib.decompress(self._items.get(place, what))),
            )
        return self._videos.get(camera.key)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return {k: self._value(k, item) for k, item in self._description["attributes"].items()}

    @property
    def instruction(self) -> str:
        return str(self._description["instruction"])

    @property
    def control_hz(self) -> float | None:
        rate: float | None = self._description["control_hz"]
        return rate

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
        place = [int(edge) for edge in self.entry.locator.split(":")]
        return dict(
            json.loads(zlib.decompress(self._items.get(place, "the episode's description")))
        )

    @cached_property
    def _linked(self) -> Recording:
        link = self._reader.link
        if link is None:
            raise self.fault("the file that holds its frames has changed or gone", LINK_FIX)
        return link.open()

    def _edges_of(self, camera: Camera) -> Array:
        if camera.key not in self._edges:
            place = self._description["cameras"][camera.key]["edges"]
            table = self._items.get(place, f"the list of frames of '{camera.name}'")
            self._edges[camera.key] = np.frombuffer(table, "<i8")
        return self._edges[camera.key]

    def _value(self, key: str, stored: dict[str, Any]) -> Any:
        data = self._items.get(stored["place"], f"'{key}'")
        if stored.get("zstd"):
            import imagecodecs

            data = bytes(imagecodecs.zstd_decode(data))
        return unpack(stored, data)


@dataclass
class _ItemReader:
    """Reads a shard's items. It has no reference to the recording, which avoids a cycle."""

    origin: str
    handle: Handle[CachedByteFile]
    reader: ShardReader

    def get(self, place: Sequence[int], what: str) -> bytes:
        file, size = self.handle.file, self.reader.size
        if file.size != size:
            cause = "missing" if file.size < 0 else f"{file.size:,} bytes, not {size:,}"
            raise DataError(f"{file.path}: this shard is {cause}.", fix=RESTORE_FIX)
        try:
            content = read_item(self.handle.get(), self.reader.blocks, place[0], place[1])
        except OSError as error:
            raise explain_os_error(error, file.path) from error
        if content is None:
            message = f"{self.origin}: {what} does not match its checksum."
            raise marked(DataError(message, fix=RESTORE_FIX), "checksum")
        return content
