"""The TFRecord container: a length, a payload, and a checksum of each."""

import struct
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import google_crc32c

from robofeed.formats.faults import Malformed
from robofeed.support.handles import ByteFile

MAX_RECORD_BYTES = 2**31 - 1
"""Protobuf's own limit on a message."""

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_BLOCK = 1 << 20


class Span(NamedTuple):
    """A range of bytes in a file."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def _masked(crc: int) -> int:
    """Turn a CRC-32C into the checksum that a TFRecord holds."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def write_record(file: BinaryIO, size: int, pieces: Iterable[bytes]) -> None:
    """Write one record, whose payload is `pieces` and has `size` bytes in all."""
    file.write(_HEADER.pack(size, _masked(google_crc32c.value(size.to_bytes(8, "little")))))
    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
        file.write(piece)
    file.write(_CHECKSUM.pack(_masked(crc)))


def find_records(file: ByteFile, size: int) -> tuple[list[Span], str | None]:
    """Return the payloads' spans, from headers alone, and any damage that stopped the scan."""
    payloads: list[Span] = []
    offset = 0
    while offset < size:
        header = file.read(offset, _HEADER.size)
        if len(header) < _HEADER.size:
            break
        length, checksum = _HEADER.unpack(header)
        if _masked(google_crc32c.value(header[:8])) != checksum or length > MAX_RECORD_BYTES:
            return payloads, f"the record header at byte {offset:,} is corrupt"
        start = offset + _HEADER.size
        if start + length + _CHECKSUM.size > size:
            break
        payloads.append(Span(start, start + length))
        offset = start + length + _CHECKSUM.size
    truncated = f"the file is truncated: it ends after {size:,} bytes"
    return payloads, truncated if offset < size else None


def verify_record(file: ByteFile, payload: Span) -> None:
    """Check a payload against its checksum, a block at a time."""
    crc = 0
    for offset in range(payload.start, payload.end, _BLOCK):
        crc = google_crc32c.extend(crc, file.read(offset, min(_BLOCK, payload.end - offset)))
    if _CHECKSUM.pack(_masked(crc)) != file.read(payload.end, _CHECKSUM.size):
        raise Malformed("the record does not match its checksum", "checksum")
