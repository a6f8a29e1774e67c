"""A bag's files as one index of topics, which its episodes share."""

import os
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import zstandard

from robofeed.errors import DataError, marked
from robofeed.formats.bags import MCAP_MAGIC, mcap_file, ros1, sqlite
from robofeed.formats.bags.storage import (
    CUT_OFF,
    ZSTD_MAGIC,
    Channel,
    Payload,
    Read,
    Storage,
    local_copy,
)
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import File, reading

_RECOVER_FIX = (
    "To read the whole messages that it holds, put `recover: true` in the recipe. Or `exclude` it."
)
_NO_METADATA = "its folder has no whole metadata.yaml, so the recording was cut off by a crash"
_ROWS_AT_ONCE = 4096
_MAGICS = (ros1.MAGIC, MCAP_MAGIC, sqlite.MAGIC)


class Topic(NamedTuple):
    channels: tuple[Channel, ...]
    """The distinct ones; usually one."""
    rows: Array
    """The `LOCATION` of each message, by log time."""

    @property
    def type(self) -> str:
        return self.channels[0].type


class Bag:
    """Knows where every message is, and holds none. Topics with no message are left out."""

    def __init__(self, files: tuple[File, ...], recover: bool, unfinished: bool) -> None:
        self.files = files
        self.damage: dict[str, str] = {}
        """What is wrong with each file whose messages were recovered, by its name."""
        self._storages: list[Storage] = []
        channels: dict[str, dict[Channel, None]] = defaultdict(dict)
        located: dict[str, list[Array]] = defaultdict(list)
        for number, file in enumerate(files):
            with _explaining(file):
                self._storages.append(storage := _open(file))
                damage = storage.damage or (unfinished and file is files[-1] and _NO_METADATA)
                if damage and not recover:
                    raise DataError(f"{file.path}: {damage}.", fix=_RECOVER_FIX)
                if damage:
                    self.damage[file.name] = damage
                ids, rows = storage.locate()
                rows["file"] = number
                by_topic = defaultdict(list)
                for id in np.unique(ids).tolist():
                    if id not in storage.channels:
                        raise Malformed(f"it has messages of a channel {id}, which it lacks")
                    channel = storage.channels[id]
                    channels[channel.topic][channel] = None
                    by_topic[channel.topic].append(id)
                for topic, own in by_topic.items():
                    located[topic].append(rows[np.isin(ids, own)])
        self.topics: dict[str, Topic] = {}
        for name in sorted(located):
            rows = np.concatenate(located.pop(name))
            rows = rows[np.argsort(rows["time"], kind="stable")]
            self.topics[name] = Topic(tuple(channels[name]), rows)
        self.layout = self._storages[0].layout
        self.chunks_are_compressed = any(each.chunks_are_compressed for each in self._storages)

    def read(self, rows: Array, *, head: bool = False) -> Iterator[Payload]:
        """Read messages. With `head`, each may be only its first few hundred bytes."""
        file = 0
        try:
            for run in self._runs(rows):
                storage = self._storages[file := run["file"][0]]
                for at, data in enumerate(storage.read(run, head)):
                    if data[:4] == ZSTD_MAGIC:  # ROS 2 can compress each message by itself.
                        yield _unpacked(next(storage.read(run[at : at + 1])) if head else data)
                    else:
                        yield data
        except (Malformed, OSError):
            with _explaining(self.files[file]):
                raise

    def _runs(self, rows: Array) -> Iterator[Array]:
        """Cut rows into short runs that each lie in one file."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            run = rows[start : start + _ROWS_AT_ONCE]
            if len(self.files) == 1 or len(run) == 1:
                yield run
            else:
                yield from np.split(run, np.flatnonzero(np.diff(run["file"])) + 1)

    def verify(self) -> None:
        for file, storage in zip(self.files, self._storages, strict=True):
            with _explaining(file):
                storage.verify()


_in_use: weakref.WeakValueDictionary[object, Bag] = weakref.WeakValueDictionary()


@lru_cache(maxsize=2)
def open_bag(files: tuple[File, ...], recover: bool, unfinished: bool) -> Bag:
    """Index a bag, once for all its episodes that a process reads together or in a row."""
    if (bag := _in_use.get(key := (files, recover, unfinished))) is None:
        bag = _in_use[key] = Bag(*key)
    return bag


@contextmanager
def _explaining(file: File) -> Iterator[None]:
    with reading(file):
        try:
            yield
        except Malformed as error:
            raise marked(DataError(f"{file.path}: {error}.", fix=EXCLUDE_FIX), error.kind) from None


def _open(file: File) -> Storage:
    handle = Handle.shared(file, ByteFile)

    def read(offset: int, size: int) -> bytes:
        return handle.get().read(offset, size)

    if read(0, len(ZSTD_MAGIC)) != ZSTD_MAGIC:
        return _by_magic(read, file.size, file, None)
    with local_copy(read) as copy:  # It loses its name at once, so that no crash leaves it behind.
        return _by_magic(ByteFile(copy.name).read, os.path.getsize(copy.name), file, copy.name)


def _by_magic(read: Read, size: int, file: File, copy: str | None) -> Storage:
    start = read(0, len(sqlite.MAGIC))
    if start.startswith(ros1.MAGIC):
        return ros1.Ros1File(read, size)
    if start.startswith(sqlite.MAGIC):
        return sqlite.SqliteFile(read, size, file, copy)
    if start.startswith(MCAP_MAGIC):
        return mcap_file.McapFile(read, size)
    if any(magic.startswith(start) for magic in _MAGICS):
        storage = mcap_file.McapFile(read, size)  # It ends before it says what it is.
        storage.damage = CUT_OFF if size else f"it is empty: {CUT_OFF}"
        return storage
    raise Malformed("it is not a ROS bag or an MCAP file")


def _unpacked(data: Payload) -> bytes:
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    try:
        whole = decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Malformed(f"a message does not decompress ({error})") from None
    if not decompressor.eof:
        raise Malformed("a compressed message is cut short")
    return whole
