"""Resize frames, with one of two bilinear filters, and pad or crop them to a size.

`resize` uses Pillow, whose pixels are the same on every machine: `convert --verify` relies on that.
`resize_fast` uses FFmpeg, which takes a third of the time, and serves `image_size` on colour JPEGs.
"""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_SMALLEST_FAST_SIDE = 16  # FFmpeg truncates its filter on smaller pictures.
_local = threading.local()  # A reformatter caches its filter, and is not thread-safe.


@dataclass(frozen=True)
class ImageFit:
    """Brings a frame to `size`: it is resized to `scaled`, and then `placed`.

    `stretch` changes the aspect ratio. `pad` centres the whole frame between bars of zeros, as
    openpi's `resize_with_pad` does. `crop` fills the size with the middle of the frame.
    """

    size: tuple[int, int]
    mode: Literal["stretch", "pad", "crop"] = "stretch"

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Fit [H, W, C] with `resize`. A frame that has the size is returned itself."""
        return self.placed(resize(pixels, *self.scaled(*pixels.shape[:2])))

    def scaled(self, height: int, width: int) -> tuple[int, int]:
        """Give the size that a whole frame is resized to."""
        if self.mode == "stretch":
            return self.size
        ratios = height / self.size[0], width / self.size[1]
        if self.mode == "pad":
            return max(1, int(height / max(ratios))), max(1, int(width / max(ratios)))
        return round(height / min(ratios)), round(width / min(ratios))

    def placed(self, pixels: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Pad or crop a `scaled` frame, into `out` if that has the result's shape and type."""
        if pixels.shape[:2] == self.size:
            return pixels
        shape = (*self.size, pixels.shape[2])
        if out is None or (out.shape, out.dtype) != (shape, pixels.dtype):
            out = np.empty(shape, pixels.dtype)
        if self.mode == "crop":
            out[:] = _middle(pixels, self.size)
        else:
            out[:] = 0
            _middle(out, pixels.shape[:2])[:] = pixels
        return out


def _middle(pixels: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]


def resize(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Resize colour with an antialiased bilinear filter, and depth by nearest neighbour."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        from PIL import Image

        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
    rows = ((np.arange(height) + 0.5) * pixels.shape[0] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * pixels.shape[1] / width).astype(int)
    return np.asarray(pixels[np.ix_(rows, columns)])


def resize_fast(pixels: NDArray[np.uint8], out: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Resize [H, W, 3] to the size of `out`, which is usually filled and returned.

    Except at the border, the result is within a level or two of `resize`. Its last bit may vary
    with the processor and FFmpeg's version, so do not use it for stored frames.
    """
    if min(pixels.shape[:2]) < _SMALLEST_FAST_SIDE:
        return resize(pixels, *out.shape[:2])
    import av

    if not hasattr(_local, "reformatter"):
        _local.reformatter = av.video.reformatter.VideoReformatter()
    # Pass the channels as YUV planes, which FFmpeg scales without a colour conversion.
    source = av.VideoFrame(pixels.shape[1], pixels.shape[0], "yuv444p")
    for channel, plane in enumerate(source.planes):
        _rows(plane)[:] = pixels[..., channel]
    scaled = _local.reformatter.reformat(
        source, out.shape[1], out.shape[0], interpolation="BILINEAR", **one_thread()
    )
    for channel, plane in enumerate(scaled.planes):
        out[..., channel] = _rows(plane)
    return out


@cache
def one_thread() -> dict[str, Any]:
    """Options for `reformat`. PyAV 17 and later scale on threads, which do not survive a fork."""
    import av

    return {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


def _rows(plane: Any) -> NDArray[np.uint8]:
    shape, strides = (plane.height, plane.width), (plane.line_size, 1)
    return np.ndarray(shape, np.uint8, memoryview(plane), 0, strides)
