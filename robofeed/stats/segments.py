"""A segment: one cache file with the moments and the columns of many episodes."""

import json
import os
import secrets
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from robofeed.errors import PassingFault
from robofeed.images.frames import Array
from robofeed.stats.chunks import Extracted, column_blocks, positions_of, stored_type
from robofeed.stats.moments import MOMENTS, episode_moments

SUFFIX = ".segment"

_PREFIX = struct.Struct("<8sQQ")  # magic and version, checksum of the rest, length of the header
_MAGIC = b"RFSEG002"


class Series(NamedTuple):
    """Where a segment keeps one series: columns [C, N], then moments [C, MOMENTS, episodes].

    There is a column for each dimension, or with chunks for each position and dimension.
    """

    dimensions: tuple[int, ...]
    width: int
    positions: int
    dtype: str
    rows: Array
    offset: int

    @property
    def columns(self) -> int:
        return len(self.dimensions) * max(self.positions, 1)

    @property
    def moments_offset(self) -> int:
        return self.offset + self.columns * int(self.rows.sum()) * np.dtype(self.dtype).itemsize


class Segment(NamedTuple):
    """A segment's header. An episode that the recipe drops has no steps and no rows."""

    file: Path
    keys: Array
    steps: Array
    series: dict[str, Series]

    def moments(self, name: str, columns: range, chosen: Array) -> Array:
        """Read [columns, MOMENTS, chosen episodes]."""
        offset = self.series[name].moments_offset
        moments = self._read(offset, "<f8", [columns], MOMENTS * len(self.keys))
        return moments.reshape(len(columns), MOMENTS, -1)[:, :, chosen]

    def values(self, name: str, runs: Sequence[range], chosen: Array) -> Array:
        """Read equal runs of columns end to end, as [columns, runs × the chosen episodes' rows]."""
        series = self.series[name]
        values = self._read(series.offset, series.dtype, runs, int(series.rows.sum()))
        values = values if chosen.all() else values[:, :, np.repeat(chosen, series.rows)]
        return values.swapaxes(0, 1).reshape(len(runs[0]), -1)

    def _read(self, offset: int, dtype: str, runs: Sequence[range], length: int) -> Array:
        values = np.empty((len(runs), len(runs[0]), length), dtype)
        with self.file.open("rb") as opened:
            for run, room in zip(runs, values, strict=True):
                opened.seek(offset + run.start * length * values.itemsize)
                if opened.readinto(room.data) != room.nbytes:
                    cause = f"{self.file}: it was cut short while in use."
                    raise PassingFault(cause, fix="Run again.")
        return values


def write_segment(folder: Path, episodes: Sequence[tuple[int, int, dict[str, Extracted]]]) -> Path:
    """Write episodes, each as its key, steps and series, whose series all have one shape."""
    parts = {name: [series[name] for _, _, series in episodes] for name in episodes[0][2]}
    places, offset = {}, 0
    for name, own in parts.items():
        shape = own[0].dimensions, own[0].width, positions_of(own[0])
        rows = np.array([len(part.values) for part in own])
        places[name] = place = Series(*shape, stored_type(own).str, rows, offset)
        offset = place.moments_offset + place.columns * MOMENTS * len(rows) * 8
    described = {name: (*s[:4], s.rows.tolist(), s.offset) for name, s in places.items()}
    keys, steps = [key for key, _, _ in episodes], [steps for _, steps, _ in episodes]
    header = json.dumps([keys, steps, described]).encode()
    checksum = xxhash.xxh3_64(header)
    # Not synced: a segment that a power cut damages fails its checksum and is made again.
    file = folder / f"{secrets.token_hex(8)}{SUFFIX}"
    draft = file.with_name(f".{file.name}.partial")
    try:
        with draft.open("wb") as opened:
            opened.write(bytes(_PREFIX.size) + header)
            for name, own in parts.items():
                for array in _stored_arrays(own, places[name].rows):
                    checksum.update(array.data)
                    opened.write(array.data)
                del array  # So that the next series has its memory.
            opened.seek(0)
            opened.write(_PREFIX.pack(_MAGIC, checksum.intdigest(), len(header)))
        draft.replace(file)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return file


def _stored_arrays(episodes: Sequence[Extracted], rows: Array) -> Iterator[Array]:
    moments = []
    for columns in column_blocks(episodes):
        moments.append(episode_moments(columns, rows))
        yield columns
    yield from moments


def read_segment(file: Path, *, verify: bool) -> Segment | None:
    """Read a segment's header, or give None if the file is damaged or of another version."""
    with file.open("rb") as opened:
        prefix = opened.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            return None
        magic, expected, length = _PREFIX.unpack(prefix)
        if magic != _MAGIC or length > os.fstat(opened.fileno()).st_size:
            return None
        header = opened.read(length)
        if verify:
            checksum = xxhash.xxh3_64(header)
            while block := opened.read(1 << 20):
                checksum.update(block)
            if checksum.intdigest() != expected:
                return None
    keys, steps, described = json.loads(header)
    body = _PREFIX.size + length
    series = {
        name: Series(tuple(dims), width, positions, dtype, np.array(rows, np.int32), body + offset)
        for name, (dims, width, positions, dtype, rows, offset) in described.items()
    }
    return Segment(file, np.array(keys, np.uint64), np.array(steps, np.int32), series)
