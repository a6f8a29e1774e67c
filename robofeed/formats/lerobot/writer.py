"""LeRobot v3.0, and v2.1 for openpi."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robofeed.formats.lerobot import language
from robofeed.formats.lerobot import writer_stats as stats
from robofeed.formats.lerobot.columns import to_array
from robofeed.formats.lerobot.writer_files import (
    NUMBERING,
    column_kinds,
    depth_unit,
    open_files,
    video_keys,
)
from robofeed.formats.writing.base import (
    BatchPosition,
    Finished,
    OutputEpisode,
    Plan,
    Schema,
    Target,
)
from robofeed.formats.writing.values import TEXT, Kind
from robofeed.images.frames import Array, Camera
from robofeed.images.recoding import Frames
from robofeed.support.sources import reading

Record = dict[str, Any]

_CHUNK = 1000
_RATE = 30.0
_TASK_COLUMN = "__index_level_0__"


class _Totals:
    """Dataset-wide counts and statistics, accumulated from each batch's report."""

    def __init__(self) -> None:
        self.episodes = self.steps = 0
        self.splits: dict[str, range] = {}
        self.robots: set[object] = set()
        self.places: list[dict[str, int]] = []
        """The path fields of each data file."""
        self.stats: dict[str, stats.Stats] = {}
        self.colours: dict[str, Array] = {}

    def add(self, batch: Finished) -> None:
        report, split = batch.report(), batch.slot.split
        episodes = report["episodes"]
        first = self.splits[split].start if split in self.splits else self.episodes
        self.episodes += len(episodes)
        self.steps += sum(episode["length"] for episode in episodes)
        self.splits[split] = range(first, self.episodes)
        self.robots |= {episode["attributes"].get("robot_type") for episode in episodes}
        self.places += [place for place, _ in groupby(episode["place"] for episode in episodes)]
        for key in episodes[0]["stats"]:
            earlier = [self.stats[key]] if key in self.stats else []
            self.stats[key] = stats.pooled([*earlier, *(e["stats"][key] for e in episodes)])
        for key, weights in report["colours"].items():
            self.colours[key] = self.colours.get(key, 0) + np.array(weights)


class _LeRobot(Target):
    """Copies video packets. Other frames become images inside Parquet, or video on request."""

    reader = "lerobot"
    version: str
    data_path: str
    video_path: str
    state_key, action_key = "observation.state", "action"
    codecs = ("keep", "lossless", "jpeg", "av1", "h264")
    own_keys = (*NUMBERING, "task")
    own_attributes = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
    separator = "."
    holds_splits = holds_rate = holds_names = True
    default_rate = _RATE
    needs_tasks = True

    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        return f"observation.{'depth' if camera.depth else 'images'}.{name}"

    def array_key(self, key: str) -> str:
        return key.replace("/", ".")

    attribute_key = array_key

    def holds(self, kind: Kind) -> bool:
        numbers = kind.is_number and kind.is_plain and len(kind.shape) <= 5
        return numbers or kind in (Kind((), TEXT), Kind((1,), TEXT))

    def stored(self, kind: Kind) -> Kind:
        return kind._replace(shape=()) if kind.shape == (1,) else kind

    def holds_attribute(self, kind: Kind) -> bool:
        return not kind.shape and (
            kind.dtype == TEXT or (kind.is_number and kind.dtype != "uint64")
        )

    def holds_camera(self, camera: Camera) -> bool:
        return camera.dtype in ("uint8", "uint16", "float32")

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        if camera.depth:
            return "tiff" if camera.dtype == "float32" else "png"
        if frames.codec in ("av1", "h264"):
            return frames.codec
        return super().treatment(camera, frames, schema)

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> Record:
        episodes: list[Record] = []
        colours: dict[str, Array] = {}
        for place, run in groupby(takes, partial(self._place, slot)):
            data = out / self.data_path.format(**place)
            locate = partial(self._video, out, place, plan)
            with open_files(data, locate, plan, self.holds_language) as files:
                episodes += [{**files.add(take, colours), "place": place} for take in run]
        return {"episodes": episodes, "colours": {k: v.tolist() for k, v in colours.items()}}

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:
        totals = _Totals()
        for batch in batches:
            totals.add(batch)
        robot = next(iter(totals.robots)) if len(totals.robots) == 1 else None

        def read_episodes() -> Iterator[list[Record]]:
            for batch in batches:
                episodes = batch.report()["episodes"]
                for episode in episodes if isinstance(robot, str) else ():
                    del episode["attributes"]["robot_type"]
                yield episodes

        rate = plan.control_hz or _RATE
        info = {
            "codebase_version": self.version,
            "robot_type": robot if isinstance(robot, str) else None,
            "total_episodes": totals.episodes,
            "total_frames": totals.steps,
            "total_tasks": len(plan.tasks),
            "chunks_size": _CHUNK,
            "fps": int(rate) if rate == int(rate) else rate,
            "splits": {split: f"{r.start}:{r.stop}" for split, r in totals.splits.items()},
            "data_path": self.data_path,
            "video_path": self.video_path if video_keys(plan) else None,
        }
        (out / "meta").mkdir(exist_ok=True)
        info |= self._write_lists(out, read_episodes(), plan)
        info |= {key: value for key, value in plan.inheritance.info.items() if key not in info}
        info["features"] = _features(plan, info["fps"], self.holds_language)
        for name, file in plan.inheritance.files.items():
            with reading(file):
                content = file.read_bytes()
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(content)
        (out / "meta/info.json").write_text(json.dumps(info, indent=4))
        summary = self._statistics(totals, out, plan)
        for key in summary.keys() & plan.schema.cameras.keys():
            summary[key] |= _source_statistics(key, summary[key], plan)
        (out / "meta/stats.json").write_text(json.dumps(summary, indent=4))

    @abstractmethod
    def _place(self, slot: BatchPosition, take: OutputEpisode) -> dict[str, int]:
        """Return the numbers in the paths of an episode's files."""

    @abstractmethod
    def _write_lists(self, out: Path, batches: Iterable[list[Record]], plan: Plan) -> Record:
        """Write the episodes and the tasks, and return this version's own fields of `info.json`."""

    def _video(
        self, out: Path, place: dict[str, int], plan: Plan, key: str, take: OutputEpisode
    ) -> tuple[dict[str, int], Path]:
        """A batch may need several files of copied packets, so each has an episode's number."""
        if key in plan.schema.videos:
            place = self._place(BatchPosition(take.number, "", 0, 0), take)
        return place, out / self.video_path.format(video_key=key, **place)

    def _statistics(self, totals: _Totals, out: Path, plan: Plan) -> Record:
        """Compute exact quantiles. LeRobot's own writer averages the episodes' quantiles."""
        summary = {}
        for key, pooled in totals.stats.items():
            if key in totals.colours:
                summary[key] = stats.of_colours(totals.colours[key], pooled["count"][0])
                continue
            if key in plan.schema.cameras:
                summary[key] = pooled
                continue
            shape = np.shape(pooled["mean"])
            share = stats.MOST_QUANTILE_VALUES / (pooled["count"][0] * math.prod(shape))
            rng, rows = np.random.default_rng(0), []
            for place in totals.places:
                with pq.ParquetFile(out / self.data_path.format(**place)) as table:
                    column = table.read([key], use_threads=False).column(key).combine_chunks()
                values = to_array(column).reshape(-1, *shape)
                rows.append(values[rng.random(len(values)) < share])
            summary[key] = pooled | stats.quantiles_of_pieces(rows)
        return summary


class LeRobot3(_LeRobot):
    """A batch's episodes share a data file, and a video for each camera."""

    name, version = "lerobot", "v3.0"
    holds_lead_in = holds_depth_video = holds_language = True
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def _place(self, slot: BatchPosition, take: OutputEpisode) -> dict[str, int]:
        return {"chunk_index": slot.number // _CHUNK, "file_index": slot.number % _CHUNK}

    def _write_lists(self, out: Path, batches: Iterable[list[Record]], plan: Plan) -> Record:
        file = out / "meta/episodes/chunk-000/file-000.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        tables = (pa.Table.from_pylist([_packed(e, plan) for e in batch]) for batch in batches)
        with pq.ParquetWriter(file, (first := next(tables)).schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
        pq.write_table(tasks_table(list(plan.tasks)), out / "meta/tasks.parquet")
        return {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}


class LeRobot2(_LeRobot):
    """Each episode has its own files."""

    name, version = "lerobot-v2.1", "v2.1"
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def _place(self, slot: BatchPosition, take: OutputEpisode) -> dict[str, int]:
        return {"episode_chunk": take.number // _CHUNK, "episode_index": take.number}

    def _write_lists(self, out: Path, batches: Iterable[list[Record]], plan: Plan) -> Record:
        count = 0
        with (
            (out / "meta/episodes.jsonl").open("w") as listed,
            (out / "meta/episodes_stats.jsonl").open("w") as summaries,
            (out / "meta/tasks.jsonl").open("w") as tasks,
        ):
            for episode in chain.from_iterable(batches):
                print(json.dumps(_listed(episode)), file=listed)
                summary = {key: episode[key] for key in ("episode_index", "stats")}
                print(json.dumps(summary), file=summaries)
                count += 1
            for task, number in plan.tasks.items():
                print(json.dumps({"task_index": number, "task": task}), file=tasks)
        return {
            "total_videos": count * len(video_keys(plan)),
            "total_chunks": math.ceil(count / _CHUNK),
        }


def _packed(episode: Record, plan: Plan) -> Record:
    """Return an episode's row of v3.0's `meta/episodes`, which locates it in shared files."""
    first, length, place = episode["first_step"], episode["length"], episode["place"]
    rate = plan.control_hz or _RATE
    row = _listed(episode) | {f"data/{name}": number for name, number in place.items()}
    row |= {"dataset_from_index": first, "dataset_to_index": first + length}
    for key in video_keys(plan):
        video = episode["videos"][key]
        row |= {f"videos/{key}/{name}": number for name, number in video["place"].items()}
        row[f"videos/{key}/from_timestamp"] = video["first_frame"] / rate
        row[f"videos/{key}/to_timestamp"] = (video["first_frame"] + length) / rate
    for key, summary in episode["stats"].items():
        row |= {f"stats/{key}/{name}": value for name, value in summary.items()}
    return {**row, "meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}


def _listed(episode: Record) -> Record:
    own = {key: episode[key] for key in ("episode_index", "tasks", "length")}
    return {**own, **episode["attributes"]}


def _features(plan: Plan, fps: object, has_language: bool) -> Record:
    schema = plan.schema
    features = {key: _camera_feature(key, plan, fps) for key in schema.cameras}
    for key, kind in column_kinds(plan).items():
        dtype = "string" if kind.dtype == TEXT else kind.dtype
        dtype = "language" if has_language and key in language.COLUMNS else dtype
        source = schema.features.get(key, {})
        names = source.get("names") or list(schema.names.get(key, ())) or None
        features[key] = {**source, "dtype": dtype, "shape": kind.shape or [1], "names": names}
        features[key] |= {"fps": fps} if "fps" in source else {}
    return {key: features[key] for key in schema.features if key in features} | features


def _camera_feature(key: str, plan: Plan, fps: object) -> Record:
    camera, source = plan.schema.cameras[key], plan.schema.features.get(key, {})
    shape = [camera.height, camera.width, 1 if camera.depth else 3]
    feature: Record = {k: v for k, v in source.items() if k not in ("info", "video_info", "fps")}
    feature |= {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}
    if source.get("shape") == shape and source.get("names"):
        feature["names"] = source["names"]
    copied, info = plan.schema.videos.get(key), dict[str, Any]()
    if copied or source.get("dtype") == "image":
        info = {**(source.get("video_info") or {}), **(source.get("info") or {})}
    if key in video_keys(plan):
        details = {"height": camera.height, "width": camera.width, "channels": shape[2], "fps": fps}
        details["codec"] = copied.codec if copied else plan.frames.codec
        details["pix_fmt"] = copied.pix_fmt if copied else "yuv420p"
        if "is_depth_map" not in info:
            details["is_depth_map"] = camera.depth
        info |= {f"video.{name}": v for name, v in details.items()} | {"has_audio": False}
        feature["dtype"] = "video"
    if camera.depth:
        unit = depth_unit(key, plan)
        info |= {"is_depth_map": True} | ({"depth_unit": unit} if unit else {})
    feature |= {"info": info} if info else {}
    # GR00T reads a video's rate from `video_info`, and its channels by the name `channel`.
    return feature | ({"video_info": info} if copied and source.get("video_info") else {})


def _source_statistics(key: str, own: stats.Stats, plan: Plan) -> stats.Stats:
    """Return a source's statistics of a camera that is copied whole, as they saw more frames."""
    theirs, was = plan.inheritance.stats.get(key), plan.schema.features.get(key, {}).get("dtype")
    copied = key in plan.schema.videos or (was == "image" and plan.frames == Frames())
    if not (copied and isinstance(theirs, dict)):
        return {}
    shapes = {name: np.shape(np.array(value, object)) for name, value in theirs.items()}
    fits = {name: (1,) if name == "count" else np.shape(own["mean"]) for name in theirs}
    return theirs if shapes == fits else {}


def tasks_table(tasks: Sequence[str]) -> pa.Table:
    """LeRobot reads the tasks with pandas, and takes their text from the index."""
    fields = ("name", "field_name", "pandas_type", "numpy_type", "metadata")
    number = ("task_index", "task_index", "int64", "int64", None)
    text = (None, _TASK_COLUMN, "unicode", "object", None)
    columns = [dict(zip(fields, column, strict=True)) for column in (number, text)]
    described = {"index_columns": [_TASK_COLUMN], "column_indexes": [], "columns": columns}
    table = pa.table({"task_index": range(len(tasks)), _TASK_COLUMN: tasks})
    return table.replace_schema_metadata({"pandas": json.dumps(described)})
