"""Read the values of one episode from a shard, by their offsets, and verify each one's checksum."""

import zlib
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash

from robofeed.errors import DataError, explain_os_error, marked
from robofeed.formats.store.manifest import RESTORE_FIX
from robofeed.images.frames import Array
from robofeed.support.handles import CachedByteFile, Handle

CHECKSUM_BYTES = 8
LOCATION = np.dtype(("<u8", 3))
"""A value's offset in the file, its size and its checksum."""

Place = tuple[int, int]
"""A start and an end: in the file, or in version 1 among all the items laid end to end."""


class Damaged(Exception):
    """A value does not match its checksum. `Items.damage` explains it."""


class Items(ABC):
    """An episode's values. It has no reference to the recording, which avoids a cycle."""

    def __init__(
        self,
        id: str,
        handle: Handle[CachedByteFile],
        size: int,
        place: Place,
        fix: str = RESTORE_FIX,
    ) -> None:
        self._id, self._handle, self._size, self._place, self._fix = id, handle, size, place, fix

    @abstractmethod
    def description(self) -> bytes:
        """Give the episode's description, as JSON."""

    @abstractmethod
    def value(self, stored: Mapping[str, Any]) -> bytes:
        """Give an array or an attribute, from its entry in the description."""

    @abstractmethod
    def video(self, stored: Mapping[str, Any]) -> bytes:
        """Give the JSON that describes a camera's packets."""

    @abstractmethod
    def frames(self, stored: Mapping[str, Any]) -> Array:
        """Give a row for each frame or packet of a camera: what `get` takes, with its size at 1."""

    @abstractmethod
    def get(self, location: Sequence[int]) -> bytes: ...

    def fill(self, location: Sequence[int], out: Array) -> None:
        """Read a value into a contiguous array of its size."""
        out.data.cast("B")[:] = self.get(location)

    def damage(self, what: str) -> DataError:
        where = f"{self._handle.file.path}, episode {self._id}"
        fault = DataError(f"{where}: {what} does not match its checksum.", fix=self._fix)
        return marked(fault, "checksum")

    def _file(self) -> CachedByteFile:
        file = self._handle.file
        if file.size != self._size:
            file.check_fetched()
            cause = "missing" if file.size < 0 else f"{file.size:,} bytes, not {self._size:,}"
            raise DataError(f"{file.path}: this shard is {cause}.", fix=self._fix)
        return self._handle.get()

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return self._file().read(offset, size)
        except OSError as error:
            raise explain_os_error(error, self._handle.file.path) from error

    def _read_stamped(self, offset: int, size: int, seed: int) -> bytes:
        """Read a value that starts with its own checksum."""
        stored = self._read(offset, size)
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if xxhash.xxh3_64_digest(content, seed=seed) != checksum:
            raise Damaged
        return content


class KeyedItems(Items):
    """Version 2: each value has a key, and the episode's `offsets` say where it lies."""

    def description(self) -> bytes:
        return self.get(self._offsets[-1])

    def value(self, stored: Mapping[str, Any]) -> bytes:
        return self.get(self._offsets[stored["item"]])

    def video(self, stored: Mapping[str, Any]) -> bytes:
        return self.get(self._offsets[stored["video"]])

    def frames(self, stored: Mapping[str, Any]) -> Array:
        return np.frombuffer(self.value(stored), "<u8").reshape(-1, 3)

    def get(self, location: Sequence[int]) -> bytes:
        offset, size, checksum = location
        content = self._read(offset, size)
        if xxhash.xxh3_64_intdigest(content) != checksum:
            raise Damaged
        return content

    def fill(self, location: Sequence[int], out: Array) -> None:
        view = out.data.cast("B")
        try:
            self._file().read_into(location[0], view)
        except OSError as error:
            raise explain_os_error(error, self._handle.file.path) from error
        if xxhash.xxh3_64_intdigest(view) != location[2]:
            raise Damaged

    @cached_property
    def _offsets(self) -> list[list[int]]:
        start, end = self._place
        content = self._read_stamped(start, end - start, start)
        rows: list[list[int]] = np.frombuffer(content, "<u8").reshape(-1, 3).tolist()
        return rows


class Blocks(NamedTuple):
    """For each block of version 1, where its first item starts, and that item's offset."""

    starts: Sequence[int]
    offsets: Sequence[int]

    @classmethod
    def of(cls, pairs: Sequence[Sequence[int]]) -> "Blocks":
        """Store them as compact arrays: a terabyte has a quarter of a million blocks."""
        return cls(array("q", (pair[0] for pair in pairs)), array("q", (pair[1] for pair in pairs)))


class BlockItems(Items):
    """Version 1: LMDB's values are large blocks, each a run of items."""

    def __init__(
        self, id: str, handle: Handle[CachedByteFile], size: int, place: Place, blocks: Blocks
    ) -> None:
        super().__init__(id, handle, size, place)
        self._blocks = blocks

    def description(self) -> bytes:
        return zlib.decompress(self._between(*self._place))

    def value(self, stored: Mapping[str, Any]) -> bytes:
        return self._between(*stored["place"])

    def video(self, stored: Mapping[str, Any]) -> bytes:
        return zlib.decompress(self._between(*stored["video"]))

    def frames(self, stored: Mapping[str, Any]) -> Array:
        edges = np.frombuffer(self._between(*stored["edges"]), "<i8")
        return np.column_stack([edges[:-1], np.diff(edges) - CHECKSUM_BYTES])

    def get(self, location: Sequence[int]) -> bytes:
        return self._between(location[0], location[0] + CHECKSUM_BYTES + location[1])

    def _between(self, start: int, end: int) -> bytes:
        starts, offsets = self._blocks
        at = bisect_right(starts, start) - 1
        return self._read_stamped(offsets[at] + start - starts[at], end - start, start)
