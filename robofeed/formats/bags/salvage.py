"""Read the rows that remain in a SQLite file that is cut short.

SQLite reaches a row through the pages above it in a tree, which may lie past the cut. This reads
the leaves themselves, as SQLite's "Database File Format" describes them, and tells the tables of a
bag apart by the types of their columns.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from robofeed.formats.bags.storage import Channel, Read
from robofeed.formats.faults import Malformed

_TABLE_LEAF = 0x0D
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8)
_DEFINITIONS = ("ros2msg", "ros2idl")


class Pages:
    def __init__(self, read: Read, size: int, page_size: int) -> None:
        self._read, self._page_size = read, page_size
        self._count = size // page_size if page_size else 0

    def channels(self) -> dict[int, Channel]:
        topics, definitions, _ = self._tables
        return {
            id: Channel(name, type, encoding, *definitions.get(type, ("", b"")))
            for id, (name, type, encoding) in topics.items()
        }

    def messages(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield the topic, the time, the place and the size of each whole message."""
        topics, _, messages = self._tables
        del self._tables
        return (messages[id] for id in sorted(messages) if messages[id][0] in topics)

    def message(self, place: int) -> bytes:
        number, cell = divmod(place, self._page_size)
        if not (row := self._row(self._page(number + 1), cell)):
            raise Malformed("its database is damaged")
        data: bytes = row[4]
        return data

    @cached_property
    def _tables(self) -> tuple[dict[int, Any], dict[str, Any], dict[int, Any]]:
        topics, definitions, messages = {}, {}, {}
        for number in range(2, self._count + 1):  # Page 1 lists the tables.
            if (page := self._page(number))[0] != _TABLE_LEAF:
                continue
            count = min(int.from_bytes(page[3:5]), self._page_size // 2 - 4)
            for cell in struct.unpack_from(f">{count}H", page, 8):
                match self._row(page, cell):
                    case [id, None, int(topic), int(time), bytes(data)]:
                        place = (number - 1) * self._page_size + cell
                        messages[id] = topic, time, place, len(data)
                    case [_, None, str(type), str(form), str(text), *_] if form in _DEFINITIONS:
                        definitions[type] = form, text.encode()
                    case [id, None, str(name), str(type), "cdr", *_]:
                        topics[id] = name, type, "cdr"
        return topics, definitions, messages

    def _page(self, number: int) -> bytes:
        if not 0 < number <= self._count:
            raise IndexError(number)
        return self._read((number - 1) * self._page_size, self._page_size)

    def _row(self, page: bytes, cell: int) -> list[Any] | None:
        """Give a row's id and values, or None if some of it is lost."""
        try:
            size, at = _varint(page, cell)
            id, at = _varint(page, at)
            return [id, *_values(self._payload(page, at, size))]
        except (IndexError, ValueError):
            return None

    def _payload(self, page: bytes, at: int, size: int) -> bytes:
        room, local = self._page_size, size
        if size > self._count * room:
            raise IndexError(size)
        if size > room - 35:  # The rest is in a chain of overflow pages.
            least = (room - 12) * 32 // 255 - 23
            local = least + (size - least) % (room - 4)
            local = local if local <= room - 35 else least
        pieces, following = [page[at : at + local]], page[at + local : at + local + 4]
        for done in range(local, size, room - 4):
            page = self._page(int.from_bytes(following))
            pieces.append(page[4 : 4 + size - done])
            following = page[:4]
        return b"".join(pieces)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for offset in range(at, at + 8):
        value = value << 7 | data[offset] & 0x7F
        if data[offset] < 0x80:
            return value, offset + 1
    return value << 8 | data[at + 8], at + 9


def _values(record: bytes) -> Iterator[Any]:
    end, at = _varint(record, 0)
    start = end
    while at < end:
        kind, at = _varint(record, at)
        size = _INTEGER_BYTES[kind] if kind < 8 else max(kind - 12, 0) // 2
        if len(data := record[start : start + size]) < size:
            raise IndexError(size)
        start += size
        if kind >= 12:
            yield data.decode() if kind % 2 else data
        elif kind in (8, 9):
            yield kind - 8
        else:
            yield int.from_bytes(data, signed=True) if 0 < kind < 7 else None
