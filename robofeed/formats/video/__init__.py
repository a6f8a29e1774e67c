"""Video decoding for every format. This module has the types, and does not import PyAV."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

TOLERANCE_SECONDS = 0.001
"""How far a frame's time may be from its step's: more than rounding, far less than a frame."""


class BadVideo(Exception):
    """A video does not decode. The message follows a prefix such as "frame 3 does not decode:"."""


class Packet(NamedTuple):
    """The location of one encoded frame, or other value, in a file."""

    offset: int
    size: int
    milliseconds: int = 0
    keyframe: bool = False


@dataclass(eq=False)
class PacketIndex:
    """Everything needed to decode a video stream without its container."""

    codec: str
    height: int
    width: int
    extradata: bytes
    packets: Sequence[Packet]
    order: Sequence[int] | None = None
    """The packet number of each frame, in display order. If None, the first read computes it."""
    keyframes: set[int] = field(default_factory=set)
    """The packets at which decoding is known to start. Decoding adds those that it meets."""
