"""LeRobot's pixel encodings: images inside Parquet, and depth as 12-bit video."""

import math
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from robofeed.images.frames import Array, Camera, Frame, sniff_codec

_TOP_CODE = 4095
_DEFAULT_SCALE = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5}
_DEPTH_MODES = {"F": "float32", "I": "int32", "I;16": "uint16"}


class DepthScale(NamedTuple):
    """The quantisation of depth in metres to a video's 12-bit values."""

    low: float
    high: float
    shift: float
    logarithmic: bool

    @classmethod
    def declared(cls, details: dict[str, Any]) -> "DepthScale | None":
        """Return a depth video's scale. As in LeRobot, what is not stated takes its default."""
        if not details.get("is_depth_map"):
            return None
        low, high, shift = (
            float(details[name]) if isinstance(details.get(name), int | float) else default
            for name, default in _DEFAULT_SCALE.items()
        )
        return cls(low, high, shift, bool(details.get("use_log", True)))

    @staticmethod
    def is_stated(details: dict[str, Any]) -> bool:
        return all(isinstance(details.get(name), int | float) for name in _DEFAULT_SCALE)

    def millimetres(self, codes: Array) -> Array:
        share = codes / _TOP_CODE
        if self.logarithmic:
            low, high = (math.log(end + self.shift) for end in (self.low, self.high))
            metres = np.exp(low + share * (high - low)) - self.shift
        else:
            metres = self.low + share * (self.high - self.low)
        return np.asarray(np.rint(metres * 1000).clip(0, 65535), np.uint16)


def video_format(camera: Camera, scale: DepthScale | None) -> str:
    """Return the pixel format, by FFmpeg's name, in which a camera's video is decoded."""
    if not camera.depth:
        return "rgb24"
    return "gray12le" if scale else "gray16le" if camera.dtype == "uint16" else "gray"


def image_camera(name: str, key: str, first: bytes) -> Camera:
    """Describe a column of images by its first. Raises `ValueError`."""
    with _opened(first) as image:
        dtype = _DEPTH_MODES.get(image.mode, "uint8")
        codec = sniff_codec(first) or "raw"
        dtype = "uint16" if codec == "png" and dtype != "uint8" else dtype
        depth = dtype != "uint8" or ("depth" in key and image.mode == "L")
        return Camera(name, key, codec, image.height, image.width, dtype, depth)


def image_frame(data: bytes, camera: Camera) -> Frame:
    """Leave a JPEG or PNG encoded, and decode a TIFF, which holds depth. Raises `ValueError`."""
    if camera.codec != "raw":
        return data
    with _opened(data) as image:
        try:
            return np.array(image)
        except OSError as error:
            raise ValueError(str(error)) from None


def _opened(data: bytes) -> Any:
    from PIL import Image

    try:
        return Image.open(BytesIO(data), formats=("JPEG", "PNG", "TIFF"))
    except (OSError, Image.DecompressionBombError):
        raise ValueError("its header is not that of a JPEG, PNG or TIFF") from None
