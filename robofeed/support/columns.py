"""Names in Arrow columns: storing, sorting and matching a million at a time."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]

# Python holds a file name that is not UTF-8 with lone surrogates, which Arrow refuses. In a column
# they are characters of the last private-use plane.
_TO_ARROW = {code: code + 0x102200 for code in range(0xDC80, 0xDD00)}
_FROM_ARROW = {new: old for old, new in _TO_ARROW.items()}
_GLOB_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
_PATTERNS_A_REGEX = 200
_CHUNK = 1 << 14


def to_arrow(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_ARROW)


def from_arrow(text: str) -> str:
    return text if text.isascii() else text.translate(_FROM_ARROW)


def text_column(texts: Sequence[str]) -> pa.Array:
    return pa.array(map(to_arrow, texts), pa.string())


def texts(column: pa.Array) -> Iterator[str]:
    """Iterate over a column of text, a chunk at a time."""
    for start in range(0, len(column), _CHUNK):
        yield from map(from_arrow, column[start : start + _CHUNK].to_pylist())


def numbers(column: pa.Array, missing: object = -1) -> Numbers:
    """Convert a column to NumPy, with `missing` in place of nulls."""
    filled = column.fill_null(missing) if column.null_count else column
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    """Replace a column with an Arrow or NumPy array."""
    column = values if isinstance(values, pa.ChunkedArray) else [values]
    return table.set_column(table.column_names.index(name), table.field(name), column)


def positions(column: pa.Array, among: pa.Array) -> Numbers:
    """Find each value's position in another column, or -1."""
    return numbers(pc.index_in(column, among))


def is_among(column: pa.Array, among: Sequence[str]) -> Mask:
    return positions(column, text_column(among)) >= 0 if among else np.zeros(len(column), bool)


def natural_keys(column: pa.ChunkedArray) -> pa.Array:
    """Make keys that sort `episode_2` before `episode_10`, as `natural_key` does.

    Each number becomes a zero byte, its count of digits, and its digits without leading zeros.
    """
    chunks = (column[start : start + _CHUNK] for start in range(0, len(column), _CHUNK))
    with ThreadPoolExecutor(2) as threads:
        return pa.chunked_array(threads.map(_natural_keys, chunks), pa.binary())


def _natural_keys(column: pa.ChunkedArray) -> pa.Array:
    ended = pc.binary_join_element_wise(column, "", "\0").combine_chunks()
    data = np.frombuffer(ended.buffers()[2], np.uint8, pc.sum(pc.binary_length(ended)).as_py())
    edges = np.diff((data - 48 < 10).view(np.int8), prepend=np.int8(0))
    starts, stops = np.flatnonzero(edges == 1), np.flatnonzero(edges == -1)
    keep, first = data != 0, starts.copy()
    while len(zeros := np.flatnonzero(data[first] == 48)):
        keep[first[zeros]] = False
        first[zeros] += 1
    marks = np.stack([np.zeros(len(starts)), stops - first], axis=1).ravel()
    at = starts.repeat(2)
    ends = np.flatnonzero(np.insert(data == 0, at, False))
    data, keep = np.insert(data, at, marks), np.insert(keep, at, True)
    offsets = np.append(0, keep.cumsum(dtype=np.int32)[ends]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[keep])]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers)


def is_wild(pattern: str) -> bool:
    return re.search(r"[*?\[]", pattern) is not None


def glob_matches(
    column: pa.Array, patterns: Sequence[str], *, exact: bool = True
) -> Iterator[tuple[str, Numbers]]:
    """Yield each shell-style pattern that matches, with the rows that it matches.

    With `exact`, a name also matches a pattern that it equals, as a file's name may hold `[`.
    """
    if exact and patterns:
        found = positions(column, text_column(patterns))
        rows = np.flatnonzero(found >= 0)
        rows = rows[found[rows].argsort(kind="stable")]
        for same in np.split(rows, np.flatnonzero(np.diff(found[rows])) + 1) if len(rows) else ():
            yield patterns[found[same[0]]], same
    wild = list(filter(is_wild, patterns))
    for start in range(0, len(wild), _PATTERNS_A_REGEX):
        group = wild[start : start + _PATTERNS_A_REGEX]
        rows = np.flatnonzero(_fit(column, group))
        for pattern in group if len(rows) else ():
            own = rows if len(group) == 1 else rows[_fit(column.take(rows), [pattern])]
            if len(own):
                yield pattern, own


def _fit(column: pa.Array, patterns: Sequence[str]) -> Mask:
    regexes = ("".join(map(_regex, _GLOB_TOKEN.findall(to_arrow(p)))) for p in patterns)
    return numbers(pc.match_substring_regex(column, f"(?s)^(?:{'|'.join(regexes)})$"))


def _regex(token: str) -> str:
    """Translate a character or a `[...]` for RE2, which lacks what `fnmatch` makes of `*`."""
    regex = ".*" if token == "*" else fnmatch.translate(token)[len("(?s:") : -len(r")\Z")]
    return r"[^\x00-\x{10FFFF}]" if regex == "(?!)" else regex
