"""Read an episode of a prepared feed: its recording, with the frames in use already finished.

It answers as the recording does, so the same recipe, decision and rate give the same timeline.
What the feed does not hold is read from the recording.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from robofeed.formats.base import ArrayInfo, Entry, Part, Recording
from robofeed.formats.store.items import Items, KeyedItems, Place
from robofeed.formats.store.links import Link
from robofeed.formats.store.recording import ShardReader, StoredRecording
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.handles import CachedByteFile, Handle
from robofeed.support.sources import File

REBUILD_FIX = "Delete that dataset's folder in `prepared`, and run `robofeed prepare` again."


@dataclass(frozen=True)
class FinishedCamera(Camera):
    """Upright RGB at the final size. `key` is still that of the recording's camera."""

    stored_key: str = ""


def arrangement(camera: Camera) -> str:
    """Name a camera as a recipe reads it. Two roles may turn one camera differently."""
    return f"{camera.key} {camera.channel_order} {camera.flip}"


def rows_key(stored_key: str) -> str:
    """Name the array that has the recording's row of each frame, unless all rows are there."""
    return f"{stored_key}#rows"


@dataclass(frozen=True, kw_only=True)
class PreparedReader(ShardReader):
    """Stands in for the reader of one episode's file."""

    shard: File
    place: Place
    original: Callable[[Part, Entry], Recording]
    lock: object = field(default=None, compare=False)
    """Keeps the shard from being deleted for as long as this reader lives."""

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return PreparedRecording(part, entry, self)

    def items(self, part: Part, entry: Entry) -> Items:
        handle = Handle.shared(self.shard, CachedByteFile)
        return KeyedItems(entry.id, handle, self.size, self.place, REBUILD_FIX)


class PreparedRecording(StoredRecording):
    """`part` and `entry` are the recording's own."""

    def __init__(self, part: Part, entry: Entry, reader: PreparedReader) -> None:
        super().__init__(part, entry, reader)
        self._link: Link = Link(part._replace(reader=reader.original), entry)
        self._positions: dict[str, Array | None] = {}

    @property
    def origin(self) -> str:
        return self._link.part.read(self.entry).origin

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {
            key: ArrayInfo(tuple(shape), dtype)
            for key, (shape, dtype) in self._source["arrays"].items()
        }

    def has_array(self, key: str) -> bool:
        return key in self._source["arrays"] or super().has_array(key)

    def array(self, key: str) -> Array:
        return super().array(key) if super().has_array(key) else self._linked.array(key)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        return {name: Camera(**camera) for name, camera in self._source["cameras"].items()}

    def frame_count(self, camera: Camera) -> int:
        return int(self._source["frames"][camera.key])

    def arranged(self, camera: Camera) -> Camera:
        if (key := self._source["finished"].get(arrangement(camera))) is None:
            return camera
        stored = self._description["cameras"][key]["camera"]
        return FinishedCamera(**{**stored, "name": camera.name, "key": camera.key}, stored_key=key)

    def frame(self, camera: Camera, row: int) -> Frame:
        if not isinstance(camera, FinishedCamera):
            return self._linked.frame(camera, row)
        return self._frame(camera.stored_key, camera, self._position(camera, row))

    def frame_into(self, camera: Camera, row: int, out: Array) -> bool:
        return isinstance(camera, FinishedCamera) and self._frame_into(
            camera.stored_key, self._position(camera, row), out
        )

    def footage(self, camera: Camera) -> None:
        return None

    @cached_property
    def _source(self) -> Mapping[str, Any]:
        return dict(self._description["source"])

    def _position(self, camera: FinishedCamera, row: int) -> int:
        if (key := camera.stored_key) not in self._positions:
            positions = None
            if super().has_array(rows_key(key)):
                rows, positions = (
                    super().array(rows_key(key)),
                    np.full(self.frame_count(camera), -1),
                )
                positions[rows] = np.arange(len(rows))
            self._positions[key] = positions
        if (positions := self._positions[key]) is None:
            return row
        if (position := int(positions[row])) < 0:
            raise self.fault(f"frame {row} of '{camera.name}' was not prepared", REBUILD_FIX)
        return position
