"""A shard: an LMDB file whose values are large blocks, each a run of checksummed items.

Items are packed into blocks because LMDB rounds every large value up to whole pages. The index
says where each block lies in the file, so a reader needs none of LMDB's own pages: those have no
checksums, and a flipped byte in one would crash the process that mapped it.
"""

import hashlib
import mmap
import secrets
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import xxhash

from robofeed.support.files import sync
from robofeed.support.handles import ByteFile

BLOCK_BYTES = 4 << 20
CHECKSUM_BYTES = 8
_MARKER_BYTES = 16

Place = tuple[int, int]
"""An item's start and end, as offsets into the concatenation of the shard's items."""


class Blocks(NamedTuple):
    """For each block, where its first item starts, and that item's offset in the file."""

    starts: Sequence[int]
    offsets: Sequence[int]

    @classmethod
    def of(cls, pairs: Sequence[Sequence[int]]) -> "Blocks":
        """Store them as compact arrays: a terabyte has a quarter of a million blocks."""
        return cls(array("q", (pair[0] for pair in pairs)), array("q", (pair[1] for pair in pairs)))


class SealedShard(NamedTuple):
    """A finished shard, synced to disk."""

    size: int
    checksum: str
    blocks: Blocks


def _checksum(start: int, content: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(content, seed=start)


class ShardWriter:
    """Writes a new shard, buffering a few blocks and growing LMDB's map as needed.

    Reading the source, writing a block and waiting for the disk overlap, on three threads.
    """

    def __init__(self, file: Path) -> None:
        import lmdb

        self._file = file
        self._environment = lmdb.open(str(file), subdir=False, lock=False, sync=False, mode=0o666)
        self._written: list[tuple[int, bytes, int]] = []  # Each block's start, marker and size.
        self._threads = ThreadPoolExecutor(2)
        self._writing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self._held: list[bytes] = []
        self._pending: list[bytes] = []
        self._held_start = self._pending_start = self._end = 0

    def put(self, content: bytes) -> Place:
        start = self._end
        self._pending += _checksum(start, content), content
        self._end += CHECKSUM_BYTES + len(content)
        if self._end - self._pending_start >= BLOCK_BYTES:
            if self._held:
                self._wait()
                self._writing = self._threads.submit(self._write, self._held_start, self._held)
                if self._syncing is None or self._syncing.done():
                    self._sync()
            self._held, self._held_start = self._pending, self._pending_start
            self._pending, self._pending_start = [], self._end
        return start, self._end

    def seal(self) -> SealedShard:
        self._wait()
        # Append the tail to the previous block: LMDB might put a small value in a freed page.
        self._write(self._held_start, self._held + self._pending)
        synced = self._sync()
        # LMDB rewrites the first pages last, so the file cannot be hashed while it is written.
        # It is still in the page cache, and hashing overlaps with the sync.
        with self._file.open("rb") as opened:
            checksum = hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()
            with mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                sealed = SealedShard(len(mapped), checksum, self._locate(mapped))
        synced.result()
        return sealed

    def close(self) -> None:
        self._threads.shutdown()
        self._environment.close()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _sync(self) -> Future[None]:
        if self._syncing:
            self._syncing.result()
        self._syncing = self._threads.submit(sync, self._file)
        return self._syncing

    def _write(self, start: int, pieces: list[bytes]) -> None:
        marker = secrets.token_bytes(_MARKER_BYTES)
        block = b"".join([marker, *pieces])
        needed = 2 * (start + len(block)) + (16 << 20)
        if self._environment.info()["map_size"] < needed:
            self._environment.set_mapsize(2 * needed)
        with self._environment.begin(write=True) as transaction:
            transaction.put(b"%08d" % len(self._written), block, append=True)
        self._written.append((start, marker, len(block)))

    def _locate(self, mapped: mmap.mmap) -> Blocks:
        blocks, offset = [], 0
        for start, marker, size in self._written:
            offset = mapped.find(marker, offset)
            if offset < 0:
                raise OSError(f"a block that was written to {self._file} is not in it")
            blocks.append((start, offset + _MARKER_BYTES))
            offset += size
            mapped.madvise(mmap.MADV_DONTNEED)
        return Blocks.of(blocks)


def read_item(file: ByteFile, blocks: Blocks, start: int, end: int) -> bytes | None:
    """Return an item, or None if it does not match its checksum."""
    at = bisect_right(blocks.starts, start) - 1
    stored = file.read(blocks.offsets[at] + start - blocks.starts[at], end - start)
    checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    return content if _checksum(start, content) == checksum else None
