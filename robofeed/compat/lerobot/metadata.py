"""`dataset.meta`, with the members of LeRobot's `LeRobotDatasetMetadata` that a reader needs."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robofeed.compat.lerobot.features import is_depth, numbering
from robofeed.compat.lerobot.segments import Segments
from robofeed.compat.lerobot.statistics import compute_statistics, recorded_statistics
from robofeed.convert.inheriting import read_meta
from robofeed.formats.lerobot import language
from robofeed.formats.lerobot.writer import LeRobot3, tasks_table
from robofeed.images.frames import Array

_METRE = 1000


class EpisodeRows:
    """A table in which `rows["length"]` is a column and `rows[3]` a row, as in `datasets`."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.column_names: list[str] = table.column_names

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self.table.to_pylist()

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, str):
            return self.table[key].to_pylist()
        return self.table.slice(range(len(self))[key], 1).to_pylist()[0]


class Metadata:
    """Describes the items of a `LeRobotDataset`. The constructor is private."""

    def __init__(self, segments: Segments) -> None:
        self._segments = segments
        survey = segments.survey
        self.repo_id = segments.source.name
        self.fps = survey.fps
        self.robot_type = survey.robot_type
        self.features = {key: dict(f.description) for key, f in survey.features.items()}
        self.features |= numbering()
        self.total_episodes = len(segments)
        self.total_frames = int(segments.borders[-1])
        self.total_tasks = len(survey.tasks)

    @property
    def camera_keys(self) -> list[str]:
        return self._keys_of("image", "video")

    @property
    def image_keys(self) -> list[str]:
        return self._keys_of("image")

    @property
    def video_keys(self) -> list[str]:
        return self._keys_of("video")

    @property
    def depth_keys(self) -> list[str]:
        return [key for key, feature in self.features.items() if is_depth(feature)]

    @property
    def has_language_columns(self) -> bool:
        return any(key in self.features for key in language.COLUMNS)

    @property
    def names(self) -> dict[str, Any]:
        return {key: feature.get("names") for key, feature in self.features.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: feature["shape"] for key, feature in self.features.items()}

    @cached_property
    def tasks(self) -> Any:
        """A pandas `DataFrame` of `task_index`, indexed by the task's text. Needs pandas."""
        return tasks_table(self._segments.survey.tasks).to_pandas().rename_axis("task")

    def get_task_index(self, task: str) -> int | None:
        return self._segments.task_numbers.get(task)

    @cached_property
    def episodes(self) -> EpisodeRows:
        """LeRobot's columns, and the `dataset` and `id` that robofeed knows each episode by."""
        segments, borders = self._segments.survey.segments, self._segments.borders
        tables = self._segments.source.tables
        columns = {
            "episode_index": np.arange(len(segments)),
            "tasks": [list(segment.tasks) for segment in segments],
            "length": np.diff(borders),
            "dataset_from_index": borders[:-1],
            "dataset_to_index": borders[1:],
            "dataset": [tables[segment.table].name for segment in segments],
            "id": [segment.id for segment in segments],
        }
        return EpisodeRows(pa.table(columns))

    @cached_property
    def stats(self) -> dict[str, dict[str, Array]]:
        """Each feature's `min`, `max`, `mean`, `std`, `count` and `q01` to `q99`; on first use."""
        recorded = recorded_statistics(self._segments)
        found = recorded or compute_statistics(self._segments)
        stats = {k: {name: np.atleast_1d(v) for name, v in own.items()} for k, own in found.items()}
        for key in self._in_metres() & (recorded or {}).keys():
            stats[key] = {
                name: v * (1 if name == "count" else _METRE) for name, v in stats[key].items()
            }
        return stats

    def write(self, folder: Path, storage_format: str) -> None:
        """Write a `meta` folder that LeRobot opens, and that names the reader of its items."""
        source, features = self._segments.source, dict(self.features)
        for key in self._in_metres():
            features[key] = features[key] | {"info": features[key]["info"] | {"depth_unit": "mm"}}
        info: dict[str, Any] = {
            "codebase_version": LeRobot3.version,
            "storage_format": storage_format,
            "splits": {"train": f"0:{self.total_episodes}"},
            "features": features,
        }
        counts = ("fps", "robot_type", "total_episodes", "total_frames", "total_tasks")
        info |= {name: getattr(self, name) for name in counts}
        if self.has_language_columns and source.tables[0].format == "lerobot":
            info["tools"] = read_meta(source.tables[0]).info.get("tools")
        (folder / "meta/episodes/chunk-000").mkdir(parents=True)
        (folder / "meta/info.json").write_text(json.dumps(info))
        (folder / "meta/stats.json").write_text(json.dumps(self.stats, default=np.ndarray.tolist))
        pq.write_table(tasks_table(self._segments.survey.tasks), folder / "meta/tasks.parquet")
        pq.write_table(self.episodes.table, folder / "meta/episodes/chunk-000/file-000.parquet")

    def _keys_of(self, *dtypes: str) -> list[str]:
        return [key for key, feature in self.features.items() if feature["dtype"] in dtypes]

    def _in_metres(self) -> set[str]:
        """The depth cameras that were recorded in metres. Items and statistics are millimetres."""
        units = {k: (self.features[k].get("info") or {}).get("depth_unit") for k in self.depth_keys}
        return {key for key, unit in units.items() if unit == "m"}
