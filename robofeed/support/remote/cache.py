"""A size-limited disk cache of object blocks, shared by all of a user's processes."""

import os
from contextlib import suppress
from pathlib import Path

from robofeed.errors import UsageError
from robofeed.support.files import digest, locked, staged, user_cache
from robofeed.support.remote.reading import RemoteFile

BLOCK_BYTES = 1 << 20
SIZE_VARIABLE = "ROBOFEED_CACHE_GB"

_DEFAULT_GB = 20
_LEDGER = "used"


class CachedFile:
    """Reads an object through the cache. Blocks are keyed by the object's URL and ETag."""

    def __init__(self, path: str) -> None:
        self._file = file = RemoteFile(path)
        self._folder = user_cache("objects-v1")
        self._name = digest([f"{file.bucket}/{file.object.key}", file.object.size, file.object.tag])
        self._limit = _limit()

    def read(self, offset: int, size: int) -> bytes:
        end, pieces = min(offset + size, self._file.object.size), []
        while offset < end:
            number, start = divmod(offset, BLOCK_BYTES)
            pieces.append(self._from_block(number, start, min(end - offset, BLOCK_BYTES - start)))
            offset += len(pieces[-1])
        return b"".join(pieces)

    def _from_block(self, number: int, start: int, size: int) -> bytes:
        block = f"{self._folder}/{self._name}-{number}"
        with suppress(FileNotFoundError), open(block, "rb", buffering=0) as opened:
            os.utime(opened.fileno())
            if len(content := os.pread(opened.fileno(), size, start)) == size:
                return content
        content = self._file.fetch(number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES)
        if len(content) <= self._limit:
            with suppress(FileNotFoundError):  # A tiny cache evicted the temporary file.
                self._keep(Path(block), content)
        return content[start : start + size]

    def _keep(self, file: Path, content: bytes) -> None:
        size = len(content)
        with staged(file) as draft:
            with locked(self._folder / _LEDGER) as ledger:
                noted = os.pread(ledger, 20, 0)
                used = int(noted) if noted.isdigit() else None
                if used is None or used + size > self._limit:
                    used = self._evict(down_to=0.9 * self._limit - size)
                os.pwrite(ledger, b"%020d" % (used + size), 0)
                opened = draft.open("wb")
                opened.truncate(size)  # So that another process counts it in full.
            with opened:
                opened.write(content)

    def _evict(self, down_to: float) -> int:
        """Delete the least recently used blocks, and return the bytes that remain."""
        files = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):  # A temporary file that was just renamed.
                if entry.name != _LEDGER:
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if used <= down_to:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
                used -= size
        return used


def _limit() -> int:
    given = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_GB)
    if not given.replace(".", "", 1).isdecimal():
        raise UsageError(f"{SIZE_VARIABLE} is '{given}'.", fix="Set it to a number of gigabytes.")
    return int(float(given) * 1e9)
