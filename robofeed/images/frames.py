"""Cameras, and the codecs that turn their frames into pixels."""

import struct
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robofeed.images.resizing import ImageFit, resize_fast
from robofeed.images.resizing import resize as resize

Array = NDArray[Any]
Frame = bytes | Array
"""A frame as stored: encoded image bytes, or pixels for raw and video sources."""

ChannelOrder = Literal["rgb", "bgr"]
Flip = Literal["none", "vertical", "horizontal", "both"]
Fit = Literal["stretch", "pad", "crop"]

LOSSLESS = "rows-zstd"
"""The store's lossless codec for raw frames."""

_ROWS_MAGIC = b"RFZ1"
_ROWS_HEADER = struct.Struct("<4s4sIII")  # magic, dtype, height, width, channels (0: no axis)
_MAGICS = {b"\xff\xd8\xff": "jpeg", b"\x89PNG\r\n\x1a\n": "png", _ROWS_MAGIC: LOSSLESS}


@dataclass(frozen=True)
class Camera:
    """A stream of frames. `channel_order` and `flip` say how the stored pixels are arranged."""

    name: str
    key: str
    codec: str
    height: int
    width: int
    dtype: str = "uint8"
    depth: bool = False
    channel_order: ChannelOrder = "rgb"
    flip: Flip = "none"


def is_video(camera: Camera) -> bool:
    """Whether the camera is a video, whose frames are read as decoded pixels."""
    return camera.codec not in ("raw", "unknown", *_MAGICS.values())


def sniff_codec(data: bytes) -> str | None:
    """Identify an image codec by its magic bytes."""
    for magic, codec in _MAGICS.items():
        if data.startswith(magic):
            return codec
    return None


def frame_size(data: bytes) -> tuple[int, int]:
    """Read the height and width of a JPEG or PNG from its header. Raises `ValueError`."""
    from PIL import Image

    try:
        with Image.open(BytesIO(data), formats=("JPEG", "PNG")) as image:
            return image.height, image.width
    except (OSError, Image.DecompressionBombError):
        raise ValueError("its header is not that of a JPEG or PNG") from None


def encode(frame: Frame) -> bytes:
    """Leave an encoded frame as it is, and pack raw pixels losslessly.

    The packing is the bytewise difference of rows, then zstd: it takes any dtype, and on
    photographs it is as small as PNG at a fraction of the time.
    """
    if isinstance(frame, bytes):
        return frame
    import imagecodecs

    rows = np.ascontiguousarray(frame).reshape(len(frame), -1).view(np.uint8)
    differences = np.empty_like(rows)
    differences[:1] = rows[:1]
    np.subtract(rows[1:], rows[:-1], differences[1:])
    shape = (*frame.shape, 0)[:3]
    header = _ROWS_HEADER.pack(_ROWS_MAGIC, frame.dtype.str.encode(), *shape)
    return header + imagecodecs.zstd_encode(differences.tobytes(), level=1)


def decode(
    frame: Frame,
    camera: Camera,
    size: tuple[int, int] | None = None,
    *,
    out: Array | None = None,
    fit: Fit = "stretch",
) -> Array:
    """Return upright RGB `uint8` pixels, or depth in its own type. Raises `ValueError`.

    Args:
        size: A height and width to resize to. A colour JPEG takes a faster way than `resize`,
            and differs from it by about a level.
        out: A contiguous array, of that size if one is given. It is filled and returned where it
            has the result's shape and type, and that saves a copy.
        fit: How a frame of another aspect ratio gets to `size`.
    """
    colour_jpeg = not camera.depth and isinstance(frame, bytes) and sniff_codec(frame) == "jpeg"
    if size and fit != "stretch":
        fitting = ImageFit((size[0], size[1]), fit)
        if not colour_jpeg:
            pixels = decode(frame, camera, out=out)
            return fitting.placed(resize(pixels, *fitting.scaled(*pixels.shape[:2])), out)
        import simplejpeg

        scaled = fitting.scaled(*simplejpeg.decode_jpeg_header(frame)[:2])
        direct = out if scaled == fitting.size else None
        return fitting.placed(decode(frame, camera, scaled, out=direct), out)
    swapped = camera.channel_order == "bgr" and not colour_jpeg  # A JPEG's decoder swaps them.
    if isinstance(frame, bytes):
        as_stored = camera.flip == "none" and not (swapped or camera.depth)
        at_least = size if size and colour_jpeg else (0, 0)
        frame = decompress(frame, camera, at_least, out=out if as_stored else None)
        if frame is out:
            return frame
    pixels = _arranged(frame, camera, swapped=swapped)
    if not size or tuple(size) == pixels.shape[:2]:
        return pixels
    if colour_jpeg:
        return resize_fast(pixels, _room(out, (*size, 3), "uint8"))
    return resize(pixels, *size)


def _room(out: Array | None, shape: tuple[int, ...], dtype: str) -> Array:
    if out is not None and out.shape == shape and out.dtype == dtype:
        return out
    return np.empty(shape, dtype)


def _arranged(pixels: Array, camera: Camera, *, swapped: bool) -> Array:
    """Convert stored pixels to upright RGB, or to depth of shape [H, W, 1]."""
    if camera.depth:
        if camera.dtype == "float32" and pixels.dtype == np.uint8:
            pixels = pixels.view("<f4")  # TFDS spreads each float over the four channels of a PNG.
        pixels = pixels.reshape(*pixels.shape[:2], -1)
    elif pixels.ndim == 2 or pixels.shape[2] < 3:
        pixels = np.repeat(np.atleast_3d(pixels)[..., :1], 3, axis=2)
    elif swapped:
        pixels = pixels[..., 2::-1]
    else:
        pixels = pixels[..., :3]
    if camera.flip in ("vertical", "both"):
        pixels = pixels[::-1]
    if camera.flip in ("horizontal", "both"):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)


def decompress(
    data: bytes, camera: Camera, at_least: tuple[int, int] = (0, 0), *, out: Array | None = None
) -> Array:
    """Decode an image without flipping it. Raises `ValueError`.

    A JPEG comes at its smallest scale that is `at_least` this high and wide. `out` is as for
    `decode`.
    """
    codec = sniff_codec(data)
    if codec is None:
        raise ValueError("it is neither a JPEG nor a PNG" if data else "it is empty")
    if codec == "jpeg":
        import simplejpeg

        # The decoder swaps the channels at no cost, where NumPy would need a second pass.
        colorspace = "GRAY" if camera.depth else camera.channel_order.upper()
        scale = {"min_height": at_least[0], "min_width": at_least[1]}
        height, width, *_ = simplejpeg.decode_jpeg_header(data, **scale)
        pixels = _room(out, (height, width, 1 if camera.depth else 3), "uint8")
        simplejpeg.decode_jpeg(data, colorspace=colorspace, buffer=pixels, **scale)
        return pixels
    import imagecodecs

    try:
        return imagecodecs.png_decode(data) if codec == "png" else _unpack_rows(data, out)
    except (MemoryError, RuntimeError, struct.error, TypeError) as error:
        raise ValueError(str(error)) from error


def _unpack_rows(data: bytes, out: Array | None) -> Array:
    import imagecodecs

    _, dtype, height, width, channels = _ROWS_HEADER.unpack_from(data)
    shape = (height, width, channels) if channels else (height, width)
    pixels = _room(out, shape, dtype.rstrip(b"\0").decode())
    flat = pixels.reshape(-1).view(np.uint8)
    packed: Any = memoryview(data)[_ROWS_HEADER.size :]  # The decoder's stub lacks views.
    if len(imagecodecs.zstd_decode(packed, out=flat.data)) != flat.size:
        raise ValueError("it is cut short")
    # Far faster than cumsum, which does not vectorise down columns.
    for above, row in pairwise(flat.reshape(height, -1)):
        np.add(above, row, row)
    return pixels
