"""An open replay buffer, and the decoded chunks that a process keeps of it."""

import math
import os
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from robofeed.errors import DataError
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.zarr.arrays import ZarrArray, read_metadata
from robofeed.formats.zarr.containers import Archive, Container, Directory
from robofeed.images.frames import Array
from robofeed.support.sources import File

_LARGEST_BLOCK_BYTES = 32 << 20
_CACHE_BYTES = 256 << 20
_FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class Location:
    """Where a replay buffer is, and which version of it was listed."""

    place: File | str
    """An archive or a folder."""
    metadata: tuple[str, ...]
    """The metadata file of each array."""
    stamp: str = ""

    def open(self) -> "ReplayBuffer":
        return _opened(self, os.getpid())


class ReplayBuffer:
    """The arrays of `data` hold all episodes end to end, and those of `meta` describe them."""

    def __init__(self, container: Container, metadata: tuple[str, ...]) -> None:
        self._container = container
        self.path = container.path
        self.data: dict[str, ZarrArray] = {}
        self.meta: dict[str, ZarrArray] = {}
        for name in metadata:
            key, content = name.rpartition("/")[0], read_metadata(container, name)
            if content.get("node_type") != "group":
                group, _, own = key.partition("/")
                getattr(self, group)[own] = ZarrArray(container, key, content)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The attributes of the hierarchy's top, and of `meta`."""
        found: dict[str, Any] = {}
        for group in ("", "meta/"):
            found |= read_metadata(self._container, f"{group}.zattrs")
            found |= read_metadata(self._container, f"{group}zarr.json").get("attributes") or {}
        return found

    def rows(self, array: ZarrArray, rows: range) -> Array:
        """Copy a range of rows. Episodes share chunks, so each is decoded once for all of them."""
        if not rows or _block_bytes(array) > _LARGEST_BLOCK_BYTES:
            return array.read(rows.start, rows.stop)
        size = array.chunks[0]
        starts = range(rows.start // size * size, rows.stop, size)
        if len(starts) > 2:
            return array.read(rows.start, rows.stop)
        blocks = ((at, _block(array, at, at + size, pixels=False)) for at in starts)
        return np.concatenate([b[max(rows.start - at, 0) : rows.stop - at] for at, b in blocks])

    def pixels(self, array: ZarrArray, row: int, episode: range, *, depth: bool) -> Array:
        """Copy one frame. Colour that is stored as floats comes as `uint8`."""
        start = row // array.chunks[0] * array.chunks[0]
        stop = start + array.chunks[0]
        if _block_bytes(array) > _LARGEST_BLOCK_BYTES:
            start, stop = max(start, episode.start), min(stop, episode.stop)
        alone = stop - start == 1  # No other frame would gain from its being kept.
        block = array.read(start, stop) if alone else _block(array, start, stop, pixels=not depth)
        frame: Array = block[row - start]
        if not depth and frame.dtype != np.uint8:
            if (levels := as_levels(frame)) is None:
                raise DataError(
                    f"{self.path}/{array.key}: row {row} is not whole numbers from 0 to 255, "
                    "as the first frames are.",
                    fix=EXCLUDE_FIX,
                )
            return levels
        return frame.copy()


def as_levels(values: Array) -> Array | None:
    """Return values as `uint8`, if that changes none of them."""
    with np.errstate(invalid="ignore"):
        levels = values.astype(np.uint8)
    return levels if np.array_equal(levels, values) else None


@lru_cache(maxsize=16)
def _opened(location: Location, process: int) -> ReplayBuffer:
    place = location.place
    container = Directory(place) if isinstance(place, str) else Archive(place)
    return ReplayBuffer(container, location.metadata)


def _block_bytes(array: ZarrArray) -> int:
    return min(array.chunks[0], array.shape[0]) * math.prod(array.shape[1:]) * array.dtype.itemsize


class _Blocks:
    """The blocks of rows that were used last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: OrderedDict[tuple[ZarrArray, int, int, bool], Array] = OrderedDict()
        self._bytes = 0

    def __call__(self, array: ZarrArray, start: int, stop: int, *, pixels: bool) -> Array:
        key = array, start, stop, pixels
        with self._lock:
            if key in self._blocks:
                self._blocks.move_to_end(key)
                return self._blocks[key]
        block = array.read(start, stop)
        if pixels and block.dtype != np.uint8 and (levels := as_levels(block)) is not None:
            block = levels
        with self._lock:
            if self._blocks.setdefault(key, block) is block:
                self._bytes += block.nbytes
            while self._bytes > _CACHE_BYTES and len(self._blocks) > _FEWEST_BLOCKS:
                self._bytes -= self._blocks.popitem(last=False)[1].nbytes
        return block


_block = _Blocks()
os.register_at_fork(after_in_child=lambda: _Blocks.__init__(_block))  # Its lock may be held.
