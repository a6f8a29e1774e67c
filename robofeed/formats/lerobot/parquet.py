"""Parquet files, read one column of one row group at a time."""

import os
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robofeed.formats.faults import Malformed
from robofeed.support.remote.reading import Listed, RemoteFile, Stream
from robofeed.support.sources import File

CACHE_BYTES = 128 << 20
"""The size of each process's column cache. One row group can serve many episodes or frames."""

_ALWAYS_CACHED = 8  # Chunks kept whatever their size, so cameras do not evict each other.


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        detail = " ".join(str(error).split()).rstrip(".")
        raise Malformed(f"it is truncated, or is not sound Parquet ({detail})") from None


@lru_cache(maxsize=256)
def _footer(file: File) -> pq.FileMetaData:
    """Fetch exactly an object's footer. Arrow would fetch the last 64 KB."""
    remote, end = RemoteFile(file.pinned), max(file.size - 8, 0)
    tail = remote.fetch(end, file.size)
    start = max(end - int.from_bytes(tail[:4], "little"), 0) if tail.endswith(b"PAR1") else end
    return pq.read_metadata(pa.BufferReader(b"PAR1" + remote.fetch(start, end) + tail))


class ParquetTable:
    """An open Parquet file. It uses none of Arrow's threads, which do not survive a fork."""

    def __init__(self, path: str) -> None:
        self._file = (
            File(path, path.size, 0, path.tag) if isinstance(path, Listed) else File.at(path)
        )
        self._lock = threading.Lock()
        with _parsing():
            source: str | Stream = path
            known = None
            if self._file.tag:  # Arrow asks for a column at a time, so nothing is read ahead.
                source, known = Stream(RemoteFile(path), exact=True), _footer(self._file)
            self._parquet = pq.ParquetFile(
                source, metadata=known, pre_buffer=False, page_checksum_verification=True
            )
            self.types: dict[str, pa.DataType] = {
                column.name: column.type for column in self._parquet.schema_arrow
            }
            footer = self._parquet.metadata
            groups = (footer.row_group(i).num_rows for i in range(footer.num_row_groups))
            self._starts: list[int] = [0, *accumulate(groups)]

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def column(self, name: str, rows: range) -> pa.Array:
        """Read some rows of a column, and nothing of any other."""
        pieces = []
        for group in range(bisect_right(self._starts, rows.start) - 1, len(self._starts) - 1):
            if (first := self._starts[group]) >= rows.stop:
                break
            start = max(rows.start, first)
            pieces += self._chunk(name, group).slice(start - first, rows.stop - start).chunks
        with _parsing():
            filled = [piece for piece in pieces if len(piece)] or [pa.nulls(0, self.types[name])]
            return filled[0] if len(filled) == 1 else pa.concat_arrays(filled)

    def constant(self, name: str) -> Any:
        """Return a column's value if the footer's statistics show that it is constant."""
        footer, values = self._parquet.metadata, set()
        with _parsing():
            paths = [footer.schema.column(i).path for i in range(footer.num_columns)]
            for group in range(footer.num_row_groups if name in paths else 0):
                known = footer.row_group(group).column(paths.index(name)).statistics
                if known is None or not known.has_min_max or known.null_count:
                    return None
                values |= {known.min, known.max}
        return values.pop() if len(values) == 1 else None

    def read(self, names: list[str]) -> pa.Table:
        with self._lock, _parsing():
            return self._parquet.read(names, use_threads=False)

    def close(self) -> None:
        self._parquet.close()

    def _chunk(self, name: str, group: int) -> pa.ChunkedArray:
        key = self._file, name, group
        with self._lock:
            if (chunk := _cache.get(key)) is None:
                with _parsing():
                    chunk = self._parquet.read_row_group(group, [name], use_threads=False)[name]
                if len(chunk) != self._starts[group + 1] - self._starts[group]:
                    raise Malformed(f"'{name}' has fewer or more rows than the file's footer says")
                _cache.put(key, chunk)
            return chunk


class _Cache:
    """An LRU cache of column chunks, limited to `CACHE_BYTES`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._chunks: OrderedDict[object, tuple[pa.ChunkedArray, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: object) -> pa.ChunkedArray | None:
        with self._lock:
            if key not in self._chunks:
                return None
            self._chunks.move_to_end(key)
            return self._chunks[key][0]

    def put(self, key: object, chunk: pa.ChunkedArray) -> None:
        size = chunk.get_total_buffer_size() + 2048  # Plus the objects' overhead.
        with self._lock:
            self._bytes += size - self._chunks.pop(key, (None, 0))[1]
            self._chunks[key] = chunk, size
            while self._bytes > CACHE_BYTES and len(self._chunks) > _ALWAYS_CACHED:
                self._bytes -= self._chunks.popitem(last=False)[1][1]


_cache = _Cache()
os.register_at_fork(after_in_child=_cache.clear)


def read_records(file: File) -> list[dict[str, Any]]:
    """Read a table in `meta` as one dict per row, without the statistics columns."""
    with closing(ParquetTable(file.pinned)) as table:
        columns = table.read([name for name in table.types if not name.startswith("stats/")])
        with _parsing():
            return list(columns.to_pylist())
