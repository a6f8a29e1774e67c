"""Copy an episode's video packets into another MP4, with no encoding."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from robofeed.errors import DataError
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.lerobot.clips import demux, frames_at
from robofeed.formats.lerobot.pixels import DepthScale
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.video import TOLERANCE_SECONDS, BadVideo
from robofeed.formats.video.decoder import ContainerSource, decoding
from robofeed.images.frames import Array
from robofeed.support.sources import File, reading


class VideoKind(NamedTuple):
    """What `info.json` says of a copied video."""

    codec: str
    pix_fmt: str
    scale: DepthScale | None


@dataclass(frozen=True)
class PacketRun:
    """The packets that an episode's steps need, from a keyframe on."""

    file: File
    kind: VideoKind
    parameters: tuple[object, ...]
    """Runs can share a file only if these are equal."""
    seconds: tuple[float, float]
    """The first and the last step's time in the source."""
    ranks: dict[int, int]
    """By `pts` and in decoding order, each packet's position in display order."""
    lead_in: int
    """The number of frames before the first step."""
    keyframes: Sequence[int]
    """The steps that decode without any other."""
    resets: bool
    """Whether the first packet resets a decoder, so that it can follow another run."""
    size: int
    has_sound: bool

    @property
    def delay(self) -> int:
        """The most frames by which B-frames put decoding ahead of display."""
        return max(number - rank for number, rank in enumerate(self.ranks.values()))


def find_run(recording: LeRobotRecording, key: str, rows: Array) -> PacketRun | str:
    """Return the packets of these rows' frames, or why a copy would not give those frames."""
    if (clip := recording.clip(key)) is None:
        return "it is not video"
    wanted = recording.video_times(key)[rows]
    if np.isnan(wanted).any():
        return "a step has no frame"
    early, late = wanted.min() + TOLERANCE_SECONDS, wanted.max() + TOLERANCE_SECONDS
    with _opened(clip.file) as source:
        if "mp4" not in source.container.format.name:
            return "its video is not MP4"
        first, sizes, flagged = None, dict[int, int](), set()
        for packet in demux(source, early, late):
            pts = packet.pts or 0
            if packet.is_keyframe and pts * source.tick <= early:
                first, sizes = packet, {}
            if first is not None and pts >= (first.pts or 0):  # Others need an earlier keyframe.
                sizes[pts] = packet.size
                flagged |= {pts} if packet.is_keyframe else set()
        times = list(sizes)
        while times and times[-1] * source.tick > late:
            del sizes[times.pop()]
        times.sort()
        numbers = frames_at(np.array(times) * source.tick, wanted)
        if first is None or numbers.min() < 0 or (np.diff(numbers) != 1).any():
            return "its steps are not consecutive frames"
        context = source.stream.codec_context
        kind = VideoKind(source.codec, str(context.pix_fmt), recording.depth_scale(key))
        colours = context.colorspace, context.color_range, context.color_primaries
        rank = {pts: number for number, pts in enumerate(times)}
        run = PacketRun(
            clip.file,
            kind,
            (kind, context.height, context.width, context.extradata, colours),
            (early, late),
            {pts: rank[pts] for pts in sizes},
            int(numbers[0]),
            [step for step, number in enumerate(numbers) if times[number] in flagged],
            _resets(source.codec, bytes(first)),
            sum(sizes.values()),
            bool(source.container.streams.audio),
        )
        source.container.seek(0, stream=source.stream)
        if next((frame.rotation for frame in source.container.decode(source.stream)), 0):
            return "its video is rotated by metadata, which LeRobot ignores"
        return run


class PacketTrack:
    """A video stream to which runs are appended, with a frame at each tick of `rate`."""

    def __init__(self, container: OutputContainer, first: PacketRun, rate: Fraction) -> None:
        with _opened(first.file) as source:
            self._stream = container.add_stream_from_template(source.stream, opaque=True)
        self._stream.time_base = self._tick = 1 / rate
        self._container, self._first, self._frames = container, first, 0

    def fits(self, run: PacketRun) -> bool:
        first = self._first
        return run.resets and run.parameters == first.parameters and run.delay <= first.delay

    def add(self, run: PacketRun) -> int:
        """Append a run, and return the number of its first step's frame."""
        start, delay = self._frames, self._first.delay
        for old in _packets(run):
            packet = av.Packet(bytes(old))
            packet.stream, packet.time_base, packet.duration = self._stream, self._tick, 1
            packet.pts, packet.dts = start + run.ranks[old.pts or 0], self._frames - delay
            packet.is_keyframe = old.is_keyframe
            self._container.mux(packet)
            self._frames += 1
        if self._frames - start != len(run.ranks):
            raise DataError(f"{run.file.path}: two frames have the same time.", fix=EXCLUDE_FIX)
        return start + run.lead_in


def _packets(run: PacketRun) -> "Iterator[av.Packet[Any]]":
    with _opened(run.file) as source:
        yield from (packet for packet in demux(source, *run.seconds) if packet.pts in run.ranks)


@contextmanager
def _opened(file: File) -> Iterator[ContainerSource]:
    with reading(file):
        try:
            with decoding(), closing(ContainerSource(file.pinned)) as source:
                yield source
        except BadVideo as error:
            raise DataError(f"{file.path}: it does not read: {error}.", fix=EXCLUDE_FIX) from None


def _resets(codec: str, keyframe: bytes) -> bool:
    """H.264 and HEVC have keyframes that carry state over. An IDR unit does not."""
    at = 0
    while codec in ("h264", "hevc") and at + 4 < len(keyframe):
        header = keyframe[at + 4]
        if (header & 0x1F) == 5 if codec == "h264" else (header >> 1) in (19, 20):
            return True
        at += 4 + int.from_bytes(keyframe[at : at + 4], "big")
    return codec == "av1"
