"""A ROS 1 bag, of format 2.0 or the older 1.2. A record is a header of named fields, then data."""

import struct

import numpy as np

from robofeed.formats.bags.chunks import Block, ChunkedFile
from robofeed.formats.bags.storage import CUT_OFF, Channel, Payload
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array

MAGIC = b"#ROS"

_VERSIONS = (b"#ROSBAG V2.0\n", b"#ROSRECORD V1.2\n")
_OLD_DEFINITION, _MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = range(1, 8)
_LENGTH = struct.Struct("<I").unpack_from
_TIME = struct.Struct("<II").unpack
_IS_MESSAGE = b"\4\0\0\0op=\2"
_USUAL_HEADER = 38
"""The length of the header of a message's record: `op`, `conn` and `time`."""


class Ros1File(ChunkedFile):
    layout = "ros1"

    def _walk_file(self) -> str | None:
        line = self._read(0, 32).partition(b"\n")[0] + b"\n"
        if line not in _VERSIONS:
            if any(version.startswith(line[:-1]) for version in _VERSIONS):
                return CUT_OFF
            raise Malformed(f"its format, {line.decode(errors='replace').strip()!r}, is not read")
        self._old = line != _VERSIONS[0]
        self._header: dict[bytes, bytes] = {}
        self._old_topics: dict[bytes, int] = {}
        self._chunk_infos = 0
        reached = self._walk(0, len(line), self._size)
        if self._header.get(b"encryptor"):
            raise Malformed("it is encrypted; `rosbag decrypt` makes a copy that can be read")
        index = _number(self._header.get(b"index_pos", b""))
        if reached < index <= self._size:
            return f"it is damaged at byte {reached:,}"
        if self._old:  # It need not have an index.
            closed = not self._header or 0 < index < self._size
        else:
            chunks = _number(self._header.get(b"chunk_count", b""))
            closed = 0 < index <= self._size and self._chunk_infos == chunks
        return None if closed and reached == self._size else CUT_OFF

    def _walk(self, block: int, offset: int, end: int) -> int:
        while offset + 8 <= end:
            try:
                (length,) = _LENGTH(self._bytes(block, offset, 4))
                if (start := offset + length + 8) > end:
                    break
                header = self._bytes(block, offset + 4, length + 4)
                (size,) = _LENGTH(header, length)
                if not self._note(block, offset, _fields(header[:length]), start, size, end):
                    break
            except Malformed:
                raise
            except (struct.error, LookupError, ValueError):
                break  # The caller reports where the records end.
            offset = start + size
        return offset

    def _note(
        self, block: int, offset: int, fields: dict[bytes, bytes], start: int, size: int, end: int
    ) -> bool:
        """Take in one record, and tell whether another can follow it."""
        op = fields[b"op"][0]
        if op == _CHUNK and not block:
            compression = fields[b"compression"].decode().removeprefix("none")
            # The chunk that was being written has no size yet, and runs to the end of the file.
            stored = size if size or _number(self._header[b"index_pos"]) else end
            self._add_chunk(Block(start, stored, _number(fields[b"size"]), compression))
            return start + stored <= end
        if start + size > end:
            return False
        if op == _MESSAGE and self._old:
            time = _number(fields[b"sec"]) * 10**9 + _number(fields[b"nsec"])
            self._found.extend((self._old_topics[fields[b"topic"]], time, block, offset))
        elif op == _MESSAGE:
            seconds, nanoseconds = _TIME(fields[b"time"])
            channel = _number(fields[b"conn"])
            self._found.extend((channel, seconds * 10**9 + nanoseconds, block, offset))
        elif op == _OLD_DEFINITION:
            number = self._old_topics[fields[b"topic"]] = len(self.channels)
            self.channels[number] = _channel(fields[b"topic"], fields[b"type"], fields[b"def"])
        elif op == _CONNECTION:
            about = _fields(self._bytes(block, start, size))
            channel_of = fields[b"topic"], about[b"type"], about.get(b"message_definition", b"")
            self.channels[_number(fields[b"conn"])] = _channel(*channel_of)
        elif op == _INDEX and not self._old and len(self._blocks) > 1 and not size % 12:
            index = _number(fields[b"conn"]), self._bytes(block, start, size)
            self._indexes[len(self._blocks) - 1].append(index)
        elif op == _BAG_HEADER:
            self._header = fields
            return not fields.get(b"encryptor")
        self._chunk_infos += op == _CHUNK_INFO
        return op <= _CONNECTION

    def _entries(self, index: bytes) -> tuple[Array, Array]:
        entries = np.frombuffer(index, "<u4").reshape(-1, 3).astype(np.int64)
        return entries[:, 0] * 10**9 + entries[:, 1], entries[:, 2]

    def _frame(self, record: Payload) -> tuple[int, int, bool]:
        (length,) = _LENGTH(record)
        (size,) = _LENGTH(record, 4 + length)
        header = bytes(record[4 : 4 + length])
        usual = length == _USUAL_HEADER and _IS_MESSAGE in header
        return length + 8, length + 8 + size, usual or _fields(header)[b"op"][0] == _MESSAGE


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields, offset = {}, 0
    while offset < len(header):
        end = offset + 4 + _LENGTH(header, offset)[0]
        name, value = header[offset + 4 : end].split(b"=", 1)
        fields[name], offset = value, end
    return fields


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")


def _channel(topic: bytes, type: bytes, definition: bytes) -> Channel:
    return Channel(topic.decode(), type.decode(), "ros1", "ros1msg", definition)
