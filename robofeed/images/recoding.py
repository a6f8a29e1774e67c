"""The frame options of a conversion: codec, quality and size."""

import re
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from robofeed.errors import UsageError, suggest
from robofeed.images.frames import Array, Camera

CODECS = ("keep", "lossless", "raw", "jpeg", "link", "av1", "h264", "ffv1")
JPEG_QUALITY = 95
_LARGEST_SIDE = 16384


@dataclass(frozen=True)
class Frames:
    """`--frames`, `--quality` and `--resize`."""

    codec: str = "keep"
    quality: int | None = None
    size: tuple[int, int] | None = None
    """Height and width."""
    _chroma: ClassVar[str] = "444"
    """Colour at full resolution, as subsampling would harm BGR frames more than RGB ones."""

    def __post_init__(self) -> None:
        if self.codec not in CODECS:
            raise UsageError(
                f"There is no `--frames {self.codec}`.", fix=suggest(self.codec, CODECS)
            )
        if self.quality is not None and self.codec not in ("jpeg", "av1", "h264"):
            raise UsageError(
                f"`--frames {self.codec}` has no quality.",
                fix="Add `--frames jpeg`, or leave `--quality` out.",
            )
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise UsageError(f"{self.quality} is not a quality.", fix="Give one from 1 to 100.")
        if self.size and self.codec == "link":
            raise UsageError(
                "`--frames link` stores no frames, so it cannot resize them.",
                fix="Leave `--resize` out; a loader can resize as it reads.",
            )
        if self.size and not all(1 <= side <= _LARGEST_SIDE for side in self.size):
            raise UsageError(
                "{}x{} is not a size of frames.".format(*self.size),
                fix=f"Give a height and a width from 1 to {_LARGEST_SIDE}.",
            )

    @classmethod
    def asked(cls, codec: str | None, quality: int | None, resize: str | None) -> "Frames | None":
        """Parse the flags. Returns None if none is given, so a destination keeps its settings."""
        if (codec, quality, resize) == (None, None, None):
            return None
        if resize is None:
            return cls(codec or "keep", quality)
        if not (match := re.fullmatch(r"([0-9]{1,6})(?:[xX×]([0-9]{1,6}))?", resize)):
            raise UsageError(
                f"'{resize}' is not a size of frames.", fix="Give HEIGHTxWIDTH, as in 240x320."
            )
        return cls(codec or "keep", quality, (int(match[1]), int(match[2] or match[1])))

    @classmethod
    def recorded(cls, record: dict[str, Any]) -> "Frames":
        size = record["size"]
        return cls(record["codec"], record["quality"], (size[0], size[1]) if size else None)

    def record(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        quality = f" --quality {self.quality}" if self.quality else ""
        resize = " --resize {}x{}".format(*self.size) if self.size else ""
        return f"--frames {self.codec}{quality}{resize}"

    def size_of(self, camera: Camera) -> tuple[int, int]:
        return self.size or (camera.height, camera.width)

    def keeps_size(self, camera: Camera) -> bool:
        return self.size in (None, (camera.height, camera.width))

    def to_jpeg(self, camera: Camera) -> bool:
        """Whether to encode as JPEG: never depth, and a JPEG only for a new size or quality."""
        suits = camera.codec == "jpeg" and self.quality is None and self.keeps_size(camera)
        return self.codec == "jpeg" and not camera.depth and not suits

    def jpeg(self, pixels: Array) -> bytes:
        import simplejpeg

        quality = self.quality or JPEG_QUALITY
        return bytes(simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=self._chroma))


class PreparedFrames(Frames):
    """A profile's `prepared`. Its frames are always RGB, and with 4:2:0 a JPEG decodes sooner."""

    _chroma = "420"
