"""One episode of NumPy arrays."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from robofeed.formats.base import (
    STEP_INSTRUCTIONS,
    ArrayInfo,
    Conventions,
    Entry,
    Part,
    Recording,
    as_text,
    name_cameras,
)
from robofeed.formats.faults import undecodable
from robofeed.formats.keys import (
    ACTION_KEYS,
    RATE_KEYS,
    STATE_KEYS,
    first_rate,
    usual_conventions,
    usual_key,
)
from robofeed.formats.npz import files
from robofeed.formats.npz.files import Member
from robofeed.formats.stacking import from_json, is_channels_first, is_depth, is_frame, stack
from robofeed.images.frames import Array, Camera, Frame, frame_size, sniff_codec
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import File

_INSTRUCTIONS = ("instruction", *STEP_INSTRUCTIONS, "language", "lang", "task", "prompt")
_BORDERS = ("episode_ends", "episode_lengths", "traj_lengths")
_STARTS = ("episode_starts", "is_first")
_SPLIT_FIX = "Save each episode in a file of its own, or add this layout as a plug-in."


class NpzRecording(Recording):
    """Arrays with rows are the episode's arrays and cameras, and single values its attributes."""

    def __init__(self, part: Part, entry: Entry, sources: Mapping[str, File]) -> None:
        super().__init__(part, entry)
        self._sources = sources
        self._handles = [Handle.shared(file, ByteFile) for file in sources.values()]  # Kept open.

    @cached_property
    def conventions(self) -> Conventions:
        return usual_conventions("npz", self.arrays, self.steps)

    @cached_property
    def steps(self) -> int:
        self._check_one_episode()
        if key := usual_key((*ACTION_KEYS, *STATE_KEYS), self.arrays):
            return self.arrays[key].shape[0]
        counts = Counter(value.shape[0] for value in self._values.values() if value.shape)
        if not counts:
            raise self.fault("it holds no array with a row for each step")
        return max(counts, key=lambda length: (counts[length], length))

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        cameras = {camera.key for camera in self.cameras.values()}
        return {
            key: ArrayInfo(value.shape, "object" if value.dtype.kind in "SU" else value.dtype.name)
            for key, value in self._values.items()
            if value.shape and key not in cameras
        }

    def array(self, key: str) -> Array:
        if key not in self.arrays:
            raise self.missing(key)
        return self._read(key)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        # `next_obs` repeats the cameras of `obs`, a step later.
        keys = (key for key in self._values if not key.startswith("next_"))
        found = {key: kind for key in keys if (kind := self._pictures(key))}
        return {
            name: Camera(name, key, *found[key]) for key, name in name_cameras([*found]).items()
        }

    def frame_count(self, camera: Camera) -> int:
        return self._values[camera.key].shape[0]

    def frame(self, camera: Camera, row: int) -> Frame:
        value = self._values[camera.key]
        frame = value.row(row) if isinstance(value, Member) else value[row]
        if camera.codec != "raw":
            return _as_bytes(frame)
        return np.array(np.moveaxis(frame, 0, -1) if is_channels_first(value.shape) else frame)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return {key: self._read(key)[()] for key, v in self._values.items() if not v.shape}

    @cached_property
    def instruction(self) -> str:
        keys = (key for key in _INSTRUCTIONS if key in self._values)
        texts = (as_text(self._read(k)) for k in keys if self._values[k].dtype.kind in "OSU")
        return next(filter(None, texts), "")

    @cached_property
    def control_hz(self) -> float | None:
        return first_rate(self.attributes.get(key) for key in RATE_KEYS)

    def verify(self) -> None:
        for file in self._sources.values():
            files.verify(file)

    def _read(self, key: str) -> Array:
        value = self._values[key]
        values = value.read() if isinstance(value, Member) else value.copy()
        return values.astype(object) if values.dtype.kind in "SU" else values

    @cached_property
    def _values(self) -> dict[str, Member | Array]:
        values: dict[str, Member | Array] = {}
        for outer, file in self._sources.items():
            for inner, member in files.members(file).items():
                key = outer or inner
                if member.dtype.hasobject or member.dtype.names:
                    values.update(self._flatten(key, member.read()))
                else:
                    values[key] = member
        return {key or "array": value for key, value in values.items()}

    def _flatten(self, key: str, value: Any) -> Iterator[tuple[str, Array]]:
        """Make arrays of a dict of arrays, a list of steps or a record array, however nested."""
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = {name: value[name] for name in value.dtype.names}
        elif isinstance(value, np.ndarray) and value.dtype == object and value.ndim <= 1:
            value = value.tolist()
        if isinstance(value, list | tuple) and value and all(isinstance(v, dict) for v in value):
            names = dict.fromkeys(name for step in value for name in step)
            value = {name: [step[name] for step in value if name in step] for name in names}
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from self._flatten(f"{key}/{name}" if key else str(name), inner)
        elif isinstance(value, list | tuple):
            if any(item is not None for item in value):
                rows = [_as_bytes(item) if _is_encoded(item) else item for item in value]
                yield key, stack(self, key, rows)
        elif isinstance(value, np.ndarray | np.generic | bytes):
            yield key, np.asarray(value, object if isinstance(value, bytes) else None)
        elif value is not None:
            yield key, np.asarray(from_json(value))

    def _pictures(self, key: str) -> tuple[str, int, int, str, bool] | None:
        """Return the codec, height, width and type, and whether it is depth, for a camera."""
        value = self._values[key]
        shape, dtype = value.shape[1:], value.dtype.name
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.size and dtype == "object":
            if not _is_encoded(first := value[0]):
                return None
            try:
                height, width = frame_size(first)
            except ValueError as error:
                raise undecodable(self, key, 0, error) from None
            wide = sniff_codec(first) == "png" and first[24] == 16  # A PNG's bit depth.
            depth = wide or is_depth(key, ())
            return str(sniff_codec(first)), height, width, "uint16" if wide else "uint8", depth
        shape = (*shape[1:], shape[0]) if is_channels_first(value.shape) else shape
        if not is_frame(key, (*shape[:2], 3) if shape[2:] == (4,) else shape, dtype):
            return None
        return "raw", shape[0], shape[1], dtype, is_depth(key, shape)

    def _check_one_episode(self) -> None:
        """Refuse the files whose rows would pass for the steps of one episode, and are not."""
        arrays = self.arrays
        for key in arrays:
            last = key.rpartition("/")[2]
            count = arrays[key].shape[0] if last in _BORDERS else 0
            if (count := int(np.count_nonzero(self._read(key))) if last in _STARTS else count) > 1:
                raise self.fault(f"by '{key}', it holds {count} episodes end to end", _SPLIT_FIX)
        if all(len(arrays.get(key, ((),))[0]) == 1 for key in ("rel_actions", "robot_obs")):
            raise self.fault("it holds a single step, as CALVIN's files do", _SPLIT_FIX)


def _is_encoded(value: Any) -> bool:
    buffer = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1
    return (buffer or isinstance(value, bytes)) and bool(sniff_codec(_as_bytes(value[:8])))


def _as_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else np.asarray(value).tobytes()
