"""Index the packets of a Matroska file.

FFmpeg's demuxer silently skips damage and accepts a truncated file, which here would
drop steps. It also reads every packet to find the next, where this reads only their headers.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from robofeed.formats.faults import Malformed
from robofeed.formats.video import Packet
from robofeed.support.handles import ByteFile

_EBML, _SEGMENT, _CRC, _VOID = 0x1A45DFA3, 0x18538067, 0xBF, 0xEC
_INFO, _TRACKS, _TAGS, _CLUSTER = 0x1549A966, 0x1654AE6B, 0x1254C367, 0x1F43B675
_SEEK_HEAD, _CUES, _CHAPTERS, _ATTACHMENTS = 0x114D9B74, 0x1C53BB6B, 0x1043A770, 0x1941A469
_TICK = 0x2AD7B1
_TRACK, _NUMBER, _UID, _CODEC, _PRIVATE, _ENCODINGS = 0xAE, 0xD7, 0x73C5, 0x86, 0x63A2, 0x6D80
_VIDEO, _WIDTH, _HEIGHT = 0xE0, 0xB0, 0xBA
_TAG, _TARGETS, _TARGET_UID = 0x7373, 0x63C0, 0x63C5
_SIMPLE_TAG, _TAG_NAME, _TAG_TEXT = 0x67C8, 0x45A3, 0x4487
_TIME, _SIMPLE_BLOCK, _BLOCK_GROUP, _BLOCK, _REFERENCE = 0xE7, 0xA3, 0xA0, 0xA1, 0xFB
_POSITION, _PREVIOUS_SIZE = 0xA7, 0xAB

_IN_SEGMENT = {_INFO, _TRACKS, _TAGS, _CLUSTER, _SEEK_HEAD, _CUES, _CHAPTERS, _ATTACHMENTS, _VOID}
_IN_CLUSTER = {_TIME, _SIMPLE_BLOCK, _BLOCK_GROUP, _POSITION, _PREVIOUS_SIZE, _CRC, _VOID}
_MAX_FIELD_BYTES = 1 << 20
_READ_BYTES = 1 << 20


@dataclass(eq=False)
class Track:
    codec: str
    private: bytes
    """The codec's extradata."""
    height: int
    width: int
    tags: dict[str, str]
    packets: list[Packet] = field(default_factory=list)
    """In the order of the file, without the empty ones."""


class _Element(NamedTuple):
    id: int
    start: int
    end: int


def read_tracks(file: ByteFile, size: int) -> list[Track]:
    """Index a file, reading none of its packets."""
    sections = _sections(file, size)
    tags, tracks, tick = _tags(file, sections[_TAGS]), {}, 1_000_000
    for info in sections[_INFO]:
        tick = _integer(file, _fields(file, info).get(_TICK)) or tick
    for entry in (e for s in sections[_TRACKS] for e in _children(file, s) if e.id == _TRACK):
        fields = _fields(file, entry)
        if _ENCODINGS in fields:
            raise Malformed("a track is compressed or encrypted, which Robo-DM never does")
        video = _fields(file, fields.get(_VIDEO))
        tracks[_integer(file, fields.get(_NUMBER))] = Track(
            _text(file, fields.get(_CODEC)),
            _bytes(file, fields.get(_PRIVATE)),
            _integer(file, video.get(_HEIGHT)),
            _integer(file, video.get(_WIDTH)),
            tags[_integer(file, fields.get(_UID))],
        )
    for cluster in sections[_CLUSTER]:
        for number, packet in _packets(file, cluster, tick):
            if number not in tracks:
                raise _damaged(packet.offset)
            if packet.size:
                tracks[number].packets.append(packet)
    return list(tracks.values())


def verify(file: ByteFile, size: int) -> None:
    """Check the CRC-32 that starts each section."""
    for section in (s for sections in _sections(file, size).values() for s in sections):
        first = None if section.id == _VOID else next(_children(file, section), None)
        if first and first.id == _CRC:
            checksum = 0
            for start in range(first.end, section.end, _READ_BYTES):
                data = file.read(start, min(_READ_BYTES, section.end - start))
                checksum = zlib.crc32(data, checksum)
            if checksum != int.from_bytes(_bytes(file, first), "little"):
                cause = f"the data from byte {section.start:,} does not match its checksum"
                raise Malformed(cause, "checksum")


def _sections(file: ByteFile, size: int) -> dict[int, list[_Element]]:
    if file.read(0, 4) != _EBML.to_bytes(4):
        raise Malformed("this is not a Matroska file" if size else "the file is empty")
    segment = _element(file, _element(file, 0).end)
    if segment.id != _SEGMENT:
        raise _damaged(segment.start)
    if segment.end > size:  # A segment that was never closed has the largest size there is.
        raise Malformed("the file is truncated, or its recorder never closed it")
    sections = defaultdict(list)
    for section in _children(file, segment):
        if section.id not in _IN_SEGMENT:
            raise _damaged(section.start)
        sections[section.id].append(section)
    return sections


def _tags(file: ByteFile, sections: list[_Element]) -> dict[int, dict[str, str]]:
    by_track: dict[int, dict[str, str]] = defaultdict(dict)
    for tag in (e for section in sections for e in _children(file, section) if e.id == _TAG):
        track = _integer(file, _fields(file, _fields(file, tag).get(_TARGETS)).get(_TARGET_UID))
        for fields in (_fields(file, e) for e in _children(file, tag) if e.id == _SIMPLE_TAG):
            by_track[track][_text(file, fields.get(_TAG_NAME))] = _text(file, fields.get(_TAG_TEXT))
    return by_track


def _packets(file: ByteFile, cluster: _Element, tick: int) -> Iterator[tuple[int, Packet]]:
    time = 0
    for element in _children(file, cluster):
        if element.id not in _IN_CLUSTER:
            raise _damaged(element.start)
        if element.id == _TIME:
            time = _integer(file, element)
        elif element.id in (_SIMPLE_BLOCK, _BLOCK_GROUP):
            group = _fields(file, element) if element.id == _BLOCK_GROUP else None
            block = element if group is None else group.get(_BLOCK)
            if block is None:
                raise _damaged(element.start)
            # The track's number, a signed 16-bit time, and flags; 0x06 would be lacing.
            header = file.read(block.start, min(11, block.end - block.start))
            number, at = _variable(header, 0, block.start)
            if len(header) < at + 3 or header[at + 2] & 0x06:
                raise _damaged(block.start)
            when = (time + int.from_bytes(header[at : at + 2], signed=True)) * tick // 1_000_000
            keyframe = bool(header[at + 2] & 0x80) if group is None else _REFERENCE not in group
            start = block.start + at + 3
            yield number, Packet(start, block.end - start, when, keyframe)


def _children(file: ByteFile, parent: _Element) -> Iterator[_Element]:
    position = parent.start
    while position < parent.end:
        child = _element(file, position)
        if child.end > parent.end:
            raise _damaged(position)
        yield child
        position = child.end


def _fields(file: ByteFile, parent: _Element | None) -> dict[int, _Element]:
    return {child.id: child for child in _children(file, parent)} if parent else {}


def _element(file: ByteFile, position: int) -> _Element:
    header = file.read(position, 12)
    _, at = _variable(header, 0, position)
    size, end = _variable(header, at, position)
    return _Element(int.from_bytes(header[:at]), position + end, position + end + size)


def _variable(data: bytes, at: int, position: int) -> tuple[int, int]:
    """Read an EBML variable-length integer. Returns its value and its end offset."""
    length = 9 - data[at].bit_length() if at < len(data) else 9
    if length > 8 or at + length > len(data):
        raise _damaged(position)
    return int.from_bytes(data[at : at + length]) & ((1 << 7 * length) - 1), at + length


def _bytes(file: ByteFile, element: _Element | None, limit: int = _MAX_FIELD_BYTES) -> bytes:
    if element and element.end - element.start > limit:
        raise _damaged(element.start)
    return file.read(element.start, element.end - element.start) if element else b""


def _integer(file: ByteFile, element: _Element | None) -> int:
    return int.from_bytes(_bytes(file, element, 8))


def _text(file: ByteFile, element: _Element | None) -> str:
    return _bytes(file, element).rstrip(b"\0").decode(errors="replace")


def _damaged(position: int) -> Malformed:
    return Malformed(f"the file is damaged or truncated near byte {position:,}")
