"""What ROS 1 bags and MCAP share: a run of records, some of which are chunks of more records."""

import bz2
import struct
import zlib
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
import zstandard

from robofeed.formats.bags.storage import LOCATION, Channel, Payload, Read
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array

LARGEST_CHUNK = 1 << 31
HEAD_BYTES = 1024
"""Enough for the header of a message's record, and the start of the message."""

_CACHED_CHUNKS = 4
_DECOMPRESSORS: dict[str, Any] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(read_across_frames=True),
}


class Block(NamedTuple):
    """A chunk's records, or else the whole file, which is block 0."""

    start: int
    stored: int
    """Its bytes in the file."""
    length: int | None
    """Its bytes once decompressed; None if it was cut off."""
    compression: str = ""
    crc: int = 0


class ChunkedFile(ABC):
    """Walks the top-level records when made, and opens only the chunks that have no index."""

    layout: str

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size = read, size
        self.channels: dict[int, Channel] = {}
        self._blocks = [Block(0, size, size)]
        self._indexes: dict[int, list[tuple[int, bytes]]] = defaultdict(list)
        """For each block, the channel and the entries of each of its index records."""
        self._found = array("q")
        """The channel, time, block and offset of each message that a walk has met."""
        self.damage = self._walk_file()

    @abstractmethod
    def _walk_file(self) -> str | None:
        """Walk block 0, and say why it does not end as it should."""

    @abstractmethod
    def _walk(self, block: int, offset: int, end: int) -> int:
        """Note the whole records from an offset on, and give the offset after the last."""

    @abstractmethod
    def _entries(self, index: bytes) -> tuple[Array, Array]:
        """Give the times and the offsets in index records."""

    @abstractmethod
    def _frame(self, record: Payload) -> tuple[int, int, bool]:
        """Give where a record's data starts and ends, and whether it is a message."""

    @property
    def chunks_are_compressed(self) -> bool:
        return any(block.compression for block in self._blocks)

    def locate(self) -> tuple[Array, Array]:
        indexed = {channel for records in self._indexes.values() for channel, _ in records}
        if self.damage or not indexed <= self.channels.keys():
            self._indexes.clear()  # Only the chunks themselves then say what the channels are.
        ends = [self._size, *map(self._locate_in, range(1, len(self._blocks)))]
        found = np.frombuffer(self._found, np.int64).reshape(-1, 4)
        self._found = array("q")
        order = np.lexsort((found[:, 3], np.take([b.start for b in self._blocks], found[:, 2])))
        rows = np.zeros(len(found), LOCATION)
        for column, name in enumerate(("time", "block", "offset"), 1):
            rows[name] = found[order, column]
        # An index has no sizes, but a message ends before the next one in its block starts.
        until = np.take(ends, rows["block"])
        same = np.flatnonzero(rows["block"][1:] == rows["block"][:-1])
        until[same] = rows["offset"][same + 1]
        rows["size"] = (until - rows["offset"]).clip(0, 2**32 - 1)
        return found[order, 0], rows

    def _locate_in(self, block: int) -> int:
        """Note a chunk's messages, and give its length."""
        start, stored, length, compression, _ = self._blocks[block]
        if (records := self._indexes.pop(block, None)) and length is not None:
            for channel, index in records:
                times, offsets = self._entries(index)
                found = np.empty((len(times), 4), np.int64)
                found[:, 0], found[:, 1], found[:, 2], found[:, 3] = channel, times, block, offsets
                self._found.frombytes(found.tobytes())
            return length
        end = len(_decompressed(self, block)) if compression else stored
        if self._walk(block, 0, end) != end and length is not None:
            raise Malformed(f"the chunk at byte {start:,} is damaged")
        return end

    def read(self, rows: Array, head: bool = False) -> Iterator[Payload]:
        for _, _, block, offset, size in rows.tolist():
            yield self._message(block, offset, size, head)

    def _message(self, block: int, offset: int, size: int, head: bool) -> Payload:
        while True:
            record = self._bytes(block, offset, min(size, HEAD_BYTES) if head else size)
            try:
                start, end, is_message = self._frame(record)
            except (struct.error, LookupError, ValueError):
                break
            if end > size:
                break
            if is_message:
                return record[start:end] if end < HEAD_BYTES else memoryview(record)[start:end]
            offset, size = offset + end, size - end
        raise Malformed(f"the chunk at byte {self._blocks[block].start or offset:,} is damaged")

    def verify(self) -> None:
        for number, block in enumerate(self._blocks):
            length = block.length
            if block.crc and length and zlib.crc32(self._bytes(number, 0, length)) != block.crc:
                cause = f"the chunk at byte {block.start:,} does not match its checksum"
                raise Malformed(cause, "checksum")

    def _bytes(self, block: int, offset: int, size: int) -> bytes:
        own = self._blocks[block]
        if own.compression:
            return _decompressed(self, block)[offset : offset + size]
        return self._read(own.start + offset, size)

    def _add_chunk(self, block: Block) -> None:
        if block.compression and block.compression not in _DECOMPRESSORS:
            raise Malformed(f"its chunks have the unknown compression '{block.compression}'")
        if block.start + block.stored > self._size:
            block = block._replace(stored=self._size - block.start, length=None)
        if max(block.stored, block.length or 0) > LARGEST_CHUNK and block.compression:
            raise Malformed(f"the chunk at byte {block.start:,} is over 2 GiB")
        self._blocks.append(block)


@lru_cache(maxsize=_CACHED_CHUNKS)
def _decompressed(file: ChunkedFile, number: int) -> bytes:
    """Decompress a chunk; of one that was cut off, as much as there is."""
    start, stored, length, compression, _ = file._blocks[number]
    packed = file._read(start, stored)
    try:
        if compression == "zstd" and length:
            data: bytes = zstandard.decompress(packed, length)
        else:
            data = _DECOMPRESSORS[compression]().decompress(packed)
    except (zstandard.ZstdError, RuntimeError, OSError, MemoryError) as error:
        if length is None or (file.damage and number == len(file._blocks) - 1):
            return b""  # A loss of power may leave zeros in place of the last bytes.
        raise Malformed(f"the chunk at byte {start:,} does not decompress ({error})") from None
    if length not in (None, len(data)):
        raise Malformed(f"the chunk at byte {start:,} does not have the length that it states")
    return data
