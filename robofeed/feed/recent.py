"""An LRU cache of open episodes, bounded in memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from robofeed.data.reader import EpisodeReader
from robofeed.images.frames import LOSSLESS

Kept = TypeVar("Kept")

_BUDGET_BYTES = 128 << 20
_EPISODE_BYTES = 32 << 10
_STEP_BYTES = 200
"""A reader may keep where each frame lies."""
_FEW = 16
_ONE_BY_ONE = ("jpeg", "png", LOSSLESS)


class RecentEpisodes(Generic[Kept]):
    """Caches a value for each episode. A pickled copy starts empty."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Kept, int]] = OrderedDict()
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentEpisodes, ()

    def get(self, key: Hashable, make: Callable[[], tuple[Kept, EpisodeReader]]) -> Kept:
        """Give the cached value, or call `make`, which also returns the episode for sizing."""
        if found := self._kept.pop(key, None):
            self._kept[key] = found
            return found[0]
        kept, episode = make()
        self._kept[key] = kept, (size := _size(episode))
        self._bytes += size
        while self._bytes > _BUDGET_BYTES and len(self._kept) > 1:
            self._bytes -= self._kept.popitem(last=False)[1][1]
        return kept


def _size(episode: EpisodeReader) -> int:
    vectors = sum(3 * field.values.nbytes for field in episode.cached.values())
    size = _EPISODE_BYTES + _STEP_BYTES * len(episode) + vectors
    if all(camera.codec in _ONE_BY_ONE for camera in episode.recording.cameras.values()):
        return size
    # A reader of video or of raw frames may hold a decoder, or many frames that came together.
    return max(size, _BUDGET_BYTES // _FEW)
