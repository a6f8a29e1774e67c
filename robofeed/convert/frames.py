"""A camera's frames on their way into a file, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.writing.base import PACKETS
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, ChannelOrder
from robofeed.images.recoding import Frames

if TYPE_CHECKING:
    from robofeed.formats.lerobot.packets import PacketRun


@dataclass(frozen=True)
class CameraFrames:
    """One camera over the steps of one episode: the `FrameSource` that writers are given."""

    episode: EpisodeReader
    camera: Camera
    settings: Frames
    treatment: str
    order: ChannelOrder = "rgb"

    @cached_property
    def packets(self) -> "PacketRun | None":
        if self.treatment != PACKETS:
            return None
        if isinstance(run := find_packets(self.episode, self.camera), str):
            raise self.episode.fault(f"'{self.camera.key}' has changed: {run}", "Run again.")
        return run

    def pixels(self, step: int) -> Array:
        recording, camera = self.episode.recording, self.camera
        row = int(self.episode.camera_rows(camera)[step])
        pixels = self.episode.pixels(camera, row)
        if self.settings.size:
            return frames.resize(pixels, *self.settings.size)
        if pixels.shape[:2] != (camera.height, camera.width):
            raise recording.fault(
                f"frame {row} of '{camera.key}' is {pixels.shape[0]}x{pixels.shape[1]}, "
                f"unlike the first, which is {camera.height}x{camera.width}",
                "Give all frames one size with `--resize`.",
            )
        return pixels

    def encoded(self) -> Iterator[bytes]:
        return map(self.encode, range(len(self.episode)))

    def encode(self, step: int) -> bytes:
        if self.treatment == "copy":
            frame = self.episode.encoded(self.camera, step)
            if isinstance(frame, bytes) and frames.sniff_codec(frame) in ("jpeg", "png"):
                return frame
        pixels = self.pixels(step)
        if self.order == "bgr" and not self.camera.depth:
            pixels = np.ascontiguousarray(pixels[..., ::-1])
        if self.treatment == "jpeg":
            return self.settings.jpeg(pixels)
        import imagecodecs

        if self.treatment == "tiff":
            return _tiff(pixels[..., 0])
        return bytes(imagecodecs.png_encode(pixels, level=1))


def find_packets(episode: EpisodeReader, camera: Camera) -> "PacketRun | str":
    """Give the video packets of an episode's steps, or the reason why they cannot be copied."""
    if not frames.is_video(camera):
        return "not every episode has it as video"
    if not isinstance(episode.recording, LeRobotRecording):
        return "only LeRobot's videos are copied"
    if (camera.channel_order, camera.flip) != ("rgb", "none"):
        return "the recipe flips it or swaps its colours"
    from robofeed.formats.lerobot.packets import find_run  # Imports PyAV.

    return find_run(episode.recording, camera.key, episode.camera_rows(camera))


def _tiff(pixels: Array) -> bytes:
    from io import BytesIO

    from PIL import Image

    stream = BytesIO()
    Image.fromarray(pixels).save(stream, "TIFF", compression="tiff_adobe_deflate")
    return stream.getvalue()
