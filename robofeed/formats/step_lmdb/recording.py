"""Read one episode of a step-keyed LMDB."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from robofeed.errors import DataError, marked
from robofeed.formats.base import (
    ArrayInfo,
    Contents,
    Conventions,
    Entry,
    Part,
    Recording,
    as_text,
    file_part,
)
from robofeed.formats.faults import undecodable
from robofeed.formats.stacking import describe, is_depth, is_frame, stack
from robofeed.formats.step_lmdb.database import Database, opened
from robofeed.formats.step_lmdb.index import KeyNames, find_episodes, find_names
from robofeed.images.frames import Array, Camera, Frame, frame_size, sniff_codec
from robofeed.support import pickles
from robofeed.support.handles import Handle
from robofeed.support.pickles.series import Series
from robofeed.support.sources import File

_BOUNDED = Conventions("step-lmdb", state="robot_obs", action="cont_action")
_CALVIN = Conventions("gr1-calvin", state="robot_obs", action="rel_action")


def list_episodes(name: str, file: File) -> Contents:
    """List a database as one part. A damaged one has one entry, which fails when it is read."""
    handle = Handle.shared(file, Database)
    try:
        with opened(handle) as database:
            episodes = find_episodes(database)
            names, others = find_names(database, episodes)
            past = max(steps.stop for steps in episodes.values())
            unlisted = database.has(f"cur_episode_{past}")
    except DataError as fault:
        reader = partial(_fail, fault.message, fault.fix)
        return Contents([file_part(name, file, [Entry(name)], reader)])
    notes = [
        f"Passed over {len(others)} key(s) of no step or episode, such as '{key}'."
        for key in others[:1]
    ]
    if unlisted:
        notes.append(f"Passed over the steps from {past} on, as 'cur_step' ends before them.")
    entries = (
        Entry(f"episode_{number}", f"{number}:{steps.start}:{steps.stop}")
        for number, steps in episodes.items()
    )
    return Contents([file_part(name, file, entries, partial(StepRecording, names=names))], notes)


def _fail(message: str, fix: str, part: Part, entry: Entry) -> Recording:
    raise DataError(message, fix=fix)


class StepRecording(Recording):
    """An episode with one pickle per key and step."""

    def __init__(self, part: Part, entry: Entry, *, names: KeyNames) -> None:
        super().__init__(part, entry)
        self._names = names
        self._number, start, stop = map(int, entry.locator.split(":"))
        self._listed = range(start, stop)
        self._handle = Handle.shared(part.file, Database)

    @property
    def origin(self) -> str:
        return f"{self.part.file.path}, episode {self._number}"

    @property
    def conventions(self) -> Conventions:
        return _CALVIN if _CALVIN.action in self._names.of_steps else _BOUNDED

    @property
    def steps(self) -> int:
        return len(self._steps)

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        keys = filter(self.has_array, self._names.of_steps)
        return {key: describe(self, key, self._value(key, 0), self.steps) for key in keys}

    def has_array(self, key: str) -> bool:
        return key in self._names.of_steps and not self._is_camera(key)

    def array(self, key: str) -> Array:
        if not self.has_array(key):
            raise self.missing(key)
        return stack(self, key, self._values(key, range(self.steps)))

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        return {key: self._camera(key) for key in self._names.of_steps if self._is_camera(key)}

    def frame_count(self, camera: Camera) -> int:
        return self.steps

    def frame(self, camera: Camera, row: int) -> Frame:
        value = self._value(camera.key, row)
        if camera.codec != "raw" and (data := _encoded(value)) is not None:
            return data
        if isinstance(value, np.ndarray) and value.shape[:2] == (camera.height, camera.width):
            return value
        raise self.fault(f"frame {row} of '{camera.key}' is not a frame like the first")

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        values = {name: self._attribute(name) for name in self._names.of_episodes}
        return {name: value for name, value in values.items() if value is not None}

    @cached_property
    def instruction(self) -> str:
        value = self._attribute("inst")
        return "" if value is None else as_text(value)

    def verify(self) -> None:
        """There are no checksums, but each step says which episode it belongs to."""
        with opened(self._handle) as database:
            for step in self._steps:
                if (number := database.integer(f"cur_episode_{step}")) != self._number:
                    raise self.fault(
                        f"'cur_episode_{step}' puts one of its steps in episode {number}"
                    )

    @cached_property
    def _steps(self) -> range:
        if self._names.bounded:
            with opened(self._handle) as database:
                start = database.integer(f"episode_start_{self._number}")
                end = database.integer(f"episode_end_{self._number}")
            if (start, end) != (self._listed[0], self._listed[-1]):
                raise self.fault(
                    f"'episode_start' and 'episode_end' give it steps {start} to {end}, but "
                    f"'cur_episode' gives it {self._listed[0]} to {self._listed[-1]}"
                )
        return self._listed

    def _attribute(self, name: str) -> Any:
        key = f"{name}_{self._number}"
        with opened(self._handle) as database:
            data = database.get(key)
        if data is None:
            return None
        try:
            return stack(self, name, [pickles.loads(data)])[0]
        except pickles.BadPickle as error:
            fault = self.fault(f"'{key}' does not load: {error}")
            raise marked(fault, "unreadable", name) from None

    def _value(self, name: str, row: int) -> Any:
        return self._values(name, [row])[0]

    def _values(self, name: str, rows: Sequence[int]) -> list[Any]:
        values, steps = [], self._steps
        loads = Series().loads if len(rows) > 1 else pickles.loads
        with opened(self._handle) as database:
            for row in rows:
                key = f"{name}_{steps[row]}"
                if (data := database.get(key)) is None:
                    cause = f"'{name}' has no value at step {row} (the key '{key}')"
                    raise marked(self.fault(cause), "missing_key", name, row)
                try:
                    values.append(loads(data))
                except pickles.BadPickle as error:
                    cause = f"'{name}' at step {row} (the key '{key}') does not load: {error}"
                    raise marked(self.fault(cause), "unreadable", name, row) from None
        return values

    def _is_camera(self, key: str) -> bool:
        """Whether a key is a camera, judged by its name or else its first value."""
        if key == "rgb" or key.startswith("rgb_"):
            return True
        first = self._value(key, 0)
        if isinstance(first, np.ndarray) and is_frame(key, first.shape, first.dtype.name):
            return True
        return sniff_codec(_encoded(first) or b"") is not None

    def _camera(self, key: str) -> Camera:
        first = self._value(key, 0)
        if (data := _encoded(first)) is None:
            if not (isinstance(first, np.ndarray) and is_frame(key, first.shape, first.dtype.name)):
                raise undecodable(self, key, 0, "it is neither encoded nor uint8 [H, W, 3]")
            height, width = first.shape[:2]
            depth = is_depth(key, first.shape)
            return Camera(key, key, "raw", height, width, first.dtype.name, depth)
        try:
            height, width = frame_size(data)
        except ValueError as error:
            raise undecodable(self, key, 0, error) from None
        codec = str(sniff_codec(data))
        depth = codec == "png" and "depth" in key
        return Camera(key, key, codec, height, width, "uint16" if depth else "uint8", depth)


def _encoded(value: Any) -> bytes | None:
    """Return the bytes of a value that could be an encoded frame."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1:
        return value.tobytes()
    return value if isinstance(value, bytes) else None
