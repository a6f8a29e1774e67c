"""Parse a `tf.train.Example` in place, reading only the requested bytes.

The parser has a fixed depth and checks every length against the enclosing message, so no
input can make it recurse, loop or allocate out of proportion to the record's own size.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from robofeed.formats.base import Recording
from robofeed.formats.faults import Malformed, parsing
from robofeed.formats.rlds.tfrecord import Span
from robofeed.images.frames import Array
from robofeed.support.handles import ByteFile, Handle

BYTES, FLOATS, INTEGERS = 1, 2, 3

_WINDOW = 1024
_BLOCK = 1 << 20
_LONGEST_HEADER = 20
_LONGEST_USUAL_ENTRY = 160
_USUAL_TAGS = (0x0A, 0x0A, 0x12, 0x02)  # The entry, its key, its value, and a list of any kind.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class Cursor:
    """A protobuf reader with a small buffer, so that adjacent headers cost one system call."""

    def __init__(self, file: ByteFile) -> None:
        self._file = file
        self._start = 0
        self._window = b""

    def read(self, span: Span) -> bytes:
        start, end = span.start - self._start, span.end - self._start
        if start >= 0 and end <= len(self._window):
            return self._window[start:end]
        data = self._file.read(span.start, span.size)
        if len(data) < span.size:
            raise Malformed("the file is truncated")
        return data

    def fields(self, message: Span) -> Iterator[tuple[int, Span]]:
        """Yield each field's number, and the span of its value."""
        offset, end = message
        while offset < end:
            at = offset - self._start
            if at < 0 or at + _LONGEST_HEADER > len(self._window):
                self._start, self._window, at = offset, self._file.read(offset, _WINDOW), 0
            tag, at = _varint(self._window, at)
            wire = tag & 7
            if wire == _DELIMITED:
                size, at = _varint(self._window, at)
            elif wire == _VARINT:
                size = _varint(self._window, at)[1] - at
            elif wire in (_FIXED32, _FIXED64):
                size = 4 if wire == _FIXED32 else 8
            else:
                raise Malformed(f"the protobuf field at byte {offset:,} is corrupt")
            start = self._start + at
            if start + size > end:
                raise Malformed(f"the protobuf field at byte {offset:,} overruns its message")
            offset = start + size
            yield tag >> 3, Span(start, offset)

    def features(self, example: Span) -> dict[str, tuple[int, Span]]:
        """Map each key to its list's kind and span."""
        found: dict[str, tuple[int, Span]] = {}
        for number, features in self.fields(example):
            if number != 1:
                continue
            for field, entry in self.fields(self._take_usual_entries(features, found)):
                if field != 1:
                    continue
                key, value = "", (0, Span(0, 0))
                for side, span in self.fields(entry):
                    if side == 1:
                        key = self.read(span).decode(errors="replace")
                    elif side == 2:
                        value = next(self.fields(span), value)
                found[key] = value
        return found

    def _take_usual_entries(self, features: Span, found: dict[str, tuple[int, Span]]) -> Span:
        """Fast path for entries of a short key and one list. Returns the span that is left.

        TensorFlow writes only such entries, and parsing them dominates the time of statistics.
        """
        offset, end = features
        while offset < end:
            at = offset - self._start
            if at < 0 or at + _LONGEST_USUAL_ENTRY > len(self._window):
                self._start, self._window, at = offset, self._file.read(offset, _WINDOW), 0
            window = self._window
            try:
                entry_size, key = _varint(window, at + 1)
                value = key + 2 + window[key + 1]
                value_size, kind = _varint(window, value + 1)
                list_size, start = _varint(window, kind + 1)
            except (IndexError, Malformed):
                break  # The general parser reports the error.
            stop = self._start + start + list_size
            tags = window[at], window[key], window[value], window[kind] & 0x87
            nested = key + entry_size == kind + value_size == start + list_size
            if tags != _USUAL_TAGS or window[key + 1] >= 0x80 or not nested or stop > end:
                break
            name = window[key + 2 : value].decode(errors="replace")
            found[name], offset = (window[kind] >> 3, Span(self._start + start, stop)), stop
        return Span(offset, end)

    def items(self, values: Span) -> list[Span]:
        """Locate the strings of a list of bytes, or the packed runs of a list of numbers."""
        return [span for number, span in self.fields(values) if number == 1]

    def even_items(self, values: Span, size: int) -> Array | None:
        """Read a list of bytes as [strings, size], or return None unless each is of that size."""
        first = next(self.fields(values), None)
        if first is None or first[0] != 1 or first[1].size != size:
            return None
        stride = first[1].end - values.start
        if values.size % stride:
            return None
        fields = np.frombuffer(self.read(values), np.uint8).reshape(-1, stride)
        headers, strings = fields[:, : stride - size], fields[:, stride - size :]
        return strings.copy() if (headers == headers[0]).all() else None

    def numbers(self, kind: int, values: Span, dtype: str) -> Array:
        """Read a list of floats or of integers."""
        packed = b"".join(self.read(span) for span in self.items(values))
        if kind == INTEGERS:
            blocks = [_varints(block).astype(dtype, copy=False) for block in _blocks(packed)]
            return np.concatenate(blocks) if blocks else np.empty(0, dtype)
        if len(packed) % 4:
            raise Malformed("a list of floats is cut short")
        return np.frombuffer(packed, "<f4").astype(dtype)


@contextmanager
def open_cursor(recording: Recording, handle: Handle[ByteFile]) -> Iterator[Cursor]:
    """Yield a cursor on a recording's file. Errors name the recording."""
    with parsing(recording):
        yield Cursor(handle.get())


def _blocks(packed: bytes) -> Iterator[bytes]:
    """Split at varint boundaries, since decoding needs about 40 times its input in memory."""
    start = 0
    while start < len(packed):
        end = min(start + _BLOCK, len(packed))
        while end < min(len(packed), start + _BLOCK + 10) and packed[end - 1] >= 0x80:
            end += 1
        yield packed[start:end]
        start = end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = shift = 0
    for byte in data[at : at + 10]:
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
        shift += 7
    raise Malformed("a protobuf number is corrupt")


def _varints(packed: bytes) -> Array:
    data = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    if len(ends) == len(data):
        return data.astype(np.int64)
    lengths = np.diff(ends, prepend=-1)
    if data[-1] >= 0x80 or lengths.max() > 10:
        raise Malformed("a list of integers is corrupt")
    values = np.zeros(len(ends), np.uint64)
    starts = ends - lengths + 1
    for place in range(int(lengths.max())):
        longer = lengths > place
        digits = (data[starts[longer] + place] & 0x7F).astype(np.uint64)
        values[longer] |= digits << np.uint64(7 * place)
    return values.view(np.int64)
