"""Read an episode for the page: the whole recording, with its steps numbered as in decisions."""

import base64
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef
from robofeed.data.timing import recorded_timeline
from robofeed.data.vectors import FIELDS
from robofeed.errors import RobofeedError
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.inspection.signals import has_field, vector_keys
from robofeed.review.pictures import Picture, jpeg, sketch

_MOST_COLUMNS = 256
_THUMBNAIL_HEIGHT = 108
_SHARP_HEIGHT = 1080
_SHARP_QUALITY = 85
_REDUCED_QUALITY = 72


class Curves(NamedTuple):
    """The state, the action or a recorded array."""

    name: str
    names: Sequence[str]
    values: Array
    """[T, D]. In a bag, NaN where a topic has no recent message."""

    def record(self) -> dict[str, Any]:
        with np.errstate(over="ignore"):
            columns = base64.b64encode(self.values.T.astype("<f4").tobytes()).decode()
        return {"name": self.name, "names": self.names, "values": columns}


class EpisodeView:
    """One open episode, which threads take turns to read. What is damaged spoils only itself."""

    def __init__(self, ref: EpisodeRef) -> None:
        recording, recipe = ref.part.read(ref.entry), ref.options.recipe
        self._lock = threading.Lock()
        self._playing = threading.Lock()
        """Held for a run of steps, as two at once would make a video seek. One step cuts in."""
        self._problems: dict[str, None] = {}
        self._trained = EpisodeReader(recording, recipe, None)
        self._whole = whole = EpisodeReader(recording, recipe, None)
        whole.timeline = recorded_timeline(recording, whole.alignment)
        self._steps = whole.timeline.length
        self._frame_numbers: dict[str, Array] = {}

    def describe(self) -> dict[str, Any]:
        """Give all but the frames."""
        with self._lock:
            task, used = "", np.ones(self._steps, bool)
            with self._noting_faults():
                used = np.isin(np.arange(self._steps), self._trained.recorded_steps)
                task = self._trained.instruction
            cameras = [
                {"role": role, "name": c.name, "key": c.key, "height": c.height, "width": c.width}
                for role, c in self._cameras.items()
            ]
            return {
                "steps": self._steps,
                "hz": self._whole.control_hz,
                "task": task,
                "unused": np.flatnonzero(np.diff(np.r_[True, used, True])).reshape(-1, 2).tolist(),
                "cameras": cameras,
                "fields": [curves.record() for curves in self._curves()],
                "problems": list(self._problems),
            }

    def frames(
        self, cameras: Sequence[tuple[str, int]], steps: range, height: int | None
    ) -> list[Picture]:
        """Give each step's picture from each (name, lag) in turn, at most so high."""
        wanted = [(name, step + lag) for step in steps for name, lag in cameras]
        with self._playing if len(steps) > 1 else nullcontext():
            return [self._picture(name, step, height) for name, step in wanted]

    def thumbnail(self) -> Picture:
        with self._lock:
            cameras = sorted(self._cameras.values(), key=lambda camera: camera.depth)
            curves = self._curves() if self._steps and not cameras else []
        if cameras:
            return self._picture(cameras[0].name, self._steps // 2, _THUMBNAIL_HEIGHT)
        if curves:
            return jpeg(sketch(curves[0].values, _THUMBNAIL_HEIGHT), _SHARP_QUALITY)
        return "The episode has no camera and no curve."

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except RobofeedError as fault:
            self._problems[str(fault).removeprefix(f"{self._whole.recording.origin}: ")] = None

    @cached_property
    def _cameras(self) -> dict[str, Camera]:
        """Those with a role in the recipe, then the others, as a swap may involve them."""
        whole, found = self._whole, dict[str, Camera]()
        with self._noting_faults():
            found |= whole.roles
        with self._noting_faults():
            keys = {camera.key for camera in found.values()}
            for camera in whole.recording.cameras.values():
                if camera.key not in keys:
                    found.setdefault(camera.name, whole.camera(camera.key))
        return found

    def _picture(self, name: str, step: int, most: int | None) -> Picture:
        size, height = None, most or _SHARP_HEIGHT
        try:
            with self._lock:
                camera = next((c for c in self._cameras.values() if c.name == name), None)
                frame = self._frame(camera, step) if camera else None
            if camera is None:
                return f"There is no camera '{name}'."
            if frame is None:
                return f"There is no frame for step {step}."
            if camera.height > height:
                size = height, max(1, round(camera.width * height / camera.height))
            pixels = frames.decode(frame, camera, size)
        except RobofeedError as fault:
            return fault.message.removeprefix(f"{self._whole.recording.origin}: ")
        except ValueError as error:
            return f"The frame does not decode: {error}."
        return jpeg(pixels, _REDUCED_QUALITY if size and most else _SHARP_QUALITY)

    def _frame(self, camera: Camera, step: int) -> Frame | None:
        recording, alignment = self._whole.recording, self._whole.alignment
        if camera.key not in self._frame_numbers:
            self._frame_numbers[camera.key] = (
                alignment.index(camera.key)
                if alignment
                else np.arange(recording.frame_count(camera))
            )
        numbers = self._frame_numbers[camera.key]
        exists = 0 <= step < len(numbers) and numbers[step] >= 0
        return recording.frame(camera, int(numbers[step])) if exists else None

    def _curves(self) -> list[Curves]:
        """Read the state and the action or, for want of a state, the arrays as recorded."""
        whole, found = self._whole, []
        for field in FIELDS:
            with self._noting_faults():
                if getattr(whole.recipe, field) or has_field(whole, field):
                    values = whole.vectors(field).values
                    names = whole.names(field) or [""] * values.shape[1]
                    found.append(Curves(field, names, self._by_row(values)))
        if not any(curves.name == "state" for curves in found):
            with self._noting_faults():
                found += self._recorded()
        return self._limited(found)

    def _recorded(self) -> Iterator[Curves]:
        recording, alignment = self._whole.recording, self._whole.alignment
        for key in vector_keys(recording):
            if (values := recording.array(key)).dtype == object or not values.size:
                continue
            values = values.reshape(len(values), -1)
            if alignment:
                rows = alignment.index(key)
                values = np.where((rows >= 0)[:, None], values[rows], np.nan)
            known, width = recording.column_names(key), values.shape[1]
            own = known.names if known and len(known.names) == width else range(width)
            names = [key] if width == 1 else [f"{key} {name}" for name in own]
            yield Curves(f"recorded {key}", names, values[: self._steps])

    def _by_row(self, values: Array) -> Array:
        rows = np.full((self._steps, values.shape[1]), np.nan)
        rows[self._whole.recorded_steps] = values
        return rows

    def _limited(self, found: Sequence[Curves]) -> list[Curves]:
        room, shown = _MOST_COLUMNS, []
        for name, names, values in found:
            if room > 0 and names:
                shown.append(Curves(name, names[:room], values[:, :room]))
            room -= len(names)
        if room < 0:
            more = f"{-room:,} more columns are not drawn, as the limit is {_MOST_COLUMNS}."
            self._problems[f"{more} A recipe can pick those that matter."] = None
        return shown
