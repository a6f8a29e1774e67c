"""An episode that a program hands over in memory, checked and presented as a recording."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robofeed.errors import DataError, suggest
from robofeed.formats.base import (
    RETAINED,
    ArrayInfo,
    ColumnNames,
    Conventions,
    Entry,
    Part,
    Recording,
    name_cameras,
)
from robofeed.formats.keys import usual_conventions
from robofeed.formats.stacking import is_depth, stack
from robofeed.images.frames import Array, Camera, Frame, decompress, frame_size, sniff_codec
from robofeed.support.sources import File

_END = object()
_FIX = "Correct the call of `add_episode`. Nothing of this episode was stored."


class GivenEpisode(Recording):
    """The arguments of `StoreWriter.add_episode`. Each camera is read once, in order."""

    def __init__(
        self,
        store: Path,
        id: str,
        arrays: Mapping[str, ArrayLike],
        cameras: Mapping[str, Iterable[Frame]],
        instruction: str,
        control_hz: float | None,
        names: Mapping[str, Sequence[str]],
        attributes: Mapping[str, Any],
    ) -> None:
        entry = Entry(id, repr(id))
        super().__init__(Part(id, File(str(store), 0, 0), (entry,), _unreadable, 0), entry)
        if not (isinstance(id, str) and id.isprintable() and id) or re.search(RETAINED, id):
            raise self.fault("an id is a line of text, and does not end in `@` and 8 hex digits")
        if not all(isinstance(key, str) and key for key in chain(arrays, cameras, attributes)):
            raise self.fault("the keys of arrays, cameras and attributes must be text")
        if not isinstance(instruction, str):
            raise self.fault(f"the instruction is {type(instruction).__name__}, not text")
        if not (control_hz is None or (isinstance(control_hz, Real) and 0 < control_hz < math.inf)):
            raise self.fault(f"`control_hz` is {control_hz!r}, not a positive number")
        if both := arrays.keys() & cameras.keys():
            raise self.fault(f"'{min(both)}' is both an array and a camera")
        self._instruction, self._attributes = instruction, attributes
        self._control_hz = None if control_hz is None else float(control_hz)
        self._arrays = {key: self._rows(key, values) for key, values in arrays.items()}
        self._steps = self._common_length({**self._arrays, **cameras})
        self._names = {key: self._column_names(key, own) for key, own in names.items()}
        self._frames: dict[str, Iterator[Frame]] = {}
        self._cameras = {
            name: self._camera(name, key, iter(cameras[key]))
            for key, name in name_cameras(list(cameras)).items()
        }

    @property
    def conventions(self) -> Conventions:
        return usual_conventions("store", self.arrays, self.steps)

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {key: ArrayInfo(v.shape, v.dtype.name) for key, v in self._arrays.items()}

    def array(self, key: str) -> Array:
        return self._arrays[key]

    @property
    def cameras(self) -> Mapping[str, Camera]:
        return self._cameras

    def frame_count(self, camera: Camera) -> int:
        return self.steps

    def frame(self, camera: Camera, row: int) -> Frame:
        frames = self._frames[camera.key]
        if (given := next(frames, _END)) is _END:
            raise self.fault(f"'{camera.key}' has {row} frames, and there are {self.steps} steps")
        frame = self._as_frame(camera.key, row, given)
        form = self._form(camera.key, row, frame)
        same_type = isinstance(frame, bytes) or frame.dtype.name == camera.dtype
        if form != (camera.codec, camera.height, camera.width) or not same_type:
            cause = "{} of {}x{}".format(*form)
            raise self.fault(f"frame {row} of '{camera.key}' is {cause}, unlike the first")
        if row == self.steps - 1 and next(frames, _END) is not _END:
            raise self.fault(f"'{camera.key}' has more frames than the {self.steps} steps")
        return frame

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._attributes

    @property
    def instruction(self) -> str:
        return self._instruction

    @property
    def control_hz(self) -> float | None:
        return self._control_hz

    def column_names(self, key: str) -> ColumnNames | None:
        return self._names.get(key)

    def fault(self, cause: str, fix: str = _FIX) -> DataError:
        return super().fault(cause, fix)

    def _rows(self, key: str, values: Any) -> Array:
        rows = stack(self, key, values) if isinstance(values, list | tuple) else np.asarray(values)
        if not rows.ndim:
            raise self.fault(f"'{key}' has no row for each step; a single value is an attribute")
        return rows.astype(object) if rows.dtype.kind in "SU" else rows

    def _common_length(self, given: Mapping[str, Any]) -> int:
        if not self._arrays:
            raise self.fault("it has no arrays")
        (first, steps), *others = ((k, len(v)) for k, v in given.items() if isinstance(v, Sized))
        for key, length in others:
            if length != steps:
                raise self.fault(f"'{key}' has {length} steps but '{first}' has {steps}")
        if not steps:
            raise self.fault("it has no steps")
        return steps

    def _column_names(self, key: str, names: Sequence[str]) -> ColumnNames:
        if key not in self._arrays:
            raise self.fault(f"`names` has '{key}', which is no array", suggest(key, self._arrays))
        if (width := math.prod(self._arrays[key].shape[1:])) != len(names):
            raise self.fault(f"'{key}' has {width} columns and {len(names)} names")
        return ColumnNames(tuple(map(str, names)))

    def _camera(self, name: str, key: str, frames: Iterator[Frame]) -> Camera:
        if (given := next(frames, _END)) is _END:
            raise self.fault(f"'{key}' has no frames")
        first = self._as_frame(key, 0, given)
        self._frames[key] = chain([first], frames)
        camera = Camera(name, key, *self._form(key, 0, first))
        try:
            pixels = decompress(first, camera) if isinstance(first, bytes) else first
        except ValueError as error:
            raise self.fault(f"frame 0 of '{key}' does not decode: {error}") from None
        if not (depth := is_depth(key, pixels.shape)) and pixels.dtype != np.uint8:
            raise self.fault(f"'{key}' is {pixels.dtype}, and has no `depth` in its name")
        return Camera(name, key, *self._form(key, 0, first), pixels.dtype.name, depth)

    def _as_frame(self, key: str, row: int, given: Any) -> Frame:
        """Take bytes in any of their usual forms, such as the array that OpenCV encodes to."""
        if isinstance(given, bytes | bytearray | memoryview):
            return bytes(given)
        if given is None:
            raise self.fault(f"frame {row} of '{key}' is None")
        pixels = np.asarray(given)
        is_column = pixels.shape[1:] == (1,) and sniff_codec(pixels.tobytes())  # An older OpenCV's.
        if pixels.dtype == np.uint8 and (pixels.ndim == 1 or is_column):
            return pixels.tobytes()
        colour = (
            pixels.dtype == np.uint8 and pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,))
        )
        depth = pixels.ndim > 1 and pixels.dtype.kind in "iuf" and is_depth(key, pixels.shape)
        if not (pixels.size and (colour or depth)):
            raise self.fault(
                f"frame {row} of '{key}' is {pixels.dtype} {list(pixels.shape)}; a frame is uint8 "
                "[H, W, 3], a JPEG or PNG, or [H, W] from a camera with `depth` in its name"
            )
        return pixels

    def _form(self, key: str, row: int, frame: Frame) -> tuple[str, int, int]:
        if not isinstance(frame, bytes):
            return "raw", frame.shape[0], frame.shape[1]
        try:
            return str(sniff_codec(frame)), *frame_size(frame)
        except ValueError as error:
            raise self.fault(f"frame {row} of '{key}': {error}") from None


def _unreadable(part: Part, entry: Entry) -> Recording:
    raise DataError(f"{part.file.path}: '{entry.id}' was never in a file.", fix=_FIX)
