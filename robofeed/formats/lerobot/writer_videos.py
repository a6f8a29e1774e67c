"""Write one camera's videos: from copied packets, or by encoding frames."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from robofeed.formats.lerobot.packets import PacketTrack
from robofeed.formats.writing.base import FrameSource, OutputEpisode
from robofeed.formats.writing.video import VideoTrack
from robofeed.images.frames import Array

Locate = Callable[[OutputEpisode], tuple[dict[str, int], Path]]
"""Gives the numbers in the path of a video that starts with an episode, and that path."""


class CameraVideos:
    """Appends episodes to a video, and starts a new file where their packets cannot follow."""

    def __init__(self, locate: Locate, size: tuple[int, int], rate: Fraction) -> None:
        self._locate, self._size, self._rate = locate, size, rate
        self._files = ExitStack()
        self._track: PacketTrack | VideoTrack | None = None
        self._place: dict[str, int] = {}
        self._encoded = 0

    def add(
        self, take: OutputEpisode, feed: FrameSource, sampled: set[int], where: dict[str, Any]
    ) -> Iterator[Array]:
        """Add an episode, yield the sampled frames, and note its file and first frame."""
        if run := feed.packets:
            if not (isinstance(self._track, PacketTrack) and self._track.fits(run)):
                self._track = PacketTrack(self._open(take), run, self._rate)
            where |= {"place": self._place, "first_frame": self._track.add(run)}
            yield from map(feed.pixels, sorted(sampled))
            return
        if not isinstance(self._track, VideoTrack):
            how = feed.treatment, feed.settings, self._size, self._rate, 1 / self._rate
            self._track, self._encoded = VideoTrack(self._open(take), *how), 0
        where |= {"place": self._place, "first_frame": self._encoded}
        for step in range(take.steps):
            self._track.add(pixels := feed.pixels(step), self._encoded)
            self._encoded += 1
            if step in sampled:
                yield pixels

    def finish(self) -> None:
        if isinstance(self._track, VideoTrack):
            self._track.flush()
        self.close()

    def close(self) -> None:
        self._files.close()

    def _open(self, take: OutputEpisode) -> OutputContainer:
        self.finish()
        self._place, path = self._locate(take)
        path.parent.mkdir(parents=True, exist_ok=True)
        return self._files.enter_context(av.open(str(path), "w"))
