"""Run the checks on one episode, and summarise it for the comparison with others."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import xxhash

from robofeed.checks import values
from robofeed.checks.curation.footage import Footage, Thumbnails
from robofeed.checks.curation.movement import measure_movement
from robofeed.checks.curation.signals import choose_signals
from robofeed.checks.findings import Finding, Severity, from_fault
from robofeed.checks.outline import EpisodeOutline, Motion, Shape
from robofeed.checks.pixels import check_frames
from robofeed.checks.streams import check_streams
from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, FaultKind, UsageError
from robofeed.images.frames import Array, Camera
from robofeed.inspection.signals import has_step_rows, is_clock, source_keys, vector_keys
from robofeed.recipes.columns import recorded_names

MAX_ARRAY_VALUES = 1 << 23
"""A larger array that is neither state nor action, such as a mask a step, is not read."""

MOVING_SHARE = 0.05
"""The arm moves where a column covers this much of its range, and more than noise."""

STILL_RANGE = 1e-6
"""A column that stays within this never moves."""

_PACKET_TIMES = "packet_times_ms"


def examine(episode: EpisodeReader, *, pixels: bool, verify: bool) -> EpisodeOutline:
    """Run every check that needs no other episode. Raises `DataError` if it does not open."""
    if episode.rate:  # Every recorded step is checked.
        read = episode.recording, episode.recipe, episode.space, episode.decision
        episode = EpisodeReader(*read, extras=episode.extras)
    return _EpisodeCheck(episode).run(pixels, verify)


class _EpisodeCheck:
    def __init__(self, episode: EpisodeReader) -> None:
        self._episode = episode
        self._recording = recording = episode.recording
        self._result = EpisodeOutline(recording.steps, recording.conventions.trailing_row)
        self._findings = self._result.findings
        self._sources = {name: source_keys(episode, name) for name in FIELDS}
        self._signals: dict[str, Array] = {}
        """The state and the action at each step; without those, the other float arrays."""
        self._labels: dict[str, str] = {}
        """The key of each field in `_signals`."""
        self._is_bag = bool(recording.streams)
        """Its arrays' rows are messages, in which NaN may stand for a joint that one lacks."""
        self._rows: Array = np.arange(0)
        """The recording's row at each step, once the timeline is known."""
        self._cuts: Array = np.arange(0)
        self._trimmed = bool(episode.decision and episode.decision.changes_length)
        """Faults in the rows that a decision leaves out are not reported."""

    def run(self, pixels: bool, verify: bool) -> EpisodeOutline:
        recording = self._recording
        unverified = self._verify() if verify else []
        if not recording.steps:
            self._findings.append(Finding("error", "no_steps", "the episode has no steps"))
            return self._result
        used = {key for keys in self._sources.values() for key in keys if recording.has_array(key)}
        untimed = self._find_steps()
        if self._is_bag:
            self._check_topics(used)
        else:
            stand_ins = [] if used else vector_keys(recording)
            for key in dict.fromkeys([*recording.arrays, *sorted(used)]):
                self._check_array(key, used=key in used, stand_in=key in stand_ins)
        self._check_fields()
        if not any(finding.severity == "error" for finding in self._findings):
            self._findings += untimed
        self._check_signals()
        self._check_movement(pixels)
        self._check_attributes()
        with self._noting():
            self._check_cameras(pixels)
        self._result.linked = bool(recording.linked_files())
        said = {finding.message for finding in self._findings}
        self._findings += [f for f in unverified if not any(s.startswith(f.message) for s in said)]
        return self._result

    def _verify(self) -> list[Finding]:
        try:
            self._recording.verify()
        except DataError as fault:
            if fault.kind == "checksum":
                raise  # None of the episode's values can be trusted.
            return [from_fault(fault, origin=self._recording.origin)]
        return []

    def _find_steps(self) -> list[Finding]:
        """Build the timeline. If that fails, the checks of the arrays may tell better why."""
        try:
            self._rows = np.asarray(self._episode.recorded_steps)
            self._cuts = self._episode.timeline.cuts
            self._result.steps = self._episode.timeline.length
        except DataError as fault:
            return [from_fault(fault, origin=self._recording.origin)]
        return []

    def _check_topics(self, used: set[str]) -> None:
        for key in sorted(used):
            info = self._recording.arrays.get(key)
            self._result.shapes[key] = Shape(0, info.shape[1:] if info else (), True)
        with self._noting():
            found, self._result.clock = check_streams(self._episode)
            self._findings += found

    def _kept(self, array: Array) -> Array:
        """Put zeros in the rows of a float array that a decision leaves out."""
        stepped = array.ndim and has_step_rows(self._recording, len(array))
        if not (self._trimmed and len(self._rows) and stepped and array.dtype.kind == "f"):
            return array
        kept = np.zeros_like(array)
        kept[self._rows] = array[self._rows]
        return kept

    @contextmanager
    def _noting(self, key: str | None = None, kind: FaultKind = "unreadable") -> Iterator[None]:
        """Turn a lasting fault into a finding, so that the other checks still run.

        `kind` is that of a fault which does not say its own.
        """
        try:
            yield
        except DataError as fault:
            finding = from_fault(fault, key, origin=self._recording.origin)
            finding = replace(finding, kind=kind) if fault.kind == "unreadable" else finding
            if all(finding.message != other.message for other in self._findings):
                self._findings.append(finding)
        except UsageError as fault:  # The value needs a package that is not installed.
            message = fault.message.removesuffix(".")
            self._findings.append(Finding("warning", "not_checked", message, key, fix=fault.fix))

    def _check_array(self, key: str, *, used: bool, stand_in: bool) -> None:
        info = self._recording.arrays.get(key)
        shape, vital = info.shape if info else (), used or stand_in
        if used or abs(math.prod(shape)) <= MAX_ARRAY_VALUES:
            with self._noting(key):
                array = self._recording.array(key)
                # A size that the file leaves open may vary, unless training needs it not to.
                shape = array.shape if used or -1 not in shape else (len(array), *shape[1:])
                known = recorded_names(self._recording, key, math.prod(array.shape[1:]))
                names = known.names if known else ()
                severity: Severity = "error" if vital else "warning"
                self._findings += values.not_finite(key, self._kept(array), severity, names)
                if used:
                    self._findings += values.uneven_rows(key, array)
                if is_clock(key) and array.ndim:
                    counted = self._rows if self._trimmed else None
                    self._findings += values.timestamps(key, array, counted)
                if stand_in and array.dtype != object and len(array) >= self._result.steps:
                    self._signals[key] = array.reshape(len(array), -1)[self._rows]
                    self._result.names[key] = names
        surplus = shape[0] - self._result.steps if shape else None
        self._result.shapes[key] = Shape(surplus, shape[1:], vital)

    def _check_fields(self) -> None:
        recording, shapes = self._recording, self._result.shapes
        at_fault = {finding.key for finding in self._findings if finding.severity == "error"}
        for name, keys in self._sources.items():
            pieces = getattr(self._episode.recipe, name)
            if not pieces and not (keys and recording.has_array(keys[0])):
                self._result.absent[name] = keys[0] if keys else ""
                continue
            surpluses = (shapes[key].surplus or 0 for key in keys if key in shapes)
            if at_fault.intersection(keys) or not all(
                has_step_rows(recording, recording.steps + surplus) for surplus in surpluses
            ):
                continue  # Building it would only meet a fault that is reported already.
            missing = next((key for key in keys if key not in shapes), None)
            label = name if pieces else keys[0]
            with self._noting(missing or label, "missing_key" if missing else "unreadable"):
                built, dimensions, *_ = self._episode.finite_vectors(name)
                if names := self._episode.names(name):
                    self._result.names.setdefault(label, tuple(names[d] for d in dimensions))
                # Where both are read from one array, it is one signal.
                self._signals.setdefault(label, built)
                self._labels[name] = label

    def _check_signals(self) -> None:
        hashed = xxhash.xxh3_128()
        for key, recorded in list(self._signals.items()):
            hashed.update(repr((key, recorded.shape)).encode(errors="surrogatepass"))
            hashed.update(recorded.tobytes())
            signal = recorded.astype(np.float64)
            if not signal.size or not np.isfinite(signal).all():
                del self._signals[key]
                continue
            self._signals[key], names = signal, self._result.names.get(key, ())
            for start, stop in pairwise([0, *self._cuts, len(signal)]):
                self._findings += values.jumps(
                    key, signal[start:stop], int(self._rows[start]), names
                )
            least, most = signal.min(axis=0), signal.max(axis=0)
            between = ((signal > least) & (signal < most)).any(axis=0)
            still = most - least <= STILL_RANGE
            self._result.motions[key] = Motion(tuple(still.tolist()), tuple(between.tolist()))
        self._result.digest = hashed.hexdigest() if self._signals else ""

    def _check_attributes(self) -> None:
        with self._noting():
            self._result.instruction = self._episode.instruction
        with self._noting():
            self._result.control_hz = self._episode.control_hz
        with self._noting():
            attributes = self._recording.attributes
            for key in attributes:
                with self._noting(key):
                    value = attributes[key]
                    if key == _PACKET_TIMES:
                        self._findings += values.timestamps(key, value)

    def _check_movement(self, pixels: bool) -> None:
        fields = {name: key for name, key in self._labels.items() if key in self._signals}
        if len(fields) + len(self._result.absent) < len(FIELDS):
            return  # The fault of the state or the action is reported.
        if chosen := choose_signals(
            self._signals, fields, self._result.names, self._rows, self._cuts
        ):
            filmed = pixels and bool(self._recording.cameras)
            self._result.movement = measure_movement(chosen, filmed=filmed)

    def _check_cameras(self, pixels: bool) -> None:
        recording, choices = self._recording, self._episode.recipe.cameras
        chosen = {choice.name for choice in (choices or {}).values()}
        # A decision may have swapped them. Each is then checked as the camera that it really is.
        names = {self._episode.recorded_camera(name).key: name for name in recording.cameras}
        for camera in recording.cameras.values():
            if (name := names.get(camera.key)) is None:
                continue
            named = recording.cameras[name]
            vital = choices is None or not chosen.isdisjoint((named.name, named.key))
            vital &= not (self._is_bag and camera.depth and choices is None)
            size = (camera.height, camera.width) if camera.height else (-1, -1)
            self._result.shapes[named.key] = Shape(0, size, vital)
            with self._noting(camera.key):
                count = recording.frame_count(camera)
                surplus = 0 if self._is_bag else count - recording.steps
                self._result.shapes[named.key] = Shape(surplus, size, vital)
                stepped = vital if self._is_bag else has_step_rows(recording, count)
                if pixels and (footage := self._check_frames(camera, stepped)) and vital:
                    self._result.cameras[name] = footage._replace(key=named.key)
        for name in sorted(chosen):
            with self._noting(name, "missing_key"):
                self._episode.recorded_camera(name)

    def _check_frames(self, camera: Camera, stepped: bool) -> Footage | None:
        """With `stepped`, the camera has a frame for each step."""
        stepped, movement = stepped and bool(len(self._rows)), self._result.movement
        shown = self._episode.camera_rows(camera) if stepped else self._rows
        every = np.arange(self._recording.frame_count(camera))
        rows = np.unique(shown) if stepped and self._trimmed else every

        def moves(frames: range) -> bool:
            return self._moves(slice(*shown.searchsorted([frames.start, frames.stop])))

        thumbnails = Thumbnails(shown, movement) if stepped and movement else None
        found = list(check_frames(self._recording, camera, rows, moves, thumbnails))
        self._findings += found
        if thumbnails is None or any(finding.kind != "frozen" for finding in found):
            return None
        return thumbnails.measure(camera, self._episode.timeline.lags.get(camera.key, 0))

    def _moves(self, steps: slice) -> bool:
        """Tell whether the arm moves, by its state if it has one: a command may move nothing."""
        signals = list(self._signals.values())
        for signal in signals if len(self._result.absent) == len(FIELDS) else signals[:1]:
            enough = np.maximum(MOVING_SHARE * np.ptp(signal, axis=0), values.JUMP_FLOOR)
            if len(during := signal[steps]) and (np.ptp(during, axis=0) > enough).any():
                return True
        return False
