"""Frames from messages of raw and compressed images, as ROS's `image_transport` writes them."""

import base64
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from robofeed.formats.bags.definitions import NotRead
from robofeed.formats.bags.storage import Payload
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, ChannelOrder, Frame

_VIDEO = {"h264": "264|avc", "hevc": "265|hevc", "av1": "av1"}
_DEPTH_HEADER = struct.Struct("<4xff")
"""Before a compressed depth image: the two numbers that turn its values back into metres."""
_PNG_DEPTH_AND_COLOUR = slice(24, 26)


class _Raw(NamedTuple):
    dtype: str
    channels: int
    order: ChannelOrder = "rgb"
    ffmpeg: str = ""
    """The pixel format to convert from."""


_RAW = {
    **{f"{order}{alpha}{bits}": _Raw(f"uint{bits}", 3 + len(alpha), order)
       for order in ("rgb", "bgr") for alpha in ("", "a") for bits in (8, 16)},
    **{f"bayer_{pattern}{bits}": _Raw(f"uint{bits}", 1, ffmpeg=f"bayer_{pattern}8")
       for pattern in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)},
    **dict.fromkeys(("mono8", "8uc1"), _Raw("uint8", 1)),
    **dict.fromkeys(("mono16", "16uc1"), _Raw("uint16", 1)),
    **dict.fromkeys(("yuv422", "uyvy"), _Raw("uint8", 2, ffmpeg="uyvy422")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Raw("uint8", 2, ffmpeg="yuyv422")),
    "8uc3": _Raw("uint8", 3, "bgr"),  # OpenCV's types, and so its order.
    "8uc4": _Raw("uint8", 4, "bgr"),
    "16sc1": _Raw("int16", 1),
    "32fc1": _Raw("float32", 1),
    "nv12": _Raw("uint8", 1, ffmpeg="nv12"),
    "nv21": _Raw("uint8", 1, ffmpeg="nv21"),
}  # fmt: skip


class Picture(NamedTuple):
    """The fields of an image's message."""

    data: Payload
    encoding: str
    raw: tuple[int, int, int, bool] | None
    """For raw pixels: the height, the width, the bytes of a row, and whether big-endian."""

    @classmethod
    def of(cls, message: Any) -> "Picture":
        """Raises `ValueError`."""

        def get(name: str) -> Any:
            return message.get(name) if isinstance(message, dict) else getattr(message, name, None)

        try:
            data = get("data")
            data = base64.b64decode(data) if isinstance(data, str) else data
            data = memoryview(bytes(data) if isinstance(data, list) else data)
            encoding = (get("format") or get("encoding") or "").lower()
            if get("step") is None:
                return cls(data, encoding, None)
            height, width, step = (int(get(name)) for name in ("height", "width", "step"))
        except (TypeError, AttributeError):
            raise ValueError("it lacks the fields of an image") from None
        return cls(data, encoding, (height, width, step, bool(get("is_bigendian"))))

    @property
    def video_codec(self) -> str | None:
        if self.raw or frames.sniff_codec(bytes(self.data[:8])):
            return None
        return next((c for c, words in _VIDEO.items() if re.search(words, self.encoding)), None)

    def camera(self, name: str, key: str) -> Camera:
        """Describe a camera of such pictures. Raises `ValueError`, or `NotRead`."""
        frame = self.frame()
        if not isinstance(frame, bytes):
            depth, order = frame.dtype != np.uint8, _RAW[self.encoding].order if self.raw else "rgb"
            height, width = frame.shape[:2]
            return Camera(name, key, "raw", height, width, frame.dtype.name, depth, order)
        codec, size = str(frames.sniff_codec(frame)), frames.frame_size(frame)
        if codec == "png" and frame[_PNG_DEPTH_AND_COLOUR] == b"\x10\0":
            return Camera(name, key, codec, *size, "uint16", depth=True)
        # OpenCV was then given RGB, which it takes for BGR.
        swapped = "compressed rgb" in self.encoding
        return Camera(name, key, codec, *size, channel_order="bgr" if swapped else "rgb")

    def frame(self) -> Frame:
        """Give a JPEG or a PNG as it is, and pixels for all else. Raises as `camera` does."""
        if self.raw:
            return _raw(self.data, self.encoding, *self.raw)
        source = self.encoding.partition(";")[0].strip()
        if "compresseddepth" in self.encoding:
            return _depth(bytes(self.data), source, self.encoding.endswith("rvl"))
        data = bytes(self.data)
        if not (codec := frames.sniff_codec(data)):
            if re.search("jpe?g|png", self.encoding) or not (data and self.encoding):
                raise ValueError("it is neither a JPEG nor a PNG" if data else "it is empty")
            raise NotRead(f"its images' format, '{self.encoding}', is not read")
        mosaic = source.startswith("bayer") and not re.search("(bgr|rgb)", self.encoding[10:])
        if mosaic and source in _RAW:
            return _to_rgb(_eight_bits(_one_channel(data)), _RAW[source].ffmpeg)
        if codec == "png" and data[_PNG_DEPTH_AND_COLOUR] in (b"\x10\2", b"\x10\6"):
            return _eight_bits(frames.decompress(data, Camera("", "", codec, 0, 0)))
        return data


def _raw(data: Payload, encoding: str, height: int, width: int, step: int, big: bool) -> Array:
    if encoding not in _RAW:
        if not (encoding and height):
            raise ValueError("it is empty")
        raise NotRead(f"its images' encoding, '{encoding}', is not read")
    form = _RAW[encoding]
    dtype = np.dtype(form.dtype)
    rows = height * 3 // 2 if form.ffmpeg.startswith("nv") else height
    used = width * form.channels * dtype.itemsize
    step = used if len(data) == rows * used else step  # Some drivers state a wrong step.
    if not 0 < used <= step or not 0 < rows * step <= len(data):
        raise ValueError(
            f"it has {len(data):,} bytes, which do not fit {height}×{width} {encoding}"
        )
    strides = step, form.channels * dtype.itemsize, dtype.itemsize
    stored = dtype.newbyteorder(">" if big else "<")
    pixels = np.ndarray((rows, width, form.channels), stored, data, 0, strides).astype(dtype)
    if form.ffmpeg:
        return _to_rgb(_eight_bits(pixels), form.ffmpeg)
    return pixels[..., 0] if form.channels == 1 else _eight_bits(pixels)


def _eight_bits(pixels: Array) -> Array:
    return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels


def _to_rgb(pixels: Array, format: str) -> Array:
    import av

    from robofeed.images.resizing import one_thread

    if format == "uyvy422":  # PyAV takes arrays of only one order of each pair.
        pixels, format = pixels[..., ::-1], "yuyv422"
    if format == "nv21":
        colour = pixels[len(pixels) * 2 // 3 :].reshape(-1, 2)
        colour[:], format = colour[:, ::-1].copy(), "nv12"
    if pixels.shape[1] % 2 or (format.startswith("bayer") and len(pixels) % 2):
        raise ValueError(f"{format} needs an even size")
    planes = pixels if format == "yuyv422" else pixels.reshape(pixels.shape[:2])
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(planes), format=format)
    return frame.reformat(format="rgb24", **one_thread()).to_ndarray().copy()


def _one_channel(data: bytes) -> Array:
    pixels = frames.decompress(data, Camera("", "", "", 0, 0, depth=True))
    return np.atleast_3d(pixels)[..., 0]


def _depth(data: bytes, source: str, rvl: bool) -> Frame:
    if len(data) < _DEPTH_HEADER.size + 8:
        raise ValueError("it is cut short")
    image = data[_DEPTH_HEADER.size :]
    if source != "32fc1":
        return _from_rvl(image) if rvl else image
    inverse = _from_rvl(image) if rvl else _one_channel(image)
    scale, offset = map(np.float32, _DEPTH_HEADER.unpack_from(data))
    with np.errstate(divide="ignore"):
        return np.where(inverse == 0, np.float32("nan"), scale / (inverse - offset))


def _from_rvl(data: bytes) -> Array:
    """Decode RVL: runs of zeros and of differences, as numbers of three bits to a nibble."""
    width, height = struct.unpack_from("<II", data)
    words = np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8)
    nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)).ravel() & 15
    ends = np.flatnonzero(nibbles < 8) + 1
    if not (len(ends) and 0 < height * width <= 1 << 26):
        raise ValueError("its RVL data is damaged")
    starts = np.concatenate([[0], ends[:-1]])
    shifts = 3 * (np.arange(ends[-1]) - np.repeat(starts, ends - starts))
    numbers = np.add.reduceat((nibbles[: ends[-1]] & 7).astype(np.int64) << shifts, starts)
    changes, known = np.zeros(height * width, np.int64), np.zeros(height * width, bool)
    at = pixel = 0
    while pixel < len(known):
        zeros, count = numbers[at : at + 2].tolist()
        pixel, at = pixel + zeros, at + 2
        if pixel + count > len(known) or at + count > len(numbers):
            raise ValueError("its RVL data is damaged")
        changes[pixel : pixel + count], known[pixel : pixel + count] = (
            numbers[at : at + count],
            True,
        )
        pixel, at = pixel + count, at + count
    values: Array = np.cumsum((changes >> 1) ^ -(changes & 1)) * known
    return values.astype(np.uint16).reshape(height, width)
