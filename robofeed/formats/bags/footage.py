"""A topic of video packets, with one frame in each message."""

import re
from collections.abc import Callable
from functools import cached_property

import av

from robofeed.formats.video import BadVideo, Packet, PacketIndex
from robofeed.formats.video.decoder import Decoder, PacketSource, decoding
from robofeed.images.frames import Array, Camera

_UNIT = re.compile(b"\0\0\1(.)", re.S)
"""Starts a NAL unit of H.264 or H.265, whose next byte holds its type."""
_KEYFRAMES = {"h264": (5,), "hevc": range(16, 22)}
_PARAMETERS = {"h264": (7, 8), "hevc": (32, 33, 34)}
_AV1_SEQUENCE_HEADER = re.compile(b"(\x12\0)?\x0a")
_DECODERS = {"av1": "libdav1d"}


class Footage:
    """The frames of some of a topic's messages. Decoding starts at a keyframe before them.

    Messages before the topic's first keyframe cannot be decoded, and are not in `rows`.
    """

    def __init__(self, codec: str, packet: Callable[[int], bytes], rows: range) -> None:
        self._codec, self._packet = codec, packet
        earlier = (n for n in range(rows.start, -1, -1) if self._is_keyframe(packet(n)))
        later = (n for n in rows[1:] if self._is_keyframe(packet(n)))
        first = next(earlier, None)
        self.first = next(later, rows.stop) if first is None else first
        """The number of the message at which decoding starts."""
        self.rows = range(max(self.first, rows.start), rows.stop)

    def camera(self, name: str, key: str) -> Camera:
        return Camera(name, key, self._codec, *self._size)

    def read(self, number: int, size: int) -> bytes:
        return self._packet(number)

    @property
    def shown(self) -> range:
        """The frame of each row, counted from the first packet of `index`."""
        return range(self.rows.start - self.first, self.rows.stop - self.first)

    def index(self) -> PacketIndex:
        """List the packets. The offset of each is the number of its message."""
        return PacketIndex(self._codec, *self._size, self._parameters, self._packets)

    def pixels(self, row: int) -> Array:
        """Raises `BadVideo`."""
        return self._decoder.pixels(self.shown[row], "rgb24")

    @cached_property
    def _decoder(self) -> Decoder[PacketSource]:
        return Decoder(PacketSource(self.read, self.index()))

    @cached_property
    def _packets(self) -> list[Packet]:
        numbers = range(self.first, self.rows.stop)
        packets = zip(numbers, map(self._packet, numbers), strict=True)
        return [Packet(n, len(data), 0, self._is_keyframe(data)) for n, data in packets]

    @cached_property
    def _parameters(self) -> bytes:
        """What a decoder must be told first. Some encoders send it only once, at the start."""
        for number in range(self.first, -1, -1) if self._codec in _PARAMETERS else ():
            units = self._packet(number).split(b"\0\0\1")[1:]
            if own := [u for u in units if u and self._type(u[0]) in _PARAMETERS[self._codec]]:
                return b"".join(b"\0\0\0\1" + unit.rstrip(b"\0") for unit in own)
        return b""

    @cached_property
    def _size(self) -> tuple[int, int]:
        codec = av.CodecContext.create(_DECODERS.get(self._codec, self._codec), "r")
        assert isinstance(codec, av.VideoCodecContext)
        codec.thread_count, codec.extradata = 1, self._parameters or None
        with decoding():
            data = self._packet(self.first)
            (packet := av.Packet(len(data))).update(data)
            for frame in [*codec.decode(packet), *codec.decode(None)]:
                return frame.height, frame.width
        raise BadVideo("its first keyframe gives no picture")

    def _is_keyframe(self, data: bytes) -> bool:
        if self._codec not in _KEYFRAMES:
            return _AV1_SEQUENCE_HEADER.match(data) is not None
        return any(self._type(u[1][0]) in _KEYFRAMES[self._codec] for u in _UNIT.finditer(data))

    def _type(self, byte: int) -> int:
        return byte & 31 if self._codec == "h264" else byte >> 1 & 63
