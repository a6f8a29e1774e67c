"""Run the checks on one episode, and summarise it for the comparison with others."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from robofeed.checks import values
from robofeed.checks.findings import Finding, Severity, from_fault
from robofeed.checks.pixels import check_frames
from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, FaultKind, UsageError
from robofeed.images.frames import Array
from robofeed.inspection.signals import has_step_rows, is_clock, source_keys, vector_keys
from robofeed.recipes.columns import recorded_names

MAX_ARRAY_VALUES = 1 << 23
"""A larger array that is neither state nor action, such as a mask a step, is not read."""

MOVING_SHARE = 0.05
"""The arm moves where a column covers this much of its range, and more than noise."""

STILL_RANGE = 1e-6
"""A column that stays within this never moves."""

_PACKET_TIMES = "packet_times_ms"


class Shape(NamedTuple):
    """The shape of an array or a camera, which should be the same in every episode."""

    surplus: int | None
    """Its rows less the episode's steps; None for a single value."""
    row: tuple[int, ...]
    vital: bool
    """Training reads it."""


class Motion(NamedTuple):
    """How each column of state or action behaved."""

    still: tuple[bool, ...]
    smooth: tuple[bool, ...]
    """It took more than two values, unlike a switch."""


@dataclass(slots=True)
class EpisodeOutline:
    """One episode's own findings, and its outline."""

    steps: int
    trailing_row: bool
    findings: list[Finding] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """The conventional key, or nothing, for each of state and action that it lacks."""
    motions: dict[str, Motion] = field(default_factory=dict)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the columns of those motions that have names."""
    digest: str = ""
    instruction: str | None = None
    """None where it could not be read."""
    control_hz: float | None = None
    linked: bool = False
    """It reads other files, whose changes its hint would miss."""


class SharedOutlines:
    """Deduplicates equal outlines, as every episode's is kept in memory until the end."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def share(self, examined: EpisodeOutline) -> EpisodeOutline:
        for name in ("shapes", "absent", "motions", "names"):
            own = getattr(examined, name)
            setattr(examined, name, self._known.setdefault((name, *own.items()), own))
        return examined


def examine(episode: EpisodeReader, *, pixels: bool, verify: bool) -> EpisodeOutline:
    """Run every check that needs no other episode. Raises `DataError` if it does not open."""
    return _EpisodeCheck(episode).run(pixels, verify)


class _EpisodeCheck:
    def __init__(self, episode: EpisodeReader) -> None:
        self._episode = episode
        self._recording = recording = episode.recording
        self._result = EpisodeOutline(recording.steps, recording.conventions.trailing_row)
        self._findings = self._result.findings
        self._sources = {name: source_keys(episode, name) for name in FIELDS}
        self._signals: dict[str, tuple[int, Array]] = {}
        """The first step and values of state and action; without those, of other float arrays."""

    def run(self, pixels: bool, verify: bool) -> EpisodeOutline:
        recording = self._recording
        unverified = self._verify() if verify else []
        if not recording.steps:
            self._findings.append(Finding("error", "no_steps", "the episode has no steps"))
            return self._result
        used = {key for keys in self._sources.values() for key in keys if recording.has_array(key)}
        stand_ins = [] if used else vector_keys(recording)
        for key in dict.fromkeys([*recording.arrays, *sorted(used)]):
            self._check_array(key, used=key in used, stand_in=key in stand_ins)
        self._check_fields()
        self._check_signals()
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
                self._findings += values.not_finite(key, array, severity, names)
                if used:
                    self._findings += values.uneven_rows(key, array)
                if is_clock(key) and array.ndim:
                    self._findings += values.timestamps(key, array)
                if stand_in and array.dtype != object and len(array):
                    self._signals[key] = 0, array.reshape(len(array), -1)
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
                self._signals.setdefault(
                    label, (int(next(iter(self._episode.recorded_steps), 0)), built)
                )

    def _check_signals(self) -> None:
        hashed = xxhash.xxh3_128()
        for key, (first, recorded) in list(self._signals.items()):
            hashed.update(repr((key, recorded.shape)).encode(errors="surrogatepass"))
            hashed.update(recorded.tobytes())
            signal = recorded.astype(np.float64)
            if not signal.size or not np.isfinite(signal).all():
                del self._signals[key]
                continue
            self._signals[key] = first, signal
            self._findings += values.jumps(key, signal, first, self._result.names.get(key, ()))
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

    def _check_cameras(self, pixels: bool) -> None:
        recording, choices = self._recording, self._episode.recipe.cameras
        chosen = {choice.name for choice in (choices or {}).values()}
        for camera in recording.cameras.values():
            vital = choices is None or not chosen.isdisjoint((camera.name, camera.key))
            size = (camera.height, camera.width) if camera.height else (-1, -1)
            self._result.shapes[camera.key] = Shape(0, size, vital)
            with self._noting(camera.key):
                surplus = recording.frame_count(camera) - recording.steps
                self._result.shapes[camera.key] = Shape(surplus, size, vital)
                if pixels:
                    self._findings += check_frames(recording, camera, self._moves)
        for name in sorted(chosen):
            with self._noting(name, "missing_key"):
                self._episode.recorded_camera(name)

    def _moves(self, steps: range) -> bool:
        """Tell whether the arm moves, by its state if it has one: a command may move nothing."""
        signals = list(self._signals.values())
        for first, signal in signals if len(self._result.absent) == len(FIELDS) else signals[:1]:
            during = signal[max(steps.start - first, 0) : max(steps.stop - first, 0)]
            enough = np.maximum(MOVING_SHARE * np.ptp(signal, axis=0), values.JUMP_FLOOR)
            if len(during) and (np.ptp(during, axis=0) > enough).any():
                return True
        return False
