"""Turn decoded messages into an array for each field, with a row for each message."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from robofeed.formats.bags.shapes import Number, Opaque, Record, Sequence, Shape, Text
from robofeed.images.frames import Array

MOST_VALUES = 4096
"""A field with more in one message, such as a point cloud's data, is no array."""
NAME_FIELDS = ("name", "names", "joint_names", "child_frame_id")

_TOO_LARGE = f"a message has over {MOST_VALUES:,} values in it"


class Column(NamedTuple):
    values: Array
    kind: Literal["plain", "list", "names"] = "plain"
    """`list`: its last axis is a list of any length. `names`: each row is a tuple of texts."""
    names: tuple[str, ...] | None = None


Columns = dict[str, Column | Opaque]
"""By the field's path."""


def to_columns(shape: Shape, values: list[Any], path: str = "") -> Columns:
    """Lay out one field of some messages. What a message lacks is NaN."""
    match shape:
        case Opaque():
            return {path: shape}
        case Number(dtype):
            return {path: Column(_numbers(values, dtype))}
        case Text():
            texts = [value or "" for value in values]
            too_long = max(map(len, texts), default=0) > MOST_VALUES
            return {path: Opaque(_TOO_LARGE) if too_long else Column(_objects(texts))}
        case Record(fields, getter):

            def read(name: str, inner: str) -> Columns:
                return to_columns(fields[name], list(map(getter(name), values)), inner)

            return record_columns(fields, read, path)
        case Sequence():
            return _sequence(shape, [() if value is None else value for value in values], path)


def joined(batches: Iterable[tuple[int, Columns]], total: int) -> Columns:
    """Join the columns of batches of messages, each given with its size, into `total` rows.

    While a field keeps its shape and type, each batch goes straight into the final array, so that
    a long topic is not held twice.
    """
    found: dict[str, list[tuple[int, Column | Opaque]]] = {}
    rooms: dict[str, Array] = {}
    start = 0
    for size, batch in batches:
        if size == total:
            return batch
        for path, own in batch.items():
            parts = found.setdefault(path, [])
            if isinstance(own, Column) and (not start or _continues(parts, start, own)):
                if not start:
                    rooms[path] = np.empty((total, *own.values.shape[1:]), own.values.dtype)
                rooms[path][start : start + size] = own.values
                parts[:] = [(0, own._replace(values=rooms[path][: start + size]))]
            else:
                parts.append((start, own))
        start += size
    rooms.clear()
    return {path: _join(total, found.pop(path)) for path in list(found)}


def _continues(parts: list[tuple[int, Column | Opaque]], start: int, own: Column) -> bool:
    """Tell whether one part holds all rows before `start`, and a column is of its form."""
    if len(parts) != 1 or not isinstance(first := parts[0][1], Column):
        return False
    ours, theirs = ((c.values.shape[1:], c.values.dtype, c.kind, c.names) for c in (own, first))
    return len(first.values) == start and ours == theirs


def taken(columns: Columns, rows: Array) -> Columns:
    return {
        path: own._replace(values=own.values[rows]) if isinstance(own, Column) else own
        for path, own in columns.items()
    }


def _join(total: int, found: list[tuple[int, Column | Opaque]]) -> Column | Opaque:
    if opaque := next((own for _, own in found if isinstance(own, Opaque)), None):
        return opaque
    columns = [(start, own) for start, own in found if isinstance(own, Column)]
    # JSON that is null or empty throughout a batch says nothing of its kind.
    if len({(own.values.ndim, own.values.dtype.hasobject) for _, own in columns}) > 1:
        columns = [(at, own) for at, own in columns if not _is_blank(own.values)] or columns[:1]
    first, arrays = columns[0][1], [own.values for _, own in columns]
    if len({(a.ndim, a.dtype.hasobject) for a in arrays}) > 1:
        return Opaque("its values are of several kinds")
    if any(own.names != first.names for _, own in columns):
        return Opaque("its fields change")
    if len({a.shape[1:] for a in arrays}) == 1 and sum(map(len, arrays)) == total:
        return first._replace(values=np.concatenate(arrays)) if arrays[1:] else first
    shape = (total, *np.max([a.shape for a in arrays], axis=0)[1:])
    values = blank(shape, np.result_type(*{a.dtype for a in arrays}))
    for start, own in columns:
        rows, *others = own.values.shape
        values[start : start + rows, *map(slice, others)] = own.values
    return first._replace(values=values)


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Make an array of NaN that can hold values of this type; for text, of empty text."""
    if dtype.hasobject:
        return np.full(shape, "", object)
    return np.full(shape, np.nan, dtype if dtype.kind == "f" else np.float64)


def _is_blank(values: Array) -> bool:
    return not values.size or (values.dtype.kind == "f" and bool(np.isnan(values).all()))


def record_columns(
    fields: Collection[str], read: Callable[[str, str], Columns], path: str
) -> Columns:
    """Gather the columns of a message's fields. `read` takes a field's name and its path."""
    paths = {name: f"{path}.{name}" if path else name for name in fields if name != "frame_id"}
    columns = Columns()
    for name, inner in paths.items():
        columns |= read(name, inner)
    own = (columns.get(inner) for inner in paths.values())
    parts = [c.values for c in own if isinstance(c, Column) and c.values.ndim == 1]
    if len(parts) == len(fields) > 1 and all(part.dtype.kind == "f" for part in parts):
        # A point, a vector or a quaternion.
        return {path: Column(np.stack(parts, axis=1), names=tuple(fields)), **columns}
    return columns


def _sequence(shape: Sequence, values: list[Any], path: str) -> Columns:
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    if (longest := int(lengths.max(initial=0))) > MOST_VALUES:
        return {path: Opaque(_TOO_LARGE)}
    item = shape.item
    if isinstance(item, Text):
        return {path: Column(_tuples(values), "names")}
    if isinstance(item, Number):
        if longest and isinstance(values[0], np.ndarray):
            flat = np.concatenate(values).astype(item.dtype, copy=False)
        else:
            flat = _numbers(list(chain(*values)), item.dtype)
        return {path: Column(_rows(flat, lengths), "list" if shape.length is None else "plain")}
    columns = Columns()
    inside = f"{path}[:]" if isinstance(item, Record) else path
    for inner, own in to_columns(item, list(chain(*values)), inside).items() if longest else ():
        if isinstance(own, Opaque):
            columns[inner] = own
        elif not own.values.dtype.hasobject:
            fits = longest * math.prod(own.values.shape[1:]) <= MOST_VALUES
            rows = own._replace(values=_rows(own.values, lengths)) if fits else None
            columns[inner] = rows or Opaque(_TOO_LARGE)
        elif own.kind == "plain" and inner.removeprefix(f"{inside}.") in NAME_FIELDS:
            edges = pairwise([0, *lengths.cumsum().tolist()])
            columns[inner] = Column(_tuples(own.values[a:b] for a, b in edges), "names")
    return columns


def _rows(flat: Array, lengths: Array) -> Array:
    """Cut values that lie end to end into rows, and pad the shorter ones with NaN."""
    longest = int(lengths.max(initial=0))
    shape = (len(lengths), longest, *flat.shape[1:])
    if len(flat) == len(lengths) * longest:
        return flat.reshape(shape)
    rows = blank(shape, flat.dtype)
    rows[np.arange(longest) < lengths[:, None]] = flat
    return rows


def _numbers(values: list[Any], dtype: str) -> Array:
    try:
        return np.array(values, dtype)
    except OverflowError:  # `rosbags` gives `byte` one sign for both versions of ROS.
        return np.array(values).astype(dtype)


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _tuples(lists: Iterable[Iterable[str]]) -> Array:
    known: dict[tuple[str, ...], tuple[str, ...]] = {}
    return _objects([known.setdefault(own, own) for own in map(tuple, lists)])
