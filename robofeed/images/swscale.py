"""Resize colour with FFmpeg's bilinear filter, which takes a third of the time of Pillow's."""

import threading
from typing import Any

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}
"""From version 17 PyAV scales on threads unless told not to, and a forked child has lost them."""


class _Scaler(threading.local):
    """A reformatter keeps its filter from frame to frame, and serves one thread at a time."""

    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_scaler = _Scaler()


def resize_into(pixels: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Fill one [H, W, 3] array from another.

    But for the outermost pixels, the result is within a level or two of Pillow's. Its last bit
    may vary with the processor and with FFmpeg's version, so it is not for what is stored.
    """
    # The channels pass as planes of YUV, which are scaled as they are: RGB would be converted.
    source = av.VideoFrame(pixels.shape[1], pixels.shape[0], "yuv444p")
    for channel, plane in enumerate(source.planes):
        _rows(plane)[:] = pixels[..., channel]
    scaled = _scaler.reformatter.reformat(
        source, out.shape[1], out.shape[0], interpolation="BILINEAR", **ONE_THREAD
    )
    for channel, plane in enumerate(scaled.planes):
        out[..., channel] = _rows(plane)


def _rows(plane: VideoPlane) -> NDArray[np.uint8]:
    shape, strides = (plane.height, plane.width), (plane.line_size, 1)
    return np.ndarray(shape, np.uint8, memoryview(plane), 0, strides)
