"""Stands in for the LeRobot module that openpi's data loader imports. A `repo_id` is a profile."""

import os
from collections.abc import Mapping, Sequence

from robofeed.compat import lerobot
from robofeed.compat.lerobot.segments import Segments
from robofeed.compat.lerobot.source import is_dataset_path, open_source
from robofeed.profile import ProfileSource, load_profile

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata"]


class LeRobotDatasetMetadata:
    """The rate, and the tasks by their index, as the LeRobot that openpi pins has them."""

    def __init__(self, repo_id: str) -> None:
        survey = Segments(open_source(_data(repo_id), held_out=False)).survey
        self.fps = survey.fps
        self.tasks = dict(enumerate(survey.tasks))


class LeRobotDataset(lerobot.LeRobotDataset):
    """The items of a profile, or of a dataset's path."""

    def __init__(
        self, repo_id: str, delta_timestamps: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        super().__init__(_data(repo_id), delta_timestamps)


def _data(repo_id: str) -> ProfileSource:
    """Under `robofeed train`, the name of the run's profile means its frozen copy."""
    if (of_run := os.environ.get("ROBOFEED_PROFILE")) and not is_dataset_path(repo_id):
        frozen = load_profile(of_run)
        return frozen if frozen.name == repo_id else repo_id
    return repo_id
