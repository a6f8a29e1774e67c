"""The video decoder, and its two sources of frames: a container file, or an index of packets."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain, count
from typing import Any, Generic, Protocol, TypeVar, cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter

from robofeed.errors import is_passing
from robofeed.formats.video import TOLERANCE_SECONDS, BadVideo, PacketIndex
from robofeed.images.frames import Array
from robofeed.images.resizing import one_thread
from robofeed.support.remote.paths import is_url
from robofeed.support.remote.reading import RemoteFile, Stream

_CACHED_FRAMES = 4  # So that overlapping windows cause no seek.
_CONTAINERS = "mov,matroska,avi"  # No playlists, which would make FFmpeg open other files or URLs.
_CODECS = {"av1": "libdav1d", "ffv1": "ffv1", "h264": "h264", "hevc": "hevc"}
_OTHER_MATRICES = (1, 4, 7, 9, 10)
"""FFmpeg's numbers for BT.709, FCC, SMPTE 240M and BT.2020. Untagged video is BT.601."""

_Frames = Iterator[tuple[float, av.VideoFrame]]


class FrameSource(Protocol):
    """Decodes frames in display order. A frame's position is its time, or its row."""

    def seek(self, position: float) -> _Frames:
        """Yield (position, frame) from a keyframe at or before `position`, until `BadVideo`."""

    def is_near(self, last: float, position: float) -> bool:
        """Whether decoding onwards from `last` reaches a later position sooner than a seek."""

    def close(self) -> None: ...


Source = TypeVar("Source", bound=FrameSource)


class Decoder(Generic[Source]):
    """Thread-safe random access to a video. Sequential reads decode each frame once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._reformatter = VideoReformatter()
        self._lock = threading.Lock()
        self._recent: deque[tuple[float, av.VideoFrame]] = deque(maxlen=_CACHED_FRAMES)
        self._frames: _Frames = iter(())

    def pixels(self, position: float, format: str) -> Array:
        """Return a frame as a new array, in one of FFmpeg's pixel formats. Raises `BadVideo`."""
        with self._lock, decoding():
            try:
                if (frame := self._frame(position)).is_corrupt:
                    raise BadVideo("the frame is damaged")
                options = {**one_thread(), **(_to_rgb(frame) if format == "rgb24" else {})}
                converted = self._reformatter.reformat(frame, format=format, **options)
                turns = _quarter_turns(frame) if isinstance(self.source, ContainerSource) else 0
                pixels = np.rot90(converted.to_ndarray(), turns)
                return pixels.copy() if converted is frame else np.ascontiguousarray(pixels)
            except BaseException:
                self._recent.clear()  # So that the next read seeks.
                raise

    def close(self) -> None:
        self.source.close()

    def _frame(self, position: float) -> av.VideoFrame:
        recent = self._recent
        for at, frame in recent:
            if abs(at - position) <= TOLERANCE_SECONDS:
                return frame
        last = recent[-1][0] if recent else position
        if last >= position or not self.source.is_near(last, position):
            recent.clear()
            self._frames = self.source.seek(position)
        while not recent or recent[-1][0] < position - TOLERANCE_SECONDS:
            recent.append(next(self._frames))
        at, frame = recent[-1]
        if at > position + TOLERANCE_SECONDS:
            raise BadVideo(f"the video has no frame at that time; the next is at {at:.3f} s")
        return frame


class ContainerSource:
    """The first video stream of a file that FFmpeg demuxes. Positions are seconds."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = _RemoteVideo(RemoteFile(path)) if is_url(path) else path
        with decoding():
            options = {"format_whitelist": _CONTAINERS}
            opened = av.open(self._file, "r", metadata_errors="replace", container_options=options)
        self.container = opened
        if not opened.streams.video or opened.streams.video[0].codec_context is None:
            raise BadVideo("it has no video stream that can be decoded")
        self.stream = opened.streams.video[0]
        codec = _strict(self.stream.codec_context)
        self.codec, self._stored_size = codec.codec.canonical_name, (codec.height, codec.width)
        # Both are 0 where the container does not record them.
        self.frame_count, self.rate = self.stream.frames, float(self.stream.average_rate or 0)
        self.tick = float(self.stream.time_base or 1)
        self._keyframe_gap = 0.0  # The longest seen so far, in seconds.

    @property
    def quarter_turns(self) -> int:
        """How often the file asks for its frames to be turned to the left, as phones' files do."""
        return _first_turns(
            self._path, 0 if is_url(self._path) else os.stat(self._path).st_ctime_ns
        )

    @property
    def height(self) -> int:
        return self._stored_size[self.quarter_turns % 2]

    @property
    def width(self) -> int:
        return self._stored_size[1 - self.quarter_turns % 2]

    def is_near(self, last: float, position: float) -> bool:
        return position - last <= self._keyframe_gap + 2 / (self.rate or 30)

    def seek(self, position: float) -> _Frames:
        if isinstance(self._file, _RemoteVideo):
            self._file.failed = False
        latest, back = position + TOLERANCE_SECONDS, 0.0
        while True:  # With B-frames a seek can land too late, so retry from further back.
            self.container.seek(int(max(latest - back, 0) / self.tick), stream=self.stream)
            first = next(frames := self._decode(), None)
            if first and (first[0] <= latest or back >= latest):
                break
            if back >= latest:
                raise BadVideo("the video has no frames")
            back = 4 * back or 0.25
        for time, frame in chain([first], frames):
            yield time, frame
        raise BadVideo(f"the video ends at {time:.3f} s")

    def close(self) -> None:
        if container := vars(self).pop("container", None):
            container.close()

    __del__ = close

    def _decode(self) -> _Frames:
        keyframe_time = None
        for frame in self._frames():
            if frame.pts is None:
                raise BadVideo("its frames have no times")
            time = frame.pts * self.tick
            if frame.key_frame or keyframe_time is None:
                keyframe_time = time
            self._keyframe_gap = max(self._keyframe_gap, time - keyframe_time)
            yield time, frame

    def _frames(self) -> Iterator[av.VideoFrame]:
        """Decode from here on, and no keyframe before it is asked for.

        A codec that may reorder frames holds each one back until the next packet. Where that is a
        keyframe, the dearest to decode, the codec is drained instead. It is not where frames that
        are shown before the keyframe follow it, as they need the earlier ones.
        """
        codec, packets = self.stream.codec_context, self.container.demux(self.stream)
        for number, packet in enumerate(packets):
            if not (number and packet.is_keyframe and codec.has_b_frames):
                yield from self.stream.decode(packet)
                continue
            following = next(packets)  # At the end there is an empty one.
            if following.pts is not None and packet.pts is not None and following.pts > packet.pts:
                yield from self.stream.decode(None)
                codec.flush_buffers()
            yield from self.stream.decode(packet)
            yield from self.stream.decode(following)


class PacketSource:
    """Indexed packets, read by `read(offset, size)`, from a store or `.vla`. Positions are rows.

    A `.vla` file's timestamps cannot identify frames: `fog_x` and early `robodm` stamp a packet
    when the encoder emits it, so many share one time. Later `robodm` drops the keyframe flags.
    """

    def __init__(self, read: Callable[[int, int], bytes], index: PacketIndex) -> None:
        self._read, self._index = read, index

    def is_near(self, last: float, position: float) -> bool:
        return self._keyframe_row(int(position)) - 1 <= last

    def seek(self, position: float) -> _Frames:
        order, start = self._order(), self._keyframe_row(int(position))
        frames = self._decode(self._open(), order[start] if start else 0)
        for row in count(start):
            frame = next(frames, None)
            if frame is None or frame.pts != order[row]:
                raise BadVideo(f"frame {row} is missing from the video, or out of order")
            yield row, frame

    def close(self) -> None:
        """The file belongs to whoever supplied `read`."""

    def _keyframe_row(self, row: int) -> int:
        order, keyframes = self._order(), self._index.keyframes
        return next((r for r in range(row, 0, -1) if order[r] in keyframes), 0)

    def _order(self) -> Sequence[int]:
        if (index := self._index).order is None:
            index.keyframes |= {n for n, packet in enumerate(index.packets) if packet.keyframe}
            index.order = self._find_order()
        return index.order

    def _find_order(self) -> Sequence[int]:
        times = [packet.milliseconds for packet in self._index.packets]
        as_stored = range(len(times))
        if self._index.codec not in ("h264", "hevc"):  # The others never reorder packets.
            return as_stored
        if times != sorted(times) and len(set(times)) == len(times):
            return sorted(as_stored, key=times.__getitem__)
        codec, order = self._open(), []  # The times do not give the order, so decode everything.
        for frame in self._decode(codec, 0):
            if not codec.has_b_frames:
                return as_stored
            order.append(frame.pts or 0)
        if sorted(order) != list(as_stored):
            raise BadVideo(f"the video gives {len(order)} frames for its {len(times)} packets")
        return order

    def _open(self) -> VideoCodecContext:
        if (index := self._index).codec not in _CODECS:
            raise BadVideo(f"'{index.codec}' is not a codec that Robo-DM writes")
        if max(index.height, index.width) >= 1 << 16:
            raise BadVideo("the size of its frames is damaged")
        codec = cast(VideoCodecContext, av.CodecContext.create(_CODECS[index.codec], "r"))
        codec.height, codec.width = index.height, index.width
        codec.extradata = index.extradata or None
        return _strict(codec)

    def _decode(self, codec: VideoCodecContext, first: int) -> Iterator[av.VideoFrame]:
        """Yield frames from the keyframe packet `first` on. Each `pts` is a packet number."""
        packets, started = self._index.packets, first == 0
        for number in range(first, len(packets) + 1):
            packet = None  # After the last packet, None flushes the codec.
            if number < len(packets):
                data = self._read(packets[number].offset, packets[number].size)
                packet = av.Packet(len(data))  # Allocates the padding that FFmpeg needs.
                packet.update(data)
                packet.pts = number
            for frame in codec.decode(packet):
                started = started or frame.pts == first  # Skip an open GOP's leading frames.
                if frame.key_frame:
                    self._index.keyframes.add(frame.pts or 0)
                if started:
                    yield frame


class _RemoteVideo(Stream):
    """A video in a bucket. After a read error it reports end of file, until `failed` is reset.

    FFmpeg keeps reading after an error, and PyAV would print every error but the last.
    """

    failed = False

    def readinto(self, buffer: Any) -> int:
        if self.failed:
            return 0
        self.failed = True
        size = super().readinto(buffer)
        self.failed = False
        return size


def _to_rgb(frame: av.VideoFrame) -> dict[str, Any]:
    """PyAV 15 applies a frame's matrix only when it is asked for another one, and else BT.601."""
    if frame.colorspace not in _OTHER_MATRICES or frame.format.is_rgb:
        return {}
    return {"dst_colorspace": "ITU601", "src_color_range": frame.color_range, "dst_color_range": 2}


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


@lru_cache(maxsize=1 << 14)
def _first_turns(path: str, version: int) -> int:
    """Decode a file's first frame, as PyAV shows the container's rotation only on frames."""
    try:
        with decoding(), closing(ContainerSource(path)) as source:
            return next(map(_quarter_turns, source.container.decode(source.stream)), 0)
    except BadVideo:
        return 0  # Reading that frame reports the damage.


def _strict(codec: VideoCodecContext) -> VideoCodecContext:
    """Make a codec report damage that it would otherwise conceal, and keep it on one thread."""
    codec.thread_count = 1  # Workers are processes, and a fork cannot close a threaded codec.
    codec.options = {"err_detect": "crccheck+explode"}
    return codec


@contextmanager
def decoding() -> Iterator[None]:
    """Raise FFmpeg's errors as `BadVideo`, except for file system errors."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, PermissionError | FileNotFoundError) or is_passing(error):
            raise
        raise BadVideo(str(error.strerror).lower()) from None
