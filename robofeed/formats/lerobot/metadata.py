"""Read LeRobot's `meta` folder. Only `info.json` is required."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from robofeed.errors import DataError
from robofeed.formats.faults import Malformed
from robofeed.formats.lerobot.parquet import read_records
from robofeed.support.remote.paths import as_path
from robofeed.support.sources import File, Folder, reading

VERSIONS = ("v2.0", "v2.1", "v3.0")

_COPY_AGAIN = "Correct it, or copy it again from the dataset's source."
_RANGE = re.compile(r"([0-9]+):([0-9]+)")


class FeatureInfo(BaseModel):
    """A feature as `info.json` describes it."""

    model_config = ConfigDict(extra="allow")

    dtype: str = ""
    shape: list[int | None] = []
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def details(self) -> dict[str, Any]:
        merged = {**(self.video_info or {}), **(self.info or {})}
        return {name.removeprefix("video."): value for name, value in merged.items()}

    @property
    def frame_size(self) -> tuple[int, int]:
        sizes = [size or 0 for size in (*self.shape, 0, 0, 0)]
        channels_first = 0 < sizes[0] <= 4 < sizes[2]
        return (sizes[1], sizes[2]) if channels_first else (sizes[0], sizes[1])


class Info(BaseModel):
    """`meta/info.json`."""

    model_config = ConfigDict(extra="allow")

    codebase_version: str
    storage_format: str | None = None
    fps: float | None = Field(None, gt=0, allow_inf_nan=False)
    robot_type: str | None = None
    total_episodes: int | None = None
    total_frames: int | None = None
    splits: dict[str, Any] | None = None
    data_path: str | None = None
    video_path: str | None = None
    features: dict[str, FeatureInfo] = {}

    def split_ranges(self, notes: list[str]) -> dict[str, range]:
        """Return each split's episodes. A single split of all episodes also covers later ones."""
        ranges = {}
        for name, text in (self.splits or {}).items():
            if match := _RANGE.fullmatch(str(text)):
                ranges[name] = range(int(match[1]), int(match[2]))
            else:
                notes.append(f"Passed over the split '{name}', as {text!r} is not START:END.")
        if list(ranges.values()) == [range(self.total_episodes or 0)]:
            return dict.fromkeys(ranges, range(1 << 62))
        return ranges


def read_info(folder: Folder) -> Info:
    if (file := folder.find("meta/info.json")) is None:
        raise DataError(
            f"{folder.path}: this LeRobot dataset has no meta/info.json.",
            fix="Copy that file from the dataset's source.",
        )
    with reading(file):
        try:
            info = Info.model_validate(json.loads(file.read_bytes()))
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            message = f"{file.path}: this is not as LeRobot writes it ({cause})."
            raise DataError(message, fix=_COPY_AGAIN) from None
    if info.codebase_version not in VERSIONS:
        raise DataError(
            f"{file.path}: LeRobot {info.codebase_version} is not supported.",
            fix=f"Convert it with LeRobot's own script to one of {', '.join(VERSIONS)}.",
        )
    if info.storage_format not in (None, "lerobot"):
        raise DataError(
            f"{file.path}: its `storage_format` is '{info.storage_format}', and robofeed reads "
            "only LeRobot's default storage, Parquet and MP4.",
            fix="Use the Parquet and MP4 dataset that this one was converted from.",
        )
    return info


def read_tasks(folder: Folder, packed: bool, notes: list[str]) -> dict[int, str]:
    """Return the task texts by index. In v3.0 the text is a pandas index, of any column name."""
    tasks = {}
    name = "meta/tasks.parquet" if packed else "meta/tasks.jsonl"
    for record in _records(name, folder.find(name), "task_index", notes):
        texts = (record.get("task"), *record.values())
        if (text := next((text for text in texts if isinstance(text, str)), None)) is not None:
            tasks[record["task_index"]] = text
    return tasks


def read_episodes(folder: Folder, packed: bool, notes: list[str]) -> dict[int, dict[str, Any]]:
    """Return each episode's record, without its statistics."""
    files = {"meta/episodes.jsonl": folder.find("meta/episodes.jsonl")}
    if packed:
        below = folder.folders["meta"].folders.get("episodes")
        found = (file for inner in (below.walk() if below else ()) for file in inner.files.values())
        tables = (file for file in found if file.name.endswith(".parquet"))
        files = {str(as_path(file.path).relative_to(folder.path)): file for file in tables}
    return {
        record["episode_index"]: record
        for name, file in (files or {"meta/episodes": None}).items()
        for record in _records(name, file, "episode_index", notes)
    }


def _records(name: str, file: File | None, number: str, notes: list[str]) -> list[dict[str, Any]]:
    """Return the records that have the integer field `number`, and note how many do not."""
    if file is None or file.size < 0:
        notes.append(f"There is no {name}.")
        return []
    try:
        records = list(read_records(file) if name.endswith(".parquet") else _lines(file))
    except Malformed as error:
        notes.append(f"Passed over {name}: {error}.")
        return []
    if not records:
        notes.append(f"{name} is empty.")
    sound = [r for r in records if isinstance(r, dict) and type(r.get(number)) is int]
    if damaged := len(records) - len(sound):
        notes.append(f"Passed over {damaged} damaged record(s) of {name}.")
    return sound


def _lines(file: File) -> Iterator[Any]:
    for line in filter(bytes.strip, file.read_bytes().splitlines()):
        try:
            yield json.loads(line)
        except (ValueError, RecursionError):
            yield None  # `_records` counts it as damaged.
