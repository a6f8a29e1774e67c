"""The reader that LeRobot builds for a dataset whose `storage_format` is robofeed's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lerobot.datasets import register_dataset_reader
from lerobot.datasets.dataset_reader import BaseDatasetReader

from robofeed.compat.lerobot.dataset import DeltaTimestamps, Item, LeRobotDataset
from robofeed.errors import UsageError

_FORMAT = "robofeed"
_served: dict[Path, LeRobotDataset] = {}


@contextmanager
def serving(dataset: LeRobotDataset) -> Iterator[Path]:
    """Give a `root` at which LeRobot's own classes, in this process, find the dataset."""
    register_dataset_reader(_FORMAT, __name__)
    with TemporaryDirectory(prefix="robofeed-") as folder:
        dataset.meta.write(root := Path(folder), _FORMAT)
        _served[root] = dataset
        try:
            yield root
        finally:
            del _served[root]


class Reader(BaseDatasetReader):  # type: ignore[misc]
    """Hands LeRobot's windows, episodes and transforms on to the dataset that is served."""

    def __init__(
        self,
        root: str | Path,
        episodes: list[int] | None,
        delta_timestamps: DeltaTimestamps | None,
        image_transforms: Any,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        **unused: Any,
    ) -> None:
        arrangement = delta_timestamps, episodes, image_transforms, tolerance_s, return_uint8
        self._dataset = _served[Path(root)]._view(*arrangement)
        self.episodes = self._dataset.episodes
        if depth_output_unit != "mm" and self._dataset.meta.depth_keys:
            raise UsageError("Depth is in millimetres.", fix="Leave `depth_output_unit` out.")

    @property
    def num_frames(self) -> int:
        return self._dataset.num_frames

    @property
    def num_episodes(self) -> int:
        return self._dataset.num_episodes

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int] | None:
        return self._dataset.absolute_to_relative_idx

    def get_item(self, idx: int) -> Item:
        return self._dataset[idx]

    def set_image_transforms(self, image_transforms: Any) -> None:
        self._dataset.image_transforms = image_transforms

    def clear_image_transforms(self) -> None:
        self._dataset.image_transforms = None


def localize_root(repo_id: str | None, root: str | Path, *args: Any, **options: Any) -> Path:
    """LeRobot offers every reader the roots that are URLs. None of them is ours."""
    raise FileNotFoundError(root)


DATASET_READER = Reader
