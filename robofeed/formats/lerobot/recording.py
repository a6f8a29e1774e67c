"""Read one LeRobot episode: a range of Parquet rows, and a time range of each video."""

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
    ColumnNames,
    Conventions,
    Entry,
    Part,
    Recording,
    name_cameras,
)
from robofeed.formats.faults import Malformed, parsing, undecodable
from robofeed.formats.lerobot import columns
from robofeed.formats.lerobot.clips import Clip, frame_times, pair_rows
from robofeed.formats.lerobot.metadata import FeatureInfo
from robofeed.formats.lerobot.parquet import ParquetTable
from robofeed.formats.lerobot.pixels import DepthScale, image_camera, image_frame, video_format
from robofeed.formats.stacking import from_json
from robofeed.formats.video import BadVideo
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.handles import Handle
from robofeed.support.sources import reading

if TYPE_CHECKING:
    from robofeed.formats.video.decoder import ContainerSource, Decoder

    Video = Decoder[ContainerSource]

STATE, ACTION = "observation.state", "action"


class VideoCamera(NamedTuple):
    """A camera's description in `info.json`, used when its video is missing."""

    codec: str
    height: int
    width: int
    depth: DepthScale | None
    scale_stated: bool = True


class EpisodeInfo(NamedTuple):
    """An episode's rows, clips and metadata. `damage` says why it cannot be read, if so."""

    rows: range
    clips: dict[str, Clip]
    instruction: str
    attributes: dict[str, Any]
    """JSON values."""
    damage: str = ""
    overlaps: Mapping[str, str] = {}
    """By camera, another episode to which `meta` gives the same frames."""


@dataclass(frozen=True)
class FileReader:
    """Reads the episodes of one data file."""

    version: str
    fps: float | None
    videos: Mapping[str, VideoCamera]
    features: Mapping[str, FeatureInfo]
    names: Mapping[str, ColumnNames]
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
        self._pairings: dict[str, tuple[Array, Array]] = {}
        self._video_times: dict[str, Array] = {}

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

    def column_names(self, key: str) -> ColumnNames | None:
        return self._reader.names.get(key)

    @property
    def features(self) -> Mapping[str, FeatureInfo]:
        """What `info.json` says of the columns and the cameras."""
        return self._reader.features

    @property
    def stated_hz(self) -> float | None:
        return self._reader.fps

    def frame_count(self, camera: Camera) -> int:
        """Extra frames are harmless, as rows then find theirs by time."""
        if camera.key in self._image_keys or not self._video_header(camera.key):
            return self.steps
        frames = len(self._pairing(camera.key)[0])
        return frames if 0 < frames < len(np.unique(self._times)) else self.steps

    def clip(self, key: str) -> Clip | None:
        return None if key in self._image_keys else self._described.clips.get(key)

    def video_times(self, key: str) -> Array:
        """Return the time of each row's frame in a camera's video.

        In a video that lacks frames, a row without one has NaN. In any other, one such row means
        that no row is trusted, as the others may meet a frame by chance.
        """
        shown, numbers = self._pairing(key)
        if numbers.min(initial=0) < 0 and len(shown) >= len(np.unique(self._times)):
            raise self._frameless(key, int(numbers.argmin()))
        return np.asarray(np.append(shown, np.nan)[numbers])

    def depth_scale(self, key: str) -> DepthScale | None:
        """LeRobot's default scale holds only for video in LeRobot's own 12-bit format."""
        video = self._reader.videos[key]
        if video.scale_stated or not (header := self._video_header(key)):
            return video.depth
        return video.depth if header.stream.codec_context.pix_fmt == "gray12le" else None

    def frame(self, camera: Camera, row: int) -> Frame:
        if camera.key not in self._image_keys:
            return self._video_frame(camera, row)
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
                self.video_times(key)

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
        sounds = {key for key, feature in self._reader.features.items() if feature.dtype == "audio"}
        return [k for k, kind in self._types.items() if columns.is_image(kind) and k not in sounds]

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
        codec, height, width, depth, _ = self._reader.videos[key]
        wide = bool(depth)
        if header := self._video_header(key):
            codec, height, width = header.codec, header.height, header.width
            if depth and not self.depth_scale(key):
                layout = header.stream.codec_context.format
                wide = layout is not None and layout.components[0].bits > 8
        return Camera(name, key, codec, height, width, "uint16" if wide else "uint8", bool(depth))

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

    def _pairing(self, key: str) -> tuple[Array, Array]:
        """Return the times of a clip's frames, and each row's number among them or -1."""
        if key not in self._pairings:
            with self._video(key, f"the video of '{key}' does not open") as video:
                clip = self._described.clips[key]
                if other := self._described.overlaps.get(key):
                    cause = (
                        f"meta/episodes gives it and {other} the same frames of '{key}', at "
                        f"{clip.start:g}–{clip.end:g} s of {clip.file.name}, so one of the two "
                        "has the other's video"
                    )
                    fix = "Merge the datasets again, or `exclude` both episodes."
                    raise marked(self.fault(cause, fix), "unreadable", key)
                shown = frame_times(clip, video.source)
            self._pairings[key] = shown, pair_rows(shown, clip.start + self._times.astype(float))
        return self._pairings[key]

    def _frameless(self, key: str, row: int) -> DataError:
        cause = (
            f"its video of '{key}' has {len(self._pairing(key)[0])} frames for {self.steps} rows, "
            f"and none at the timestamp of step {row}, {self._times[row]:.3f} s"
        )
        return marked(self.fault(cause), "unreadable", key, row)

    def _video_frame(self, camera: Camera, row: int) -> Array:
        key = camera.key
        if key not in self._video_times:
            self._video_times[key] = self.video_times(key)
        time, scale = float(self._video_times[key][row]), self.depth_scale(key)
        if np.isnan(time):
            raise self._frameless(key, row)
        with self._video(key, f"frame {row} of '{key}' does not decode", row) as video:
            pixels = video.pixels(time, video_format(camera, scale))
        return scale.millimetres(pixels) if scale else pixels


def _is_ragged(values: Array) -> bool:
    return values.dtype == object and values.size > 0 and isinstance(values.flat[0], np.ndarray)
