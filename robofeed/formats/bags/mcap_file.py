"""An MCAP file. A record is a code, a length and a body, which the `mcap` package parses."""

import struct
from io import BytesIO

import numpy as np
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from robofeed.formats.bags import MCAP_MAGIC as MAGIC
from robofeed.formats.bags.chunks import Block, ChunkedFile
from robofeed.formats.bags.storage import CUT_OFF, Channel, Payload
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array

_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<BQHIqq")
"""A message's record up to its data: also its channel, sequence, log time and publish time."""
_CHUNK = struct.Struct("<16xQII")
"""A chunk's length once decompressed, its CRC, and the length of its compression's name."""
_CHUNK_HEAD = 128
_IS_MESSAGE = int(Opcode.MESSAGE)


class McapFile(ChunkedFile):
    layout = "mcap"

    def _walk_file(self) -> str | None:
        self._schemas: dict[int, records.Schema] = {}
        self._footer = 0
        end = self._size - len(MAGIC)
        closed = end > 0 and self._read(end, len(MAGIC)) == MAGIC
        reached = self._walk(0, len(MAGIC), self._size)
        if not closed:
            return CUT_OFF
        return None if reached == self._footer == end else f"it is damaged at byte {reached:,}"

    def _walk(self, block: int, offset: int, end: int) -> int:
        while offset + _RECORD.size <= end:
            head = self._bytes(block, offset, _CHUNK_HEAD)
            try:
                op, size = _RECORD.unpack_from(head)
                start = offset + _RECORD.size
                if op == Opcode.CHUNK and not block:
                    self._note_chunk(start, head[_RECORD.size :])
                if not op or start + size > end:
                    break
                if op == _IS_MESSAGE:
                    _, _, channel, _, time, _ = _MESSAGE.unpack_from(head)
                    self._found.extend((channel, time, block, offset))
                else:
                    self._note(op, block, start, size)
            except Malformed:
                raise
            except (struct.error, McapError, ValueError):
                break  # The caller reports where the records end.
            offset = start + size
        return offset

    def _note_chunk(self, start: int, head: bytes) -> None:
        length, crc, name = _CHUNK.unpack_from(head)
        compression = head[_CHUNK.size : _CHUNK.size + name].decode()
        (stored,) = struct.unpack_from("<Q", head, _CHUNK.size + name)
        self._add_chunk(Block(start + _CHUNK.size + name + 8, stored, length, compression, crc))

    def _note(self, op: int, block: int, start: int, size: int) -> None:
        if op == Opcode.MESSAGE_INDEX and len(self._blocks) > 1:
            body = self._bytes(block, start, size)
            channel, length = struct.unpack_from("<HI", body)
            if length % 16 or length + 6 > size:
                raise ValueError("its entries are not whole")
            if length:
                self._indexes[len(self._blocks) - 1].append((channel, body[6 : 6 + length]))
        elif op == Opcode.FOOTER:
            self._footer = start + size
        elif op in (Opcode.HEADER, Opcode.SCHEMA, Opcode.CHANNEL):
            stream = ReadDataStream(BytesIO(self._bytes(block, start, size)))
            if op == Opcode.HEADER:
                self.layout = "ros2" if records.Header.read(stream).profile == "ros2" else "mcap"
            elif op == Opcode.SCHEMA:
                schema = records.Schema.read(stream)
                self._schemas[schema.id] = schema
            else:
                self._note_channel(records.Channel.read(stream))

    def _note_channel(self, channel: records.Channel) -> None:
        topic, encoding = channel.topic, channel.message_encoding
        if schema := self._schemas.get(channel.schema_id):
            definition = schema.encoding, schema.data
            self.channels[channel.id] = Channel(topic, schema.name, encoding, *definition)
        elif not channel.schema_id:  # Any other is in a chunk, which is then opened.
            self.channels[channel.id] = Channel(topic, encoding, encoding, "", b"")

    def _entries(self, index: bytes) -> tuple[Array, Array]:
        entries = np.frombuffer(index, "<i8").reshape(-1, 2)
        return entries[:, 0], entries[:, 1]

    def _frame(self, record: Payload) -> tuple[int, int, bool]:
        op, size = _RECORD.unpack_from(record)
        if op != _IS_MESSAGE:
            raise ValueError("the index does not point to a message")
        return _MESSAGE.size, _RECORD.size + size, True
