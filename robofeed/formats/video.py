"""What the readers of video share: how a decoder is set up, and how its frames become pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter

from robofeed.errors import is_passing
from robofeed.images.frames import Array
from robofeed.images.swscale import ONE_THREAD
from robofeed.support.remote.paths import is_url
from robofeed.support.remote.reading import RemoteFile, Stream

RECENT_FRAMES = 4
"""A decoder keeps this many frames, so that overlapping windows do not make it seek."""


class BadVideo(Exception):
    """Its text finishes a sentence such as "frame 3 does not decode: …"."""


class VideoStream(Stream):
    """An object for FFmpeg, which goes on reading after a fault while PyAV holds on to it.

    PyAV would print each fault but the last, so there is nothing to read until `failed` is reset.
    """

    failed = False

    def readinto(self, buffer: Any) -> int:
        if self.failed:
            return 0
        self.failed = True
        count = super().readinto(buffer)
        self.failed = False
        return count


def video_source(path: str) -> Any:
    """Give what `av.open` takes: a local path as it is, and an object as a Python file."""
    return VideoStream(RemoteFile(path)) if is_url(path) else path


def prepare(decoder: VideoCodecContext) -> None:
    """Make a decoder report damage that it would paint over, and keep it on one thread.

    Work is already spread over processes, and a forked child could not close a threaded decoder.
    """
    decoder.thread_count = 1
    decoder.options = {"err_detect": "crccheck+explode"}


@contextmanager
def decoding() -> Iterator[None]:
    """Raise FFmpeg's errors as `BadVideo`, except those that are the disk's."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, PermissionError | FileNotFoundError) or is_passing(error):
            raise
        raise BadVideo(str(error.strerror).lower()) from None


class Converter:
    """Turns the frames of one stream into arrays that own their memory."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def pixels(self, frame: av.VideoFrame, format: str) -> Array:
        if frame.is_corrupt:
            raise BadVideo("the frame is damaged")
        return self._reformatter.reformat(frame, format=format, **ONE_THREAD).to_ndarray().copy()
