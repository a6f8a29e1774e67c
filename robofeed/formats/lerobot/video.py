"""Frames of a video file, found by their time."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av

from robofeed.formats.video import (
    RECENT_FRAMES,
    BadVideo,
    Converter,
    VideoStream,
    decoding,
    prepare,
    video_source,
)
from robofeed.images.frames import Array

TOLERANCE_SECONDS = 0.001
"""How far a frame's time may be from its step's: more than rounding, far less than a frame."""

_CONTAINERS = "mov,matroska,avi"  # Never a playlist, which would have FFmpeg open other places.


class Header(NamedTuple):
    """`frames` and `rate` are 0 where the container does not say."""

    codec: str
    height: int
    width: int
    frames: int
    rate: float


class Video:
    """Goes on from its last frame where that is quicker than a seek."""

    def __init__(self, path: str) -> None:
        self._container: av.container.InputContainer | None = None
        self._source = video_source(path)
        with decoding():
            self._container = container = av.open(
                self._source,
                metadata_errors="replace",
                container_options={"format_whitelist": _CONTAINERS},
            )
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise BadVideo("it has no video stream that can be decoded")
        self._stream = container.streams.video[0]
        decoder = self._stream.codec_context
        prepare(decoder)
        rate, codec = float(self._stream.average_rate or 0), decoder.codec.canonical_name
        self.header = Header(codec, decoder.height, decoder.width, self._stream.frames, rate)
        self._tick = float(self._stream.time_base or 1)
        self._converter = Converter()
        self._lock = threading.Lock()
        self._recent: deque[tuple[float, av.VideoFrame]] = deque(maxlen=RECENT_FRAMES)
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._keyframe_time = 0.0
        self._reach = 0.0  # The longest stretch seen between keyframes.

    def pixels(self, seconds: float, format: str) -> Array:
        with self._lock, decoding():
            try:
                return self._converter.pixels(self._frame(seconds), format)
            except BaseException:
                self._recent.clear()  # So that the next read seeks.
                if isinstance(self._source, VideoStream):
                    self._source.failed = False
                raise

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
            self._container = None

    __del__ = close

    def _frame(self, seconds: float) -> av.VideoFrame:
        for time, frame in self._recent:
            if abs(time - seconds) <= TOLERANCE_SECONDS:
                return frame
        near = self._reach + 2 / (self.header.rate or 30)
        if not (self._recent and 0 < seconds - self._recent[-1][0] <= near):
            self._seek(seconds)
        while self._recent[-1][0] < seconds - TOLERANCE_SECONDS:
            if not self._advance():
                raise BadVideo(f"the video ends at {self._recent[-1][0]:.3f} s")
        time, frame = self._recent[-1]
        if time > seconds + TOLERANCE_SECONDS:
            raise BadVideo(f"the video has no frame at that time; the next is at {time:.3f} s")
        return frame

    def _seek(self, seconds: float) -> None:
        """Decode a frame at or before a time. With B-frames, a seek can land after it."""
        assert self._container is not None
        latest, back = seconds + TOLERANCE_SECONDS, 0.0
        while True:
            self._recent.clear()
            self._container.seek(int(max(latest - back, 0) / self._tick), stream=self._stream)
            self._frames = self._container.decode(self._stream)
            if self._advance() and (self._recent[-1][0] <= latest or back >= latest):
                return
            if back >= latest:
                raise BadVideo("the video has no frames")
            back = 4 * back or 0.25

    def _advance(self) -> bool:
        if (frame := next(self._frames, None)) is None:
            return False
        if frame.pts is None:
            raise BadVideo("its frames have no times")
        time = frame.pts * self._tick
        if frame.key_frame or not self._recent:
            self._keyframe_time = time
        self._reach = max(self._reach, time - self._keyframe_time)
        self._recent.append((time, frame))
        return True
