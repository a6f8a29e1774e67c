"""Write a shard: an LMDB file with a key for each frame, array and episode description.

A shard also lists where each value lies in the file, with its checksum, so that robofeed reads
none of LMDB's own pages: those have no checksums, and a flipped byte in one would crash the process
that mapped it. LMDB moves small values until the last write, so these lists are first written as
zeros, and filled in once the database is closed.
"""

import hashlib
import mmap
import os
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from robofeed.formats.step_lmdb.tree import Tree
from robofeed.formats.store.items import CHECKSUM_BYTES, LOCATION, Place
from robofeed.support.files import sync

TRANSACTION_BYTES = 4 << 20
_PACKET_RUN_BYTES = 256 << 10
"""Packets share a value, as LMDB would round each up to whole pages."""
_KEY_BYTES = 128
_LONGEST_NAME = 400  # LMDB's keys have at most 511 bytes.

Put = Callable[[bytes, bytes], None]


def stored_size(size: int) -> int:
    """Estimate what a value of this size takes in a shard, with its key and its offset."""
    pages = -(-(size + 16) // mmap.PAGESIZE) * mmap.PAGESIZE
    return _KEY_BYTES + (pages if size > mmap.PAGESIZE // 2 else 2 * size)


class SealedShard(NamedTuple):
    """A finished shard, synced to disk."""

    size: int
    checksum: str
    places: list[Place]
    """Where each episode's `offsets` lie."""


class CameraWriter:
    """Writes one camera's frames, each under its own key, or its packets in runs."""

    def __init__(self, put: Put, prefix: bytes, offsets_key: bytes, *, packets: bool) -> None:
        self.offsets_key = offsets_key
        self._put, self._prefix = put, prefix
        self._run_bytes = _PACKET_RUN_BYTES if packets else 0
        self._run: list[bytes] = []
        self._count = self._size = 0
        self._rows = array("Q")  # The number in its key, its start in the value, size and checksum.

    def add(self, content: bytes) -> None:
        first = self._count - len(self._run)
        self._rows.extend((first, self._size, len(content), xxhash.xxh3_64_intdigest(content)))
        self._run.append(content)
        self._count += 1
        self._size += len(content)
        if self._size >= self._run_bytes:
            self._end_run()

    def finish(self) -> None:
        if self._run:
            self._end_run()
        self._put(self.offsets_key, bytes(self._count * LOCATION.itemsize))

    def offsets(self, tree: Tree) -> bytes:
        rows = np.array(self._rows, "<u8").reshape(-1, 4)
        starts = (tree.locate(b"%s/%08d" % (self._prefix, first)) for first in self._rows[::4])
        rows[:, 1] += np.fromiter(starts, "<u8", len(rows))
        return rows[:, 1:].tobytes()

    def _end_run(self) -> None:
        self._put(b"%s/%08d" % (self._prefix, self._count - len(self._run)), b"".join(self._run))
        self._run, self._size = [], 0


class EpisodeWriter:
    """Writes the values under one episode's prefix, and gives each its row in `offsets`."""

    def __init__(self, put: Put, prefix: str) -> None:
        self.prefix = prefix
        self._put = put
        self._items: list[tuple[bytes, int, int] | CameraWriter] = []

    def put(self, kind: str, name: str, content: bytes) -> int:
        return self._add(self._key(kind, name), content)

    def camera(self, name: str, *, packets: bool) -> tuple[int, CameraWriter]:
        keys = self._key("packets" if packets else "frames", name), self._key("offsets", name)
        self._items.append(writer := CameraWriter(self._put, *keys, packets=packets))
        return len(self._items) - 1, writer

    def finish(self, description: bytes) -> None:
        """The description is the last row."""
        self._add(self._key("description"), description)
        self._put(
            self._key("offsets"), bytes(len(self._items) * LOCATION.itemsize + CHECKSUM_BYTES)
        )

    def fill_offsets(self, tree: Tree, descriptor: int) -> Place:
        rows = []
        for item in self._items:
            if isinstance(item, CameraWriter):
                start, content = tree.locate(item.offsets_key), item.offsets(tree)
                os.pwrite(descriptor, content, start)
                rows.append((start, len(content), xxhash.xxh3_64_intdigest(content)))
            else:
                rows.append((tree.locate(item[0]), *item[1:]))
        start, content = tree.locate(self._key("offsets")), np.array(rows, "<u8").tobytes()
        os.pwrite(descriptor, xxhash.xxh3_64_digest(content, seed=start) + content, start)
        return start, start + CHECKSUM_BYTES + len(content)

    def _add(self, key: bytes, content: bytes) -> int:
        self._put(key, content)
        self._items.append((key, len(content), xxhash.xxh3_64_intdigest(content)))
        return len(self._items) - 1

    def _key(self, kind: str, *names: str) -> bytes:
        encoded = (name.encode(errors="surrogatepass") for name in (self.prefix, kind, *names))
        return b"/".join(
            name if len(name) <= _LONGEST_NAME else xxhash.xxh3_128_hexdigest(name).encode()
            for name in encoded
        )


class ShardWriter:
    """Writes a new shard, buffering two transactions and growing LMDB's map as needed.

    Reading the source, writing a transaction and waiting for the disk overlap, on three threads.
    """

    def __init__(self, file: Path) -> None:
        import lmdb

        self._file = file
        self._environment = lmdb.open(str(file), subdir=False, lock=False, sync=False, mode=0o666)
        self._episodes: dict[str, EpisodeWriter] = {}
        self._threads = ThreadPoolExecutor(2)
        self._writing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0

    def episode(self) -> EpisodeWriter:
        prefix = f"{len(self._episodes):06d}"
        self._episodes[prefix] = EpisodeWriter(self._put, prefix)
        return self._episodes[prefix]

    def seal(self, kept: Sequence[str]) -> SealedShard:
        """Keep the episodes with these prefixes. The others failed part of the way."""
        self._wait()
        self._write(self._pending)
        for prefix in self._episodes.keys() - set(kept):
            self._delete(f"{prefix}/".encode())
        size = self._used_bytes()
        self._environment.close()
        with self._file.open("r+b", buffering=0) as opened:
            opened.truncate(size)  # LMDB does not write pages that were free from the start.
            tree = Tree(partial(_read, opened.fileno()), size)
            places = [self._episodes[p].fill_offsets(tree, opened.fileno()) for p in kept]
            # The file is still in the page cache, and hashing it overlaps with the sync.
            synced = self._sync()
            checksum = hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()
        synced.result()
        return SealedShard(size, checksum, places)

    def close(self) -> None:
        self._threads.shutdown()
        self._environment.close()
        self._episodes.clear()  # They refer back to this writer.

    def _put(self, key: bytes, content: bytes) -> None:
        self._pending.append((key, content))
        self._pending_bytes += len(key) + len(content)
        if self._pending_bytes >= TRANSACTION_BYTES:
            self._wait()
            self._writing = self._threads.submit(self._write, self._pending)
            self._pending, self._pending_bytes = [], 0
            if self._syncing is None or self._syncing.done():
                self._sync()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _sync(self) -> Future[None]:
        if self._syncing:
            self._syncing.result()
        self._syncing = self._threads.submit(sync, self._file)
        return self._syncing

    def _used_bytes(self) -> int:
        environment = self._environment
        return int((environment.info()["last_pgno"] + 1) * environment.stat()["psize"])

    def _write(self, pairs: Sequence[tuple[bytes, bytes]]) -> None:
        added = sum(len(key) + len(content) + 16 for key, content in pairs)
        # This maps the file anew each time, so the pages that LMDB has read leave the process.
        self._environment.set_mapsize(2 * (self._used_bytes() + 4 * added + (16 << 20)))
        with self._environment.begin(write=True) as transaction:
            transaction.cursor().putmulti(pairs)

    def _delete(self, prefix: bytes) -> None:
        self._environment.set_mapsize(2 * self._used_bytes() + (16 << 20))
        with self._environment.begin(write=True) as transaction:
            cursor = transaction.cursor()
            while cursor.set_range(prefix) and cursor.key().startswith(prefix):
                cursor.delete()


def _read(descriptor: int, offset: int, size: int) -> bytes:
    return os.pread(descriptor, size, offset)
