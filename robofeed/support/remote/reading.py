"""Ranged reads of one version of an object."""

import io
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from robofeed.support.remote.connections import service_for, split_url
from robofeed.support.remote.service import Object

PAGE_BYTES = 8 << 10
"""Small reads are rounded to pages, since headers and indexes lie close together."""

_DIRECT_BYTES = 256 << 10
_MOST_PAGES_AHEAD = 128
_MOST_PAGES = 512


class Listed(str):
    """A URL that carries its listed size and ETag, which saves a HEAD request."""

    size: int
    tag: str

    @classmethod
    def of(cls, url: str, size: int, tag: str) -> "Listed":
        listed = cls(url)
        listed.size, listed.tag = size, tag
        return listed


class RemoteFile:
    """Reads byte ranges. Read-ahead grows while reads are sequential."""

    def __init__(self, path: str) -> None:
        self.bucket, key = split_url(path)
        known = isinstance(path, Listed) and Object(key, path.size, path.tag)
        self.object = known or service_for(self.bucket).describe(key)
        self._pages: OrderedDict[int, bytes] = OrderedDict()
        self._next_page = -1
        self._run = 0

    def fetch(self, start: int, end: int) -> bytes:
        """Request this range, clipped to the object's size, with no caching or read-ahead."""
        end = min(end, self.object.size)
        return service_for(self.bucket).read(self.object, start, end) if start < end else b""

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.object.size)
        if end <= offset or end - offset >= _DIRECT_BYTES:
            return self.fetch(offset, end)
        first, stop = offset // PAGE_BYTES, -(-end // PAGE_BYTES)
        pieces = []
        for number in range(first, stop):
            if (page := self._pages.get(number)) is None:
                pieces.append(self._load(number, stop))
                break
            pieces.append(page)
        return b"".join(pieces)[offset - first * PAGE_BYTES : end - first * PAGE_BYTES]

    def _load(self, first: int, stop: int) -> bytes:
        self._run = self._run + stop - first if first == self._next_page else 0
        self._next_page = stop = stop + min(self._run, _MOST_PAGES_AHEAD)
        self._run += min(self._run, _MOST_PAGES_AHEAD)
        content = self.fetch(first * PAGE_BYTES, stop * PAGE_BYTES)
        for start in range(0, len(content), PAGE_BYTES):
            self._pages[first + start // PAGE_BYTES] = content[start : start + PAGE_BYTES]
        with suppress(KeyError):  # Another thread emptied it.
            while len(self._pages) > _MOST_PAGES:
                self._pages.popitem(last=False)
        return content


class Stream(io.RawIOBase):
    """An object as a Python file, for the libraries that take one."""

    def __init__(self, file: RemoteFile, *, exact: bool = False) -> None:
        self._exact = exact
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._file.object.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        if self._exact:
            content = self._file.fetch(self._position, self._position + len(view))
        else:
            content = self._file.read(self._position, len(view))
        view[: len(content)] = content
        self._position += len(content)
        return len(content)
