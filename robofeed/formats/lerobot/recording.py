"""Read one LeRobot episode: a range of Parquet rows, and a time range of each video."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from robofeed.errors import DataError, FaultKind, marked
from robofeed.formats.base import (
    EXCLUDE_FIX,
    ArrayInfo,
    Conventions,
    Entry,
    Part,
    Recording,
    name_cameras,
)
from robofeed.formats.faults import Malformed, parsing, undecodable
from robofeed.formats.lerobot import columns
from robofeed.formats.lerobot.parquet import ParquetTable
from robofeed.formats.lerobot.pixels import DepthScale, image_camera, image_frame
from robofeed.formats.stacking import from_json
from robofeed.formats.video import TOLERANCE_SECONDS, BadVideo
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.handles import Handle
from robofeed.support.sources import File, reading

if TYPE_CHECKING:
    from robofeed.formats.video.decoder import ContainerSource, Decoder

    Video = Decoder[ContainerSource]

STATE, ACTION = "observation.state", "action"


class Clip(NamedTuple):
    """An episode's time range in a video file, in seconds."""

    file: File
    start: float = 0.0
    end: float = math.inf


class VideoCamera(NamedTuple):
    """A camera's description in `info.json`, used when its video is missing."""

    codec: str
    height: int
    width: int
    depth: DepthScale | None


class EpisodeInfo(NamedTuple):
    """An episode's rows, clips and metadata. `damage` says why it cannot be read, if so."""

    rows: range
    clips: dict[str, Clip]
    instruction: str
    attributes: dict[str, Any]
    """JSON values."""
    damage: str = ""


@dataclass(frozen=True)
class FileReader:
    """Reads the episodes of one data file."""

    version: str
    fps: float | None
    videos: Mapping[str, VideoCamera]
    not_images: tuple[str, ...]
    """Columns of {bytes, path} that hold something else, such as sound."""
    episodes: Mapping[str, EpisodeInfo]

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return LeRobotRecording(part, entry, self)


def _open_video(path: str) -> "Video":
    from robofeed.formats.video.decoder import ContainerSource, Decoder  # Imports PyAV.

    return Decoder(ContainerSource(path))


class LeRobotRecording(Recording):
    """An episode whose arrays are Parquet columns."""

    def __init__(self, part: Part, entry: Entry, reader: FileReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._described = reader.episodes[entry.id]
        self._handle = Handle.shared(part.file, ParquetTable)
        self._videos = {
            key: Handle.shared(clip.file, _open_video)
            for key, clip in self._described.clips.items()
        }

    @property
    def conventions(self) -> Conventions:
        return Conventions(self._reader.version, state=STATE, action=ACTION)

    @property
    def steps(self) -> int:
        with self._reading():
            return len(self._described.rows)

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {key: self._describe(key) for key in self._types if self.has_array(key)}

    @property
    def column_dtypes(self) -> dict[str, str]:
        """Every column's type, from the footer alone."""
        return {key: columns.dtype_name(kind) for key, kind in self._types.items()}

    def has_array(self, key: str) -> bool:
        return key in self._types and key not in self._image_keys

    def array(self, key: str) -> Array:
        if not self.has_array(key):
            raise self.missing(key)
        values = self._values(key)
        if key in (STATE, ACTION) and _is_ragged(values):
            widths = [len(row) for row in values]
            step = next((step for step, width in enumerate(widths) if width != widths[0]), 0)
            cause = f"has {widths[step]} values at step {step}, but {widths[0]} at step 0"
            raise marked(self.fault(f"'{key}' {cause}"), "width", key, step)
        return values

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        keys = list(dict.fromkeys([*self._image_keys, *self._reader.videos]))
        short = name_cameras([key.replace(".", "/") for key in keys])
        names = {key: short[key.replace(".", "/")].replace("/", ".") for key in keys}
        return {name: self._camera(name, key) for key, name in names.items()}

    def frame_count(self, camera: Camera) -> int:
        """Extra frames are harmless, as rows find frames by time. Missing ones shift the rest."""
        key = camera.key
        if key in self._image_keys or not (header := self._video_header(key)):
            return self.steps
        _, start, end = self._described.clips[key]
        frames = round((end - start) * header.rate) if end < math.inf else header.frame_count
        return frames if 0 < frames < self._distinct_times else self.steps

    def frame(self, camera: Camera, row: int) -> Frame:
        if camera.key not in self._image_keys:
            return self._video_frame(camera.key, row)
        try:
            return image_frame(self._image(camera.key, row), camera)
        except ValueError as error:
            raise undecodable(self, camera.key, row, error) from None

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        with self._reading():
            return {key: from_json(value) for key, value in self._described.attributes.items()}

    @property
    def instruction(self) -> str:
        with self._reading():
            return self._described.instruction

    @cached_property
    def control_hz(self) -> float | None:
        """The rate of `info.json`, unless the timestamps say otherwise by over 1%."""
        fps = self._reader.fps
        if not self.has_array("timestamp") or self.steps < 3:
            return fps
        times = self._values("timestamp")
        if times.dtype.kind != "f" or times.size != self.steps:
            return fps
        period = float(np.median(np.diff(times.ravel())))
        agrees = fps is not None and abs(period * fps - 1) <= 0.01
        return fps if agrees or not period > 0 else float(f"{1 / period:.4g}")

    def verify(self) -> None:
        """Open each video. Any checksums of the rows are checked whenever they are read."""
        for key in self._reader.videos:
            if key not in self._image_keys:
                with self._video(key, f"the video of '{key}' does not open"):
                    pass

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with parsing(self):
            if self._described.damage:
                raise Malformed(self._described.damage)
            yield

    @cached_property
    def _types(self) -> dict[str, pa.DataType]:
        with self._reading():
            return self._handle.get().types

    @cached_property
    def _image_keys(self) -> list[str]:
        others = self._reader.not_images
        return [k for k, kind in self._types.items() if columns.is_image(kind) and k not in others]

    def _values(self, key: str) -> Array:
        with self._reading():
            column = self._handle.get().column(key, self._described.rows)
        try:
            return columns.to_array(column)
        except ValueError as error:
            nulls = (step for step, value in enumerate(column) if not value.is_valid)
            step = next(nulls, None)
            fault = self.fault(f"'{key}' {error}{'' if step is None else f' at step {step}'}")
            raise marked(fault, "unreadable", key, step) from None

    def _describe(self, key: str) -> ArrayInfo:
        if columns.is_scalar(kind := self._types[key]):
            return ArrayInfo((self.steps,), columns.dtype_name(kind))
        values = self._values(key)
        if _is_ragged(values):
            return ArrayInfo((*values.shape, -1), columns.dtype_name(kind))
        return ArrayInfo(values.shape, values.dtype.name)

    def _camera(self, name: str, key: str) -> Camera:
        if key in self._image_keys:
            try:
                return image_camera(name, key, self._image(key, 0))
            except ValueError as error:
                raise undecodable(self, key, 0, error) from None
        codec, height, width, depth = self._reader.videos[key]
        if header := self._video_header(key):
            codec, height, width = header.codec, header.height, header.width
        return Camera(name, key, codec, height, width, "uint16" if depth else "uint8", bool(depth))

    def _image(self, key: str, row: int) -> bytes:
        at = self._described.rows[row]
        with self._reading():
            image = self._handle.get().column(key, range(at, at + 1))[0].as_py()
        if not image or not isinstance(image["bytes"], bytes):
            fault = self.fault(f"frame {row} of '{key}' is not in the file")
            raise marked(fault, "unreadable", key, row)
        return image["bytes"]

    def _video_header(self, key: str) -> "ContainerSource | None":
        """Return None if the video does not open. The error is raised when a frame is read."""
        try:
            with self._video(key, "it does not open") as video:
                return video.source
        except DataError:
            return None

    @contextmanager
    def _video(self, key: str, what: str, row: int | None = None) -> Iterator["Video"]:
        """Yield a camera's decoder. Errors include `what`, and are marked with `row`."""
        if key not in self._videos:
            fault = self.fault(f"meta/episodes does not say where its video of '{key}' is")
            raise marked(fault, "unreadable", key)
        handle = self._videos[key]
        with reading(handle.file):
            try:
                yield handle.get()
            except BadVideo as error:
                episode = f", episode {self.entry.locator}" if self.entry.locator else ""
                message = f"{handle.file.path}{episode}: {what}: {error}."
                kind: FaultKind = "unreadable" if row is None else "undecodable"
                raise marked(DataError(message, fix=EXCLUDE_FIX), kind, key, row) from None

    @cached_property
    def _times(self) -> Array:
        times = self.array("timestamp")
        if times.dtype.kind not in "iuf" or times.size != self.steps:
            raise self.fault("'timestamp' is not a number for each step")
        return times.ravel()

    @cached_property
    def _distinct_times(self) -> int:
        return len(np.unique(self._times))

    def _video_frame(self, key: str, row: int) -> Array:
        time, depth = float(self._times[row]), self._reader.videos[key].depth
        what = f"frame {row} of '{key}', at {time:.3f} s, does not decode"
        with self._video(key, what, row) as video:
            clip = self._described.clips[key]
            # Frames outside the clip, from its end time on, belong to other episodes.
            if not 0 <= time < min(clip.end - clip.start - 2 * TOLERANCE_SECONDS, 1e7):
                cause = f"step {row} has the timestamp {time:.3f} s, which is outside its video"
                raise self.fault(f"{cause} of '{key}'")
            pixels = video.pixels(clip.start + time, "gray12le" if depth else "rgb24")
        return depth.millimetres(pixels) if depth else pixels


def _is_ragged(values: Array) -> bool:
    return values.dtype == object and values.size > 0 and isinstance(values.flat[0], np.ndarray)
