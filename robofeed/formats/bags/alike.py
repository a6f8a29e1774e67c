"""Read ROS messages that differ only in their numbers, all at once.

Most of a topic's messages have the same texts and the same lengths of lists, and so each number at
the same offset. Their fields are then columns of one matrix of bytes, which is some ten times
faster than decoding each. `rosbags` still decodes one of them, and all that are not alike.
"""

from collections.abc import Sequence as SequenceOf
from dataclasses import dataclass
from typing import Any

import numpy as np

from robofeed.formats.bags.columns import MOST_VALUES, Column, Columns, record_columns
from robofeed.formats.bags.shapes import Number, Record, Sequence, Shape, Text
from robofeed.formats.bags.storage import Payload
from robofeed.images.frames import Array

_CDR_HEADER = 4


class _Unsuited(Exception):
    """The message has a list of messages, or a field that is too large for an array."""


def read_alike(
    shape: Record, messages: SequenceOf[Payload], *, cdr: bool
) -> tuple[Array, Columns] | None:
    """Tell which messages are like the first, and give their columns. All have the same size."""
    first = bytes(messages[0])
    try:
        layout = _Layout(first, cdr)
        fields = layout.walk(shape)
    except _Unsuited:
        return None
    matrix = np.frombuffer(b"".join(messages), np.uint8).reshape(len(messages), len(first))
    alike = (matrix[:, layout.structure] == matrix[0, layout.structure]).all(axis=1)
    return alike, _columns(fields, matrix[alike], "")


class _Layout:
    """Walks one message, which is known to decode, and notes where its fields are."""

    def __init__(self, message: bytes, cdr: bool) -> None:
        self._message, self._cdr = message, cdr
        self._order = ">" if cdr and not message[1] else "<"
        self._at = _CDR_HEADER if cdr else 0
        self.structure = list(range(self._at))
        """The offsets of the bytes that are no numbers: texts, and the lengths of lists."""

    def walk(self, shape: Shape) -> Any:
        """Give a dict for a message, a text or a tuple of them, or the place of some numbers."""
        match shape:
            case Record(fields):
                self._at += self._cdr and not fields  # CDR gives an empty message one byte.
                return {name: self.walk(field) for name, field in fields.items()}
            case Number(dtype):
                return self._numbers(dtype, ())
            case Text():
                return self._text()
            case Sequence(item, length):
                count = self._length() if length is None else length
                if isinstance(item, Number) and count <= MOST_VALUES:
                    return self._numbers(item.dtype, (count,), listed=length is None)
                if isinstance(item, Text) and count <= MOST_VALUES:
                    return tuple(self._text() for _ in range(count))
                if not count:
                    return {}
        raise _Unsuited

    def _numbers(self, dtype: str, shape: tuple[int, ...], *, listed: bool = False) -> "_Place":
        stored = np.dtype(dtype).newbyteorder(self._order)  # type: ignore[arg-type]
        if count := shape[0] if shape else 1:
            self._align(stored.itemsize)
        start, self._at = self._at, self._at + count * stored.itemsize
        return _Place(slice(start, self._at), stored, shape, listed)

    def _length(self) -> int:
        self._align(4)
        return int.from_bytes(self._take(4), "big" if self._order == ">" else "little")

    def _text(self) -> str:
        if (length := self._length()) > MOST_VALUES:
            raise _Unsuited
        return self._take(length)[: length - self._cdr].decode()

    def _take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        self.structure += range(start, self._at)
        return self._message[start : self._at]

    def _align(self, size: int) -> None:
        self._at += (_CDR_HEADER - self._at) % size if self._cdr else 0


@dataclass(frozen=True)
class _Place:
    bytes: slice
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    listed: bool


def _columns(field: Any, matrix: Array, path: str) -> Columns:
    if isinstance(field, dict):
        return record_columns(field, lambda name, inner: _columns(field[name], matrix, inner), path)
    if isinstance(field, _Place):
        values = matrix[:, field.bytes].copy().view(field.dtype).astype(field.dtype.name)
        values = values.reshape(len(matrix), *field.shape)
        return {path: Column(values, "list" if field.listed else "plain")}
    same = np.empty(len(matrix), object)
    same.fill(field)
    return {path: Column(same, "names" if isinstance(field, tuple) else "plain")}
