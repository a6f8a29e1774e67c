"""Frames of a `.vla` video track, found by their order.

Times cannot find them: `fog_x` and the first `robodm` stamp a packet with the time at which the
encoder let go of it, so that many share one. Nor can keyframe flags, which later `robodm` drops.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import cast

import av
from av.video.codeccontext import VideoCodecContext

from robofeed.formats.video import RECENT_FRAMES, BadVideo, Converter, decoding, prepare
from robofeed.formats.vla.features import Feature
from robofeed.images.frames import Array
from robofeed.support.handles import ByteFile

_DECODERS = {"av1": "libdav1d", "ffv1": "ffv1", "h264": "h264", "hevc": "hevc"}
_REORDERING = ("h264", "hevc")


class Decoder:
    """Goes on from its last frame where it can, and otherwise from the nearest keyframe."""

    def __init__(self, file: ByteFile, feature: Feature) -> None:
        self._file = file
        self._feature = feature
        self._converter = Converter()
        self._lock = threading.Lock()
        self._recent: deque[tuple[int, av.VideoFrame]] = deque(maxlen=RECENT_FRAMES)
        self._frames: Iterator[av.VideoFrame] = iter(())

    def pixels(self, row: int, format: str) -> Array:
        with self._lock, decoding():
            try:
                return self._converter.pixels(self._frame(row), format)
            except BaseException:
                self._recent.clear()  # So that the next read starts afresh.
                raise

    def _frame(self, row: int) -> av.VideoFrame:
        for known, frame in self._recent:
            if known == row:
                return frame
        feature = self._feature
        if feature.order is None:
            feature.keyframes |= {n for n, p in enumerate(feature.track.packets) if p.keyframe}
            feature.order = _order(self._file, feature)
        order = feature.order
        start = next((r for r in range(row, 0, -1) if order[r] in feature.keyframes), 0)
        if self._recent and start - 1 <= self._recent[-1][0] < row:
            start = self._recent[-1][0] + 1
        else:
            self._recent.clear()
            self._frames = _decode(
                self._file, feature, _open(feature), order[start] if start else 0
            )
        for at in range(start, row + 1):
            following = next(self._frames, None)
            if following is None or following.pts != order[at]:
                raise BadVideo(f"frame {at} is missing from the video, or out of order")
            self._recent.append((at, following))
        return self._recent[-1][1]


def _order(file: ByteFile, feature: Feature) -> Sequence[int]:
    """Give the packet of each row. Decoding checks every frame against this."""
    times = [packet.milliseconds for packet in feature.track.packets]
    as_stored = range(len(times))
    if feature.codec not in _REORDERING:
        return as_stored
    if times != sorted(times) and len(set(times)) == len(times):
        return sorted(as_stored, key=times.__getitem__)
    decoder, order = _open(feature), []  # The times tell nothing, so only decoding it all can.
    for frame in _decode(file, feature, decoder, 0):
        if not decoder.has_b_frames:
            return as_stored
        order.append(frame.pts or 0)
    if sorted(order) != list(as_stored):
        raise BadVideo(f"the video gives {len(order)} frames for its {len(times)} packets")
    return order


def _open(feature: Feature) -> VideoCodecContext:
    if feature.codec not in _DECODERS:
        raise BadVideo(f"'{feature.codec}' is not a codec that Robo-DM writes")
    if max(feature.track.height, feature.track.width) >= 1 << 16:
        raise BadVideo("the size of its frames is damaged")
    decoder = cast(VideoCodecContext, av.CodecContext.create(_DECODERS[feature.codec], "r"))
    decoder.height, decoder.width = feature.track.height, feature.track.width
    decoder.extradata = feature.extradata or None
    prepare(decoder)
    return decoder


def _decode(
    file: ByteFile, feature: Feature, decoder: VideoCodecContext, first: int
) -> Iterator[av.VideoFrame]:
    """Yield the frames from a keyframe on, each with its packet's number as its `pts`."""
    packets, started = feature.track.packets, first == 0
    for number in range(first, len(packets) + 1):
        packet = None  # After the last one, this drains the decoder.
        if number < len(packets):
            data = file.read(packets[number].offset, packets[number].size)
            packet = av.Packet(len(data))  # Padded, as FFmpeg needs.
            packet.update(data)
            packet.pts = number
        for frame in decoder.decode(packet):
            started = started or frame.pts == first  # Frames shown before a keyframe may follow it.
            if frame.key_frame:
                feature.keyframes.add(frame.pts or 0)
            if started:
                yield frame
