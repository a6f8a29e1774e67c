"""An episode of raw DROID, whose state and action are joined and whose cameras are MP4 files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from robofeed.formats.base import ArrayInfo, Conventions
from robofeed.formats.hdf5.layouts import Droid
from robofeed.formats.hdf5.recording import Hdf5Recording
from robofeed.formats.keys import joined_keys
from robofeed.formats.video.files import VideoFile
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.sources import natural_key

_WRIST = 0
"""In `observation/camera_type`."""


class DroidRecording(Hdf5Recording):
    """Row i has frame i. As in DROID's own loader, a last row without frames is no step."""

    @cached_property
    def steps(self) -> int:
        counts = [len(video) for video in self._videos.values()]
        return self._rows - (self._rows - 1 in counts)

    @cached_property
    def conventions(self) -> Conventions:
        return replace(super().conventions, trailing_row=self.steps < self._rows)

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        arrays = dict(super().arrays)
        for key in filter(self.has_array, (Droid.state, Droid.action)):
            values = self.array(key)
            arrays[key] = ArrayInfo(values.shape, values.dtype.name)
        return arrays

    def has_array(self, key: str) -> bool:
        return all(map(super().has_array, _pieces(key)))

    def array(self, key: str) -> Array:
        pieces = list(map(super().array, _pieces(key)))
        if len(pieces) == 1:
            return pieces[0]
        if len({piece.shape[:1] for piece in pieces}) > 1 or any(p.ndim > 2 for p in pieces):
            shapes = " and ".join(str(list(piece.shape)) for piece in pieces)
            raise self.fault(f"'{key}' cannot be joined from the shapes {shapes}")
        return np.column_stack(pieces)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        videos = {name: video.camera(name) for name, video in self._videos.items()}
        return {**super().cameras, **videos}

    def frame_count(self, camera: Camera) -> int:
        video = self._videos.get(camera.key)
        return super().frame_count(camera) if video is None else len(video)

    def frame(self, camera: Camera, row: int) -> Frame:
        video = self._videos.get(camera.key)
        return super().frame(camera, row) if video is None else video.pixels(camera.key, row)

    @cached_property
    def _rows(self) -> int:
        return self._count_steps()

    @cached_property
    def _videos(self) -> dict[str, VideoFile]:
        """By the names of DROID's RLDS release, since serial numbers differ from lab to lab."""
        files = {f.name[:-4]: f for f in self.part.companions if f.name.endswith(".mp4")}
        if not files:
            return {}
        listed = self._confirmed.names("observation/camera_type")
        types = {s: self.array(f"observation/camera_type/{s}").ravel()[:1].tolist() for s in listed}
        wrists = [serial for serial in listed if types[serial] == [_WRIST]]
        said = [str(self._sidecar.get(f"ext{number}_cam_serial")) for number in (1, 2)]
        others = sorted(set(listed) - set(wrists), key=natural_key)
        exterior = dict.fromkeys([*(serial for serial in said if serial in others), *others])
        names = {serial: f"exterior_image_{n}_left" for n, serial in enumerate(exterior, 1)}
        names |= dict.fromkeys(wrists[:1], "wrist_image_left")
        named = {names.get(serial, serial): VideoFile(file) for serial, file in files.items()}
        return dict(sorted(named.items()))


def _pieces(key: str) -> list[str]:
    return joined_keys(key) if key in (Droid.state, Droid.action) else [key]
