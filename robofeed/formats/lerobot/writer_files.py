"""Write one LeRobot data file and its videos."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robofeed.errors import DataError
from robofeed.formats.lerobot import writer_stats as stats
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
    return [key for key, camera in plan.schema.cameras.items() if filmed and not camera.depth]


def has_statistics(key: str, kind: Kind) -> bool:
    """LeRobot requires three channels in the statistics of any key that contains `image`."""
    return kind.is_number and len(kind.shape) <= 2 and "image" not in key


class FileWriter:
    """Appends episodes to a data file and its videos."""

    def __init__(
        self, rows: pq.ParquetWriter, tracks: Mapping[str, video.VideoTrack], plan: Plan
    ) -> None:
        self._rows = rows
        self._tracks = tracks
        self._plan = plan
        self._frames = 0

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
        sampled = stats.sampled_steps(take.steps)
        for key, feed in take.feeds.items():
            if not feed.camera.depth:
                shares = stats.colour_shares(self._film(key, take, sampled))
                summary[key] = stats.of_colours(shares, len(sampled))
                colours[key] = colours.get(key, 0) + shares * take.steps
        self._frames += take.steps
        return {
            "episode_index": take.number,
            "tasks": list(dict.fromkeys(take.tasks)),
            "length": take.steps,
            "first_step": take.first_step,
            "first_frame": self._frames - take.steps,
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
                table = {key: _column(values[start : step + 1]) for key, values in columns.items()}
                table |= {key: pa.array(frames, _IMAGE) for key, frames in images.items()}
                self._rows.write_table(pa.table(table, self._rows.schema))
                images, start, size = {key: [] for key in feeds}, step + 1, 0

    def _film(self, key: str, take: OutputEpisode, sampled: set[int]) -> Iterator[Array]:
        """Add a camera's frames to its video, if it has one, and yield the sampled ones."""
        for step in range(take.steps) if key in self._tracks else sorted(sampled):
            pixels = take.feeds[key].pixels(step)
            if key in self._tracks:
                self._tracks[key].add(pixels, self._frames + step)
            if step in sampled:
                yield pixels


@contextmanager
def open_files(data: Path, video_path: Callable[[str], Path], plan: Plan) -> Iterator[FileWriter]:
    rate, tracks = Fraction(plan.control_hz or 1).limit_denominator(1001), {}
    with ExitStack() as stack:
        for key in video_keys(plan):
            video_path(key).parent.mkdir(parents=True, exist_ok=True)
            container = stack.enter_context(av.open(str(video_path(key)), "w"))
            size = plan.schema.cameras[key].height, plan.schema.cameras[key].width
            tracks[key] = video.VideoTrack(
                container, plan.frames.codec, plan.frames, size, rate, 1 / rate
            )
        data.parent.mkdir(parents=True, exist_ok=True)
        described = [key for key, kind in column_kinds(plan).items() if not kind.shape]
        # Dictionary encoding and min/max statistics only help scalar columns.
        rows = pq.ParquetWriter(
            data,
            _schema(plan),
            use_dictionary=described,
            write_statistics=described,
            write_page_checksum=True,
        )
        yield FileWriter(stack.enter_context(rows), tracks, plan)
        for track in tracks.values():
            track.flush()


def _schema(plan: Plan) -> pa.Schema:
    """Return the Arrow schema, with the metadata that Hugging Face's `datasets` reads."""
    types, features = {}, {}
    for key, kind in column_kinds(plan).items():
        empty = np.empty((0, *kind.shape), object if kind.dtype == TEXT else kind.dtype)
        types[key] = _column(empty).type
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


def _column(values: Array) -> pa.Array:
    column = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    for size in values.shape[:0:-1]:  # `datasets` keeps more dimensions as plain lists.
        column = pa.ListArray.from_arrays(
            np.arange(0, len(column) + 1, size, dtype=np.int32), column
        )
    return column
