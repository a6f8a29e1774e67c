"""Encode frames as video, with the settings that LeRobot and Robo-DM use."""

import os
from fractions import Fraction

import av
from av.container import OutputContainer

from robofeed.images.frames import Array
from robofeed.images.recoding import Frames

CODECS = ("av1", "h264", "ffv1")
_ENCODERS = {"av1": "libsvtav1", "h264": "libx264", "ffv1": "ffv1"}
_RATE_FACTORS = {"av1": (30, 63), "h264": (23, 51)}
"""Each codec's default and maximum CRF."""


class VideoTrack:
    """Encodes a video stream, with a keyframe every 2 frames for fast random access."""

    def __init__(
        self,
        container: OutputContainer,
        codec: str,
        settings: Frames,
        size: tuple[int, int],
        rate: Fraction,
        tick: Fraction,
    ) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # Errors only.
        stream = container.add_stream(_ENCODERS[codec], rate, options=_options(codec, settings))
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width = size
        # FFV1 is exact only without a conversion to YUV, and its encoder has no rgb24.
        stream.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        stream.codec_context.thread_count = 1
        stream.codec_context.time_base = tick
        self.stream = stream
        self._container = container
        self._tick = tick

    def add(self, pixels: Array, time: int) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts, frame.time_base = time, self._tick
        self._container.mux(self.stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self.stream.encode())


def _options(codec: str, settings: Frames) -> dict[str, str]:
    if codec == "ffv1":
        return {"g": "1"}
    factor, worst = _RATE_FACTORS[codec]
    if settings.quality:
        factor = max(1, round(worst * (100 - settings.quality) / 100))
    own = {"preset": "12", "svtav1-params": "lp=1"} if codec == "av1" else {"bf": "0"}
    return {"g": "2", "crf": str(factor), **own}
