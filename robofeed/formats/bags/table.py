"""One topic's messages as arrays, with joints in columns by name."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robofeed.formats.bags.alike import read_alike
from robofeed.formats.bags.columns import (
    MOST_VALUES,
    NAME_FIELDS,
    Column,
    Columns,
    blank,
    joined,
    taken,
    to_columns,
)
from robofeed.formats.bags.decoders import UNDECODABLE, Decoder
from robofeed.formats.bags.shapes import Opaque
from robofeed.formats.bags.storage import Payload
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array

STAMP_FIELDS = ("header", "timestamp")

_BATCH_MESSAGES, _BATCH_BYTES = 2048, 4 << 20
_MOST_GROUPS = 8
_STAMPS = [
    (f"{stamp}.{seconds}", f"{stamp}.{nanoseconds}")
    for stamp in ("header.stamp", "timestamp")
    for seconds, nanoseconds in (("sec", "nanosec"), ("sec", "nsec"), ("seconds", "nanos"))
]
_JOINT_VALUES = ("position", "velocity", "effort")


@dataclass
class Table:
    arrays: dict[str, Array] = field(default_factory=dict)
    """By the field's path."""
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why a field has no array."""
    stamps: Array | None = None
    publishers: Array | None = None
    joints: tuple[str, ...] = ()


def read_table(
    decoder: Decoder,
    messages: Iterable[Payload],
    count: int,
    *,
    only: Collection[str] | None = None,
    usual_joints: Callable[[], tuple[str, ...]] = tuple,
) -> Table:
    """Decode a topic of `count` messages a batch at a time. Raises `Malformed`.

    Args:
        only: The top-level fields to keep.
        usual_joints: Gives the order of the joints, where it is not that of these messages.
    """

    def batches() -> Iterator[tuple[int, Columns]]:
        first = 0
        for batch in _batches(messages):
            yield len(batch), _read_batch(decoder, batch, first, only)
            first += len(batch)

    columns = joined(batches(), count)
    table = Table(stamps=_take_stamps(columns))
    _arrange_joints(table, columns, usual_joints)
    for path, column in columns.items():
        if isinstance(column, Opaque):
            table.left_out[path] = column.cause
        elif column.kind != "names" and column.values.size:
            _add(table, path, column)
            if path.count("[:]") == 1 and not (column.names and column.values.ndim == 2):
                head = column._replace(values=column.values[:, 0])
                _add(table, path.replace("[:]", "[0]"), head)
    return table


def _add(table: Table, path: str, column: Column) -> None:
    table.arrays[path] = column.values
    if column.names and column.values.shape[1:] == (len(column.names),):
        table.names[path] = column.names


def _batches(messages: Iterable[Payload]) -> Iterator[list[Payload]]:
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message)
        if len(batch) == _BATCH_MESSAGES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read_batch(
    decoder: Decoder, batch: list[Payload], first: int, only: Collection[str] | None
) -> Columns:
    """Read the messages that are alike together, a few groups of them, and decode the rest."""

    def decoded(row: int) -> Any:
        try:
            return decoder.decode(batch[row])
        except UNDECODABLE as error:
            raise Malformed(f"message {first + row} does not decode ({error})") from None

    sizes, left = np.fromiter(map(len, batch), int), np.ones(len(batch), bool)
    groups: list[tuple[Array, Columns]] = []
    while decoder.encoding and only is None and len(groups) < _MOST_GROUPS and left.any():
        rows = np.flatnonzero(left & (sizes == sizes[left.argmax()]))
        shape, own = decoder.shape([decoded(rows[0])]), [batch[row] for row in rows.tolist()]
        if not (found := read_alike(shape, own, cdr=decoder.encoding == "cdr")):
            break
        groups.append((rows[found[0]], found[1]))
        left[rows[found[0]]] = False
    if len(rows := np.flatnonzero(left)):
        shape = decoder.shape(values := list(map(decoded, rows.tolist())))
        if only is not None:
            shape = replace(shape, fields={k: v for k, v in shape.fields.items() if k in only})
        groups.append((rows, to_columns(shape, values)))
    columns = joined([(len(rows), own) for rows, own in groups], len(batch))
    order = np.concatenate([rows for rows, _ in groups]).argsort()
    return taken(columns, order) if len(groups) > 1 else columns


def _take_stamps(columns: Columns) -> Array | None:
    """Take the header out of the columns, and give its stamps."""
    for paths in _STAMPS:
        seconds, nanoseconds = map(columns.get, paths)
        if not (isinstance(seconds, Column) and isinstance(nanoseconds, Column)):
            continue
        pair = seconds.values, nanoseconds.values
        if all(values.ndim == 1 and not values.dtype.hasobject for values in pair):
            top = paths[0].partition(".")[0]
            for path in [path for path in columns if path.partition(".")[0] == top]:
                del columns[path]
            whole, rest = (np.nan_to_num(values).astype(np.int64) for values in pair)
            stamps: Array = whole * 10**9 + rest
            return stamps
    return None


def _arrange_joints(
    table: Table, columns: Columns, usual_joints: Callable[[], tuple[str, ...]]
) -> None:
    """Where each message names its values, give every name a column of its own."""
    sources = (
        (path, column.values)
        for path, column in columns.items()
        if isinstance(column, Column) and column.kind == "names" and any(column.values)
        if path.rpartition("[:].")[2] in NAME_FIELDS and path.count(".") == path.count("[:].") < 2
    )
    if (source := next(sources, None)) is None:
        return
    path, named = source
    numbers: dict[tuple[str, ...], int] = {}
    which = np.array([numbers.setdefault(tuple(names), len(numbers)) for names in named])
    rank = {name: n for n, name in enumerate(usual_joints())}
    seen = dict.fromkeys(name for names in numbers for name in names)
    table.joints = tuple(sorted(seen, key=lambda name: rank.get(name, len(rank))))
    sets: dict[frozenset[str], int] = {}
    publishers = np.array([sets.setdefault(frozenset(names), len(sets)) for names in numbers])
    lists, inside = list(numbers), path.rpartition(".")[0]
    lengths = set(map(len, lists))
    for own, column in list(columns.items()):
        if isinstance(column, Opaque) or column.kind == "names" or not column.values.size:
            continue
        if inside and own.startswith(f"{inside}."):  # Such as each transform of a TFMessage.
            if column.values.ndim > 2 or ".header." in own:
                del columns[own]
                continue
        elif (
            inside
            or column.kind != "list"
            or not (column.values.shape[-1] in lengths or own in _JOINT_VALUES)
        ):
            continue
        columns[own] = _by_name(column, lists, which, table.joints)
        table.publishers = publishers[which] if len(sets) > 1 else None
    if not inside:
        table.publishers = _by_lists_sent(columns, table.publishers)


def _by_lists_sent(columns: Columns, publishers: Array | None) -> Array | None:
    """Tell publishers of the same joints apart, where one sends only the effort, for example."""
    for column in map(columns.get, _JOINT_VALUES):
        if not isinstance(column, Column) or column.values.ndim != 2 or not column.names:
            continue
        empty = np.isnan(column.values).all(axis=1)
        if empty.any() and not empty.all():
            kinds = empty if publishers is None else 2 * publishers + empty
            publishers = np.unique(kinds, return_inverse=True)[1]
    return publishers


def _by_name(
    column: Column, lists: list[tuple[str, ...]], which: Array, joints: tuple[str, ...]
) -> Column | Opaque:
    values, width = column.values, column.values.shape[-1]
    if len(lists) == 1 and (lists[0] == joints or len(lists[0]) != width):
        return column._replace(names=lists[0])
    if any(len(set(names)) < len(names) for names in lists):
        if len(lists) == 1:
            return column._replace(names=lists[0])
        return Opaque("a message has one name twice, so its values cannot go by name")
    if len(joints) > MOST_VALUES:
        return Opaque(f"its messages have over {MOST_VALUES:,} different names")
    place = {name: n for n, name in enumerate(joints)}
    targets = np.full((len(lists), width), len(joints))  # Past the end: a value with no name.
    for row, names in zip(targets, lists, strict=True):
        row[: len(names)] = [place[name] for name in names[:width]]
    rows = targets[which].reshape(len(values), *[1] * (values.ndim - 2), width)
    rows = np.broadcast_to(rows, values.shape)
    if not np.isnan(values[rows == len(joints)]).all():
        return Opaque("a message has more values than names, so they cannot go by name")
    placed = blank((*values.shape[:-1], len(joints) + 1), values.dtype)
    np.put_along_axis(placed, rows, values, axis=-1)
    return Column(np.ascontiguousarray(placed[..., :-1]), column.kind, joints)
