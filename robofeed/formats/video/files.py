"""A video file that holds one camera of one episode, with a frame for each row."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robofeed.errors import DataError, marked
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.video import BadVideo
from robofeed.formats.video.decoder import ContainerSource, Decoder, decoding
from robofeed.images.frames import Array, Camera
from robofeed.support.handles import Handle
from robofeed.support.sources import File, reading


class VideoFile:
    """Frames by their number."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._handle = Handle.shared(file, _open)

    def __len__(self) -> int:
        return len(_header(self._file).times)

    def camera(self, name: str) -> Camera:
        header = _header(self._file)
        return Camera(name, name, header.codec, header.height, header.width)

    def pixels(self, key: str, row: int) -> Array:
        time = float(_header(self._file).times[row])
        try:
            with _explaining(self._file, f"frame {row} does not decode"):
                return self._handle.get().pixels(time, "rgb24")
        except DataError as fault:
            raise marked(fault, "undecodable", key, row) from None


class _Header(NamedTuple):
    codec: str
    height: int
    width: int
    times: Array


def _open(path: str) -> Decoder[ContainerSource]:
    return Decoder(ContainerSource(path))


@lru_cache(maxsize=4096)
def _header(file: File) -> _Header:
    what = "the video does not open"
    with _explaining(file, what), decoding(), closing(ContainerSource(file.pinned)) as source:
        stream = source.stream
        if source.frame_count and source.rate and stream.average_rate == stream.base_rate:
            start = (stream.start_time or 0) * source.tick
            times = start + np.arange(source.frame_count) / source.rate
        else:  # The rate varies, so only the packets have the times.
            stamps = (packet.pts for packet in source.container.demux(stream))
            times = np.sort([stamp * source.tick for stamp in stamps if stamp is not None])
            if len(times) < source.frame_count:
                raise BadVideo(f"it has {len(times)} of its {source.frame_count} frames")
        return _Header(source.codec, source.height, source.width, times)


@contextmanager
def _explaining(file: File, what: str) -> Iterator[None]:
    with reading(file):
        try:
            yield
        except BadVideo as error:
            raise DataError(f"{file.path}: {what}: {error}.", fix=EXCLUDE_FIX) from None
