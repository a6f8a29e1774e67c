"""A segment: one cache file with the moments and the columns of many episodes."""

import json
import os
import secrets
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from robofeed.data.vectors import Vectors
from robofeed.errors import PassingFault
from robofeed.images.frames import Array
from robofeed.stats.moments import MOMENTS, episode_moments

SUFFIX = ".segment"

_PREFIX = struct.Struct("<8sQQ")  # magic and version, checksum of the rest, length of the header
_MAGIC = b"RFSEG001"


class Series(NamedTuple):
    """Where a segment keeps one series: moments [D, MOMENTS, episodes], then columns [D, N]."""

    dimensions: tuple[int, ...]
    width: int
    dtype: str
    rows: Array
    offset: int


class Segment(NamedTuple):
    """A segment's header. An episode that the recipe drops has no steps and no rows."""

    file: Path
    keys: Array
    steps: Array
    series: dict[str, Series]

    def moments(self, name: str, columns: range, chosen: Array) -> Array:
        """Read [columns, MOMENTS, chosen episodes]."""
        moments = self._read(self.series[name].offset, "<f8", columns, MOMENTS * len(self.keys))
        return moments.reshape(len(columns), MOMENTS, -1)[:, :, chosen]

    def values(self, name: str, columns: range, chosen: Array) -> Array:
        """Read [columns, rows of the chosen episodes]."""
        series = self.series[name]
        offset = series.offset + len(series.dimensions) * MOMENTS * len(self.keys) * 8
        values = self._read(offset, series.dtype, columns, int(series.rows.sum()))
        return values if chosen.all() else values[:, np.repeat(chosen, series.rows)]

    def _read(self, offset: int, dtype: str, columns: range, length: int) -> Array:
        values = np.empty((len(columns), length), dtype)
        with self.file.open("rb") as opened:
            opened.seek(offset + columns.start * length * values.itemsize)
            if opened.readinto(values.data) != values.nbytes:
                raise PassingFault(f"{self.file}: it was cut short while in use.", fix="Run again.")
        return values


def write_segment(folder: Path, episodes: Sequence[tuple[int, int, dict[str, Vectors]]]) -> Path:
    """Write episodes, each as its key, steps and series, whose series all have one shape."""
    described, offset = {}, 0
    for name, first in episodes[0][2].items():
        blocks = [series[name].values for _, _, series in episodes]
        rows = [len(block) for block in blocks]
        size = 4 if all(np.can_cast(kind, np.float32) for kind in {b.dtype for b in blocks}) else 8
        described[name] = first.dimensions, first.width, f"<f{size}", rows, offset
        offset += len(first.dimensions) * (8 * MOMENTS * len(rows) + size * sum(rows))
    keys, steps = [key for key, _, _ in episodes], [steps for _, steps, _ in episodes]
    header = json.dumps([keys, steps, described]).encode()
    checksum = xxhash.xxh3_64(header)
    # Not synced: a segment that a power cut damages fails its checksum and is made again.
    file = folder / f"{secrets.token_hex(8)}{SUFFIX}"
    draft = file.with_name(f".{file.name}.partial")
    try:
        with draft.open("wb") as opened:
            opened.write(bytes(_PREFIX.size) + header)
            for name, (dimensions, _, dtype, rows, _) in described.items():
                columns = np.empty((len(dimensions), sum(rows)), dtype)
                np.concatenate([series[name].values for _, _, series in episodes], out=columns.T)
                for array in (episode_moments(columns, np.array(rows)), columns):
                    checksum.update(array.data)
                    opened.write(array.data)
                del columns, array  # So that the next series has their memory.
            opened.seek(0)
            opened.write(_PREFIX.pack(_MAGIC, checksum.intdigest(), len(header)))
        draft.replace(file)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return file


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
        name: Series(tuple(dims), width, dtype, np.array(rows, np.int32), body + offset)
        for name, (dims, width, dtype, rows, offset) in described.items()
    }
    return Segment(file, np.array(keys, np.uint64), np.array(steps, np.int32), series)
