"""One episode of a replay buffer: a range of the rows of each array."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
)
from robofeed.formats.keys import (
    RATE_KEYS,
    first_rate,
    joined_keys,
    usual_conventions,
    usual_key,
)
from robofeed.formats.stacking import from_json, is_channels_first
from robofeed.formats.zarr.arrays import ZarrArray
from robofeed.formats.zarr.replay import Location, ReplayBuffer
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.sources import natural_key, reading

_MORE_STATE_KEYS = ("robot_eef_pose", "joint", "eef_pose", "ee_pose", "tcp_pose")
_INSTRUCTIONS = ("instruction", *STEP_INSTRUCTIONS, "language", "task", "prompt")
_UMI_PIECES = ("eef_pos", "eef_rot_axis_angle", "gripper_width")
_UMI_ROBOT = re.compile(r"(robot\d+)_eef_pos")


@dataclass(frozen=True)
class ZarrReader:
    location: Location
    cameras: tuple[Camera, ...]

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return ZarrRecording(part, entry, self)


class ZarrRecording(Recording):
    """Keys are those below `data`. Its row of each array of `meta` is an attribute."""

    def __init__(self, part: Part, entry: Entry, reader: ZarrReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._number, start, stop = map(int, entry.locator.split(":"))
        self._rows = range(start, stop)
        if not part.file.tag:  # A folder that was written anew has other borders.
            with reading(part.file):
                part.check_unchanged()

    @property
    def origin(self) -> str:
        place = self._reader.location.place
        return f"{place if isinstance(place, str) else place.path}, episode {self._number}"

    @property
    def steps(self) -> int:
        return len(self._rows)

    @cached_property
    def conventions(self) -> Conventions:
        usual = usual_conventions("replay-buffer", self.arrays, self.steps)
        if pose := self._umi_pose:  # As in UMI's sampler, the pose stands for a missing action.
            return Conventions("umi", usual.state or pose, usual.action or pose)
        return replace(usual, state=usual.state or usual_key(_MORE_STATE_KEYS, self.arrays))

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        cameras = {camera.key for camera in self._reader.cameras}
        data = {key: array for key, array in self._buffer.data.items() if key not in cameras}
        arrays = {k: ArrayInfo((self.steps, *a.shape[1:]), a.dtype.name) for k, a in data.items()}
        if pose := self._umi_pose:
            pieces = [data[key] for key in joined_keys(pose)]
            width = sum(piece.shape[1] for piece in pieces)
            dtype = np.result_type(*(piece.dtype for piece in pieces))
            arrays[pose] = ArrayInfo((self.steps, width), dtype.name)
        return arrays

    def array(self, key: str) -> Array:
        if key not in self.arrays:
            raise self.missing(key)
        if key == self._umi_pose:
            return np.concatenate([self.array(piece) for piece in joined_keys(key)], axis=1)
        with reading(self.part.file):
            return self._buffer.rows(self._stored(key), self._rows)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        return {camera.name: camera for camera in self._reader.cameras}

    def frame_count(self, camera: Camera) -> int:
        return self.steps

    def frame(self, camera: Camera, row: int) -> Frame:
        array, row = self._stored(camera.key), self._rows[row]
        with reading(self.part.file):
            if camera.codec != "raw" and (still := array.still(row)) is not None:
                return still
            frame = self._buffer.pixels(array, row, self._rows, depth=camera.depth)
        return np.moveaxis(frame, 0, -1).copy() if is_channels_first(array.shape) else frame

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        buffer, own = self._buffer, range(self._number, self._number + 1)
        with reading(self.part.file):
            found = {key: from_json(value) for key, value in buffer.attributes.items()}
            episodes = buffer.meta["episode_ends"].shape
            for key, array in buffer.meta.items():
                if array.shape[:1] != episodes:
                    found[key] = array.read()[()]
                elif key != "episode_ends":
                    found[key] = buffer.rows(array, own)[0]
        return found

    @cached_property
    def instruction(self) -> str:
        for key in _INSTRUCTIONS:
            recorded = key in self.arrays and self.arrays[key].dtype == "object"
            value = self.array(key) if recorded else self.attributes.get(key, "")
            if np.asarray(value).dtype.kind in "OSU" and (text := as_text(value)):
                return text
        return ""

    @cached_property
    def control_hz(self) -> float | None:
        return first_rate(self.attributes.get(key) for key in RATE_KEYS)

    @cached_property
    def _umi_pose(self) -> str | None:
        """The key that joins the position, rotation and gripper width of each of UMI's robots."""
        data = self._buffer.data
        robots = sorted((m[1] for m in map(_UMI_ROBOT.fullmatch, data) if m), key=natural_key)
        keys = [f"{robot}_{piece}" for robot in robots for piece in _UMI_PIECES]
        rotated = all(f"{robot}_eef_rot_axis_angle" in data for robot in robots)
        keys = [key for key in keys if key in data]
        flat = all(len(data[key].shape) == 2 for key in keys)
        return "+".join(keys) if keys and rotated and flat else None

    @property
    def _buffer(self) -> ReplayBuffer:
        with reading(self.part.file):
            return self._reader.location.open()

    def _stored(self, key: str) -> ZarrArray:
        array = self._buffer.data[key]
        if array.shape[0] < self._rows.stop:
            cause = f"'{key}' has {array.shape[0]} rows, but the episode ends at {self._rows.stop}"
            raise self.fault(cause)
        return array
