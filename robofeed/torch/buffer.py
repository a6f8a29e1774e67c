"""`BufferDataset`: an endless stream of samples from the shuffle buffer."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from robofeed.feed.buffer.reader import BufferReader
from robofeed.feed.scaling import Normalize
from robofeed.feed.transform import Transform
from robofeed.profile import ProfileSource, load_profile
from robofeed.torch.batches import finisher


class BufferDataset(IterableDataset[Any]):
    """Draws at random from a profile's buffer, while `robofeed refill` replaces what is drawn.

    Any number of ranks and loader workers may draw at once, and no two get the same sample.

    Args:
        profile: A profile's name or file, or its content as a dict.
        normalize: As for `robofeed.Samples`.
        transform: Is given each sample's dict, and returns what the loader should get.
    """

    def __init__(
        self,
        profile: ProfileSource,
        *,
        normalize: Normalize = None,
        transform: Transform | None = None,
    ) -> None:
        loaded = load_profile(profile)
        self._reader = BufferReader(loaded, normalize)
        self._finish = finisher(transform, loaded.seed)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        for item in self._reader.draw(watch=worker is None or worker.id == 0):
            yield self._finish(item)
