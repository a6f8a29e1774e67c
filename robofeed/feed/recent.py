"""LRU caches of episodes, bounded in memory."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

from robofeed.data.reader import EpisodeReader
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.store.recording import StoredRecording
from robofeed.images.frames import LOSSLESS, Camera, is_video

Kept = TypeVar("Kept")

_OPEN_BYTES = 128 << 20
_EPISODE_BYTES = 32 << 10
_FRAME_BYTES = 64
"""A reader may keep where each frame lies."""
_FEW = 16
_ONE_BY_ONE = ("jpeg", "png", LOSSLESS)

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Cache(Generic[Kept]):
    """Keeps the most recently used values. Threads may share it; a pickled copy starts empty."""

    def __init__(self, budget: int = _OPEN_BYTES) -> None:
        self._budget = budget
        self._kept: OrderedDict[Hashable, tuple[Kept, int]] = OrderedDict()
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._budget,)

    def get(self, key: Hashable) -> Kept | None:
        with _lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: Hashable, value: Kept, size: int) -> None:
        dropped = []  # Freed outside the lock, as that may close files.
        with _lock:
            if key not in self._kept:
                self._kept[key] = value, size
                self._bytes += size
            while self._bytes > self._budget and len(self._kept) > 1:
                dropped.append(self._kept.popitem(last=False)[1])
                self._bytes -= dropped[-1][1]


class RecentEpisodes(Generic[Kept]):
    """Caches a value that holds an open episode, for each episode."""

    def __init__(self) -> None:
        self._cache: Cache[Kept] = Cache()

    def get(self, key: Hashable, make: Callable[[], tuple[Kept, EpisodeReader]]) -> Kept:
        """Give the cached value, or call `make`, which also returns the episode for sizing."""
        if (kept := self._cache.get(key)) is None:
            kept, episode = make()
            vectors = sum(3 * field.values.nbytes for field in episode.cached.values())
            cameras = episode.recording.cameras.values()
            self._cache.put(key, kept, vectors + open_bytes(episode, cameras))
        return kept


def open_bytes(episode: EpisodeReader, cameras: Collection[Camera]) -> int:
    """Estimate the memory that an open recording holds once these cameras have been read."""
    recording = episode.recording
    if isinstance(recording, StoredRecording):
        heavy = any(map(is_video, cameras))
    elif isinstance(recording, LeRobotRecording):
        heavy = False  # Its decoders belong to the files, and `Handle` bounds those.
    else:
        heavy = bool(recording.streams) or any(c.codec not in _ONE_BY_ONE for c in cameras)
    if heavy:  # It may hold a decoder, a bag's messages, or many raw frames that came together.
        return _OPEN_BYTES // _FEW
    return _EPISODE_BYTES + _FRAME_BYTES * len(cameras) * recording.steps
