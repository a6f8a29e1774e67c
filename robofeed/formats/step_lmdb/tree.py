"""The keys and values of an LMDB file, read without the LMDB library.

The library maps the file and trusts its pages, so one damaged byte can crash the process. Here
each page is checked as it is read, and nothing is mapped, locked or written.
"""

import operator
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from robofeed.formats.faults import Malformed

_MAGIC = 0xBEEFC0DE
_HEADER_BYTES = {1: 16, 3: 24}
"""A page header's size, by file version: LMDB 0.9 writes 1, and LMDB 1.0 writes 3."""
_META = struct.Struct("<II16xI44x4xHH24xQQQQ")
_NODE = struct.Struct("<IHH")
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_ON_OWN_PAGES = 1
_CACHED_PAGES = 512

Read = Callable[[int, int], bytes]
"""Reads bytes: `(offset, size)`."""


class _Meta(NamedTuple):
    """One of the two meta pages. The one with the later transaction is current."""

    magic: int
    version: int
    page_bytes: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


class _Page(NamedTuple):
    keys: list[bytes]
    children: list[int]
    """In a branch page: each key's child page."""
    values: list[tuple[int, int, int]]
    """In a leaf page: each value's flags, offset in `data`, and size."""
    data: bytes
    number: int


class Tree:
    """The main database of a file. Raises `Malformed`."""

    def __init__(self, read: Read, size: int) -> None:
        self._read = read
        self._meta = meta = _read_meta(read, size)
        self._page = lru_cache(_CACHED_PAGES)(partial(_read_page, read, meta))

    def __len__(self) -> int:
        return self._meta.entries

    def __contains__(self, key: bytes) -> bool:
        return self._find(key) is not None

    def get(self, key: bytes) -> bytes | None:
        if (found := self._find(key)) is None:
            return None
        leaf, (flags, start, size) = found
        data = leaf.data
        if not flags:
            return data[start : start + size]
        if flags != _ON_OWN_PAGES:
            raise Malformed(f"{key!r} holds a database or several values")
        meta, number = self._meta, int.from_bytes(data[start : start + 8], "little")
        header = _HEADER_BYTES[meta.version]
        if number * meta.page_bytes + header + size > (meta.last_page + 1) * meta.page_bytes:
            raise _damaged(number)
        _read_checked(self._read, meta, number, _OVERFLOW, header)
        return self._read(number * meta.page_bytes + header, size)

    def locate(self, key: bytes) -> int:
        """Give the offset of a key's value in the file."""
        if (found := self._find(key)) is None:
            raise Malformed(f"it has no key {key!r}")
        meta, (leaf, (flags, start, _)) = self._meta, found
        if not flags:
            return leaf.number * meta.page_bytes + start
        number = int.from_bytes(leaf.data[start : start + 8], "little")
        return number * meta.page_bytes + _HEADER_BYTES[meta.version]

    def keys_from(self, start: bytes) -> Iterator[bytes]:
        """Yield the keys from `start` on, in order."""
        position: bytes | None = start
        while position is not None and self._meta.depth:
            leaf, following = self._descend(position)
            yield from leaf.keys[bisect_left(leaf.keys, position) :]
            position = following

    def _find(self, key: bytes) -> tuple[_Page, tuple[int, int, int]] | None:
        if not self._meta.depth:
            return None
        leaf = self._descend(key)[0]
        at = bisect_left(leaf.keys, key)
        return (leaf, leaf.values[at]) if leaf.keys[at : at + 1] == [key] else None

    def _descend(self, key: bytes) -> tuple[_Page, bytes | None]:
        """Return the leaf page for a key, and the lower bound of the next leaf's keys."""
        number, least, following = self._meta.root, b"", None
        for _ in range(self._meta.depth - 1):
            branch = self._page(number, _BRANCH)
            at = bisect_right(branch.keys, key) - 1
            number, least = branch.children[at], branch.keys[at] or least
            following = branch.keys[at + 1] if at + 1 < len(branch.keys) else following
        leaf = self._page(number, _LEAF)
        if leaf.keys[0] < least or (following is not None and leaf.keys[-1] >= following):
            raise _damaged(number)
        return leaf, following


def _read_meta(read: Read, size: int) -> _Meta:
    def meta_at(page: int) -> _Meta:
        for version, header in _HEADER_BYTES.items():
            meta = _Meta(*_META.unpack(read(page + header, _META.size).ljust(_META.size, b"\0")))
            if (meta.magic, meta.version) == (_MAGIC, version) and meta.page_bytes >= 256:
                return meta
        raise Malformed("it does not read as the LMDB file of a 64-bit, little-endian machine")

    if not size:
        raise Malformed("the file is empty")
    first = meta_at(0)
    older, meta = sorted((first, meta_at(first.page_bytes)), key=lambda meta: meta.transaction)
    # A corrupt transaction number could make the previous state look current.
    in_turn = not older.depth or meta.transaction - older.transaction == 1
    if not in_turn or older[:3] != meta[:3] or meta.depth > 32 or meta.entries > size:
        raise Malformed("the first two pages of the file are damaged")
    if meta.flags:
        raise Malformed("its keys have an order of their own, or several values each")
    if size < (needed := (meta.last_page + 1) * meta.page_bytes):
        raise Malformed(f"the file is truncated: it has {size:,} bytes of {needed:,}")
    return meta


def _read_checked(read: Read, meta: _Meta, number: int, kind: int, size: int) -> bytes:
    """Read the start of a page, and check its page number and kind."""
    data = read(number * meta.page_bytes, size) if number <= meta.last_page else b""
    flags_at = _HEADER_BYTES[meta.version] - 6
    if len(data) < size or int.from_bytes(data[:8], "little") != number or data[flags_at] != kind:
        raise _damaged(number)
    return data


def _read_page(read: Read, meta: _Meta, number: int, kind: int) -> _Page:
    data = _read_checked(read, meta, number, kind, meta.page_bytes)
    header, page = _HEADER_BYTES[meta.version], _Page([], [], [], data, number)
    base = 0 if meta.version == 1 else header  # The origin of offsets within the page.
    try:
        table_end, nodes_start = (base + n for n in struct.unpack_from("<HH", data, header - 4))
        offsets = struct.unpack_from(f"<{(table_end - header) // 2}H", data, header)
        nodes = [(base + at, *_NODE.unpack_from(data, base + at)) for at in offsets]
    except struct.error:
        raise _damaged(number) from None
    extents = []
    for at, low, high, key_size in nodes:
        end = at + _NODE.size + key_size
        page.keys.append(data[at + _NODE.size : end])
        if kind == _BRANCH:
            page.children.append(high << 32 | low)
        else:
            end += end % 2 if base else 0
            page.values.append((high, end, low))
            end += (24 if base else 8) if high == _ON_OWN_PAGES else low
        extents.append((at, end))
    if kind == _BRANCH and nodes:
        page.keys[0] = b""  # LMDB never compares the first key of a branch.
    # Nodes lie end to end at even offsets, so a wrong offset or size leaves a gap or an overlap.
    extents.sort()
    ends = [nodes_start, *(end + end % 2 for _, end in extents)]
    packed = ends == [*(start for start, _ in extents), len(data)]
    if not nodes or not packed or not all(map(operator.lt, page.keys, page.keys[1:])):
        raise _damaged(number)
    return page


def _damaged(number: int) -> Malformed:
    return Malformed(f"the file is damaged at page {number:,}")
