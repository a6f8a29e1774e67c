"""Notice where HDF5 would give its fill value, zero by default, for data that is not there."""

import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from robofeed.formats.faults import Malformed

_SPARSE = re.compile(r"(^|/)(rewards?|dones?|success|(is_|termina|truncat|timeout)\w*)$")
"""Recorders write these only at the steps where they are not zero."""
_DEEPEST_VIRTUAL = 8

Opener = Callable[[str], h5py.h5f.FileID]


def check_stored(dataset: h5py.h5d.DatasetID, key: str, opener: Opener, depth: int = 0) -> None:
    """Raise `Malformed` unless every row is stored, and load the filters that the rows need."""
    if dataset.get_offset() is not None or not dataset.shape or 0 in dataset.shape:
        return  # Only one contiguous block that has been written to has an offset.
    stored = dataset.get_create_plist()
    layout = stored.get_layout()
    if layout == h5py.h5d.VIRTUAL:
        missing = _unmapped_rows(dataset, key, opener, depth)
    elif layout == h5py.h5d.CHUNKED:
        filters = (stored.get_filter(number)[0] for number in range(stored.get_nfilters()))
        if not all(map(h5py.h5z.filter_avail, filters)):
            import hdf5plugin  # noqa: F401  Registers Blosc, LZ4, zstd and others.
        missing = _unwritten_rows(dataset, stored.get_chunk())
    elif layout == h5py.h5d.CONTIGUOUS and not stored.get_external_count():
        missing = range(dataset.shape[0])
    else:
        return
    if missing and not _SPARSE.search(key):
        rows = dataset.shape[0]
        which = (
            f"from {missing[0]} on" if missing.stop == rows else f"{missing[0]} to {missing[-1]}"
        )
        cause = f"'{key}' has room for {rows} rows, but the rows {which} were never written"
        raise Malformed(cause, key=key)


def virtual_sources(dataset: h5py.h5d.DatasetID) -> Iterator[tuple[int, str]]:
    """Yield the number of each mapping of a virtual dataset, and its file, as HDF5 finds it."""
    stored, own = dataset.get_create_plist(), os.fsdecode(h5py.h5f.get_name(dataset))
    folder = os.path.dirname(own)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    for number in range(stored.get_virtual_count()):
        name = stored.get_virtual_filename(number).replace("%%", "%")
        relative = os.path.basename(name) if os.path.isabs(name) else name
        usual = own if name == "." else os.path.join(folder, name)
        places = [
            os.path.join(prefix, relative) for prefix in (*filter(None, prefixes), folder, "")
        ]
        tried = [usual, *places] if os.path.isabs(name) else places
        yield number, next(filter(os.path.isfile, tried), usual)


def _unwritten_rows(dataset: h5py.h5d.DatasetID, chunk: tuple[int, ...]) -> range:
    """Give the first run of rows of which no chunk exists."""
    counts = [-(-size // side) for size, side in zip(dataset.shape, chunk, strict=True)]
    if dataset.get_num_chunks() >= math.prod(counts):
        return range(0)
    starts: list[int] = []
    dataset.chunk_iter(lambda found: starts.append(found.chunk_offset[0]))
    gap = _first_gap([range(start, start + chunk[0]) for start in starts], dataset.shape[0])
    if not gap or not gap.start:
        return gap
    rows = h5py.Dataset(dataset)  # The writer may have stopped within the last chunk.
    last = rows[gap.start - chunk[0] : gap.start]
    if last.dtype.kind not in "biuf":
        return gap
    written = np.flatnonzero((last != rows.fillvalue).reshape(len(last), -1).any(axis=1))
    return range(gap.start - chunk[0] + int(written.max(initial=0)) + 1, gap.stop)


def _unmapped_rows(dataset: h5py.h5d.DatasetID, key: str, opener: Opener, depth: int) -> range:
    """Check the sources of a virtual dataset, and give the first run of rows that has none."""
    if depth > _DEEPEST_VIRTUAL:
        raise Malformed(f"'{key}' is a virtual dataset whose sources lead in a circle", key=key)
    stored, mapped = dataset.get_create_plist(), []
    for number, path in virtual_sources(dataset):
        name = stored.get_virtual_dsetname(number)
        if "%b" in path + name:  # It grows by as many numbered sources as there are.
            return range(0)
        what = f"'{key}' is a virtual dataset, and its source '{name}' in {path}"
        source = h5py.File(opener(path)).get(name) if os.path.isfile(path) else None
        if not isinstance(source, h5py.Dataset):
            raise Malformed(f"{what} is missing", key=key)
        check_stored(source.id, key, opener, depth + 1)
        target, taken = stored.get_virtual_vspace(number), stored.get_virtual_srcspace(number)
        if _is_unlimited(target):
            mapped.append(range(dataset.shape[0]))
        elif bounds := target.get_select_bounds():
            whole = taken.get_select_type() == h5py.h5s.SEL_ALL
            end = 0 if whole else taken.get_select_bounds()[1][0]
            if source.size < target.get_select_npoints() or (end and end >= len(source)):
                raise Malformed(f"{what} is too short", key=key)
            mapped.append(range(bounds[0][0], bounds[1][0] + 1))
    return _first_gap(mapped, dataset.shape[0])


def _is_unlimited(space: Any) -> bool:
    regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return regular and any(h5py.h5s.UNLIMITED in sizes for sizes in space.get_regular_hyperslab())


def _first_gap(runs: list[range], rows: int) -> range:
    end = 0
    for run in sorted(runs, key=lambda run: run.start):
        if run.start > end:
            return range(end, run.start)
        end = max(end, run.stop)
    return range(end, rows)
