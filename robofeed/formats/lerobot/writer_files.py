"""Write one LeRobot data file and its videos."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robofeed.errors import DataError
from robofeed.formats.lerobot import language
from robofeed.formats.lerobot import writer_stats as stats
from robofeed.formats.lerobot.metadata import FeatureInfo
from robofeed.formats.lerobot.writer_videos import CameraVideos
from robofeed.formats.writing import video
from robofeed.formats.writing.base import OutputEpisode, Plan
from robofeed.formats.writing.values import TEXT, Kind
from robofeed.images.frames import Array

NUMBERING = {
    "timestamp": Kind((), "float32"),
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), Kind((), "int64")),
}
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_ROW_GROUP_BYTES = 16 << 20


def column_kinds(plan: Plan) -> dict[str, Kind]:
    """Return each column's kind. LeRobot stores a vector of width 1 as a scalar."""
    kinds = {**plan.schema.arrays, **NUMBERING}
    return {
        key: kind._replace(shape=()) if kind.shape == (1,) else kind for key, kind in kinds.items()
    }


def video_keys(plan: Plan) -> list[str]:
    filmed = plan.frames.codec in video.CODECS
    cameras, copied = plan.schema.cameras, plan.schema.videos
    return [key for key, c in cameras.items() if key in copied or (filmed and not c.depth)]


def depth_unit(key: str, plan: Plan) -> str | None:
    """Return the unit of a depth image's values, and of a depth camera's statistics."""
    source = plan.schema.features.get(key, {})
    details = FeatureInfo.model_validate(source).details
    if source.get("dtype") == "video" and key not in plan.schema.videos:
        return "mm" if plan.schema.cameras[key].dtype == "uint16" else None
    return details.get("depth_unit")


def has_statistics(key: str, kind: Kind) -> bool:
    """LeRobot requires three channels in the statistics of any key that contains `image`."""
    return kind.is_number and len(kind.shape) <= 2 and "image" not in key


class FileWriter:
    """Appends episodes to a data file and its videos."""

    def __init__(
        self, rows: pq.ParquetWriter, tracks: Mapping[str, CameraVideos], plan: Plan, v3: bool
    ) -> None:
        self._rows = rows
        self._tracks = tracks
        self._plan = plan
        self._v3 = v3

    def add(self, take: OutputEpisode, colours: dict[str, Array]) -> dict[str, Any]:
        """Write an episode, add its pixel histograms to `colours`, and return its metadata."""
        kinds, columns = column_kinds(self._plan), self._columns(take)
        for key in ("observation.state", "action"):
            if key in columns and not np.isfinite(columns[key]).all():
                step = np.argwhere(~np.isfinite(columns[key]))[0, 0]
                raise DataError(
                    f"Episode {take.number} has NaN or infinity in '{key}' at step {step}, which "
                    "would spoil the statistics that LeRobot normalises by.",
                    fix="Run `robofeed check` on the source, and `--exclude` what it finds.",
                )
        summary = {k: stats.of_values(v) for k, v in columns.items() if has_statistics(k, kinds[k])}
        self._write_rows(take, columns)
        videos: dict[str, dict[str, Any]] = {key: {} for key in self._tracks}
        for key, feed in take.feeds.items():
            sampled = stats.sampled_steps(take.steps)
            if feed.packets and (cheap := feed.packets.keyframes):
                sampled = {cheap[number] for number in stats.sampled_steps(len(cheap))}
            frames: Iterator[Array] = map(feed.pixels, sorted(sampled))
            if key in self._tracks:
                frames = self._tracks[key].add(take, feed, sampled, videos[key])
            if not feed.camera.depth:
                shares = stats.colour_shares(frames)
                summary[key] = stats.of_colours(shares, len(sampled))
                colours[key] = colours.get(key, 0) + shares * take.steps
                continue
            in_metres = key in self._tracks and depth_unit(key, self._plan) == "m"
            depth = stats.of_depth(frames, 0.001 if in_metres else 1)
            if self._v3 or "image" not in key:  # v2.1 wants three channels of such a key.
                summary[key] = depth
        return {
            "episode_index": take.number,
            "tasks": list(dict.fromkeys(take.tasks)),
            "length": take.steps,
            "first_step": take.first_step,
            "videos": videos,
            "attributes": {key: value.tolist() for key, value in take.attributes.items()},
            "stats": summary,
        }

    def _columns(self, take: OutputEpisode) -> dict[str, Array]:
        steps = np.arange(take.steps)
        return {
            **{k: v[:, 0] if v.shape[1:] == (1,) else v for k, v in take.arrays.items()},
            "timestamp": (steps / (self._plan.control_hz or 1)).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(take.steps, take.number),
            "index": take.first_step + steps,
            "task_index": np.array([self._plan.tasks[task] for task in take.tasks]),
        }

    def _write_rows(self, take: OutputEpisode, columns: Mapping[str, Array]) -> None:
        feeds = {key: feed for key, feed in take.feeds.items() if key not in self._tracks}
        images: dict[str, list[dict[str, Any]]] = {key: [] for key in feeds}
        start = size = 0
        for step in range(take.steps):
            for key, feed in feeds.items():
                images[key].append({"bytes": (frame := feed.encode(step)), "path": None})
                size += len(frame)
            if size >= _ROW_GROUP_BYTES or step == take.steps - 1:
                table = {
                    key: _keyed_column(key, values[start : step + 1], self._v3)
                    for key, values in columns.items()
                }
                table |= {key: pa.array(frames, _IMAGE) for key, frames in images.items()}
                self._rows.write_table(pa.table(table, self._rows.schema))
                images, start, size = {key: [] for key in feeds}, step + 1, 0


@contextmanager
def open_files(
    data: Path,
    locate: Callable[[str, OutputEpisode], tuple[dict[str, int], Path]],
    plan: Plan,
    v3: bool,
) -> Iterator[FileWriter]:
    rate, tracks = Fraction(plan.control_hz or 1).limit_denominator(1001), {}
    with ExitStack() as stack:
        for key in video_keys(plan):
            size = plan.schema.cameras[key].height, plan.schema.cameras[key].width
            tracks[key] = CameraVideos(partial(locate, key), size, rate)
            stack.callback(tracks[key].close)
        data.parent.mkdir(parents=True, exist_ok=True)
        described = [key for key, kind in column_kinds(plan).items() if not kind.shape]
        # Dictionary encoding and min/max statistics only help scalar columns.
        rows = pq.ParquetWriter(
            data,
            _schema(plan, v3),
            use_dictionary=described,
            write_statistics=described,
            write_page_checksum=True,
        )
        yield FileWriter(stack.enter_context(rows), tracks, plan, v3)
        for track in tracks.values():
            track.finish()


def _schema(plan: Plan, v3: bool) -> pa.Schema:
    """Return the Arrow schema, with the metadata that Hugging Face's `datasets` reads."""
    types, features = {}, {}
    for key, kind in column_kinds(plan).items():
        empty = np.empty((0, *kind.shape), object if kind.dtype == TEXT else kind.dtype)
        types[key] = _keyed_column(key, empty, v3).type
        if v3 and key in language.COLUMNS:
            continue  # `datasets` infers a feature from its type.
        dtype = "string" if kind.dtype == TEXT else kind.dtype
        feature: dict[str, Any] = {"dtype": dtype, "_type": "Value"}
        if len(kind.shape) == 1:
            feature = {"feature": feature, "length": kind.shape[0], "_type": "Sequence"}
        elif kind.shape:
            feature = {"shape": kind.shape, "dtype": dtype, "_type": f"Array{len(kind.shape)}D"}
        features[key] = feature
    for key in plan.schema.cameras:
        if key not in video_keys(plan):
            types[key], features[key] = _IMAGE, {"_type": "Image"}
    return pa.schema(types, {"huggingface": json.dumps({"info": {"features": features}})})


def _keyed_column(key: str, values: Array, v3: bool) -> pa.Array:
    return language.to_column(key, values) if v3 and key in language.COLUMNS else _column(values)


def _column(values: Array) -> pa.Array:
    column = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    for size in values.shape[:0:-1]:  # `datasets` keeps more dimensions as plain lists.
        column = pa.ListArray.from_arrays(
            np.arange(0, len(column) + 1, size, dtype=np.int32), column
        )
    return column
