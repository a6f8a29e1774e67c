"""Checks of one episode's arrays: NaN, infinity, gaps in time and jumps."""

import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from robofeed.checks.findings import Finding, Severity, name_columns, numbered
from robofeed.images.frames import Array

GAP_FACTOR = 1.8
"""Multiple of the median interval that is a gap: above jitter, below one dropped step."""

JUMP_FACTOR = 10
JUMP_FLOOR = 0.01
"""Smaller changes are noise, in radians or metres."""

_FEWEST_STEPS = 10
_ALIKE = 4
_TURNS = (2 * math.pi, 360.0)
_NANOSECONDS = re.compile(r"(nanos?|nanosec(ond)?s?|nsecs?|_ns)$", re.I)


def not_finite(
    key: str, values: Array, severity: Severity, names: tuple[str, ...] = ()
) -> Iterator[Finding]:
    """Find NaN and infinity, also in ragged arrays."""
    if values.dtype == object and values.ndim:
        steps = [step for step, row in enumerate(values) if _has_non_finite(row)]
        if steps:
            message = f"NaN or infinity at {numbered('step', steps)}"
            yield Finding(severity, "not_finite", message, key, steps[0])
    elif _has_non_finite(values):
        table = values.reshape(len(values) if values.ndim else 1, -1)
        bad = ~np.isfinite(table)
        steps, columns = (np.flatnonzero(bad.any(axis=axis)).tolist() for axis in (1, 0))
        found = (("NaN", np.isnan), ("infinity", np.isinf))
        what = " and ".join(name for name, test in found if test(table).any())
        message = f"{what} at {numbered('step', steps)}, {name_columns(columns, names)}"
        yield Finding(severity, "not_finite", message, key, steps[0])


def uneven_rows(key: str, values: Array) -> Iterator[Finding]:
    """Find the first step whose row is not of the usual shape."""
    shapes = [np.shape(row) for row in values] if values.dtype == object and values.ndim else []
    if len(set(shapes)) > 1:
        usual = Counter(shapes).most_common(1)[0][0]
        step = next(step for step, shape in enumerate(shapes) if shape != usual)
        message = f"step {step} has the shape {list(shapes[step])}, and most have {list(usual)}"
        yield Finding("error", "width", message, key, step)


def timestamps(key: str, times: Array, rows: Array | None = None) -> Iterator[Finding]:
    """Find gaps in timestamps, and time running backwards: between these rows, if given."""
    if times.dtype.kind not in "iuf" or times.size < 3 or times.size != len(times):
        return
    if not np.isfinite(times).all():
        return
    intervals = np.diff(times.ravel().astype(np.float64))
    if _NANOSECONDS.search(key) and 0 <= times.min() <= times.max() < 1e9:
        intervals[intervals < -5e8] += 1e9  # The part of a time within its second starts again.
    usual = float(np.median(intervals))
    if rows is not None:
        intervals[~np.isin(np.arange(len(intervals)), rows[:-1][np.diff(rows) == 1])] = usual
    if back := (np.flatnonzero(intervals < 0) + 1).tolist():
        message = f"time runs backwards at {numbered('step', back)}"
        yield Finding("warning", "timestamps", message, key, back[0])
    # Each interval is rounded by up to one, or by a float's spacing, which is wide at 1e18 ns.
    rounding = float(np.spacing(np.abs(times).max())) if times.dtype.kind == "f" else 1
    limit = GAP_FACTOR * usual + rounding
    if usual > 0 and (gaps := (np.flatnonzero(intervals > limit) + 1).tolist()):
        message = (
            f"a gap before {numbered('step', gaps)}: up to {intervals.max():.4g}, "
            f"where steps are {usual:.4g} apart"
        )
        yield Finding("warning", "timestamps", message, key, gaps[0])


def jumps(
    key: str, values: Array, first_step: int, names: tuple[str, ...] = ()
) -> Iterator[Finding]:
    """Find changes far larger than nearly all others of their column."""
    if len(values) < _FEWEST_STEPS:
        return
    signed = np.diff(values, axis=0)
    changes = np.abs(signed)
    spared = max(2, len(changes) // 50)  # One wrong value makes two large changes.
    usual = np.sort(changes, axis=0)[-spared - 1]
    # A column that rests between switches, as a gripper's does, has no usual change.
    jumped = (changes > np.maximum(JUMP_FACTOR * usual, JUMP_FLOOR)) & (usual > 0)
    wrapped = np.zeros_like(jumped)
    for turn in _TURNS:  # In radians and in degrees.
        wrapped |= np.abs(changes - turn) <= np.minimum(JUMP_FACTOR * usual, turn / (4 * math.pi))
    negated = np.abs(values[1:] + values[:-1]) <= 2 * usual  # A quaternion may change its sign.
    jumped &= ~wrapped & ~(negated & (np.abs(values[1:]) <= 1))
    # Two similar changes in a row are a fast movement, not a jump.
    alike = (signed[1:] * signed[:-1] > 0) & (
        np.maximum(changes[1:], changes[:-1]) < _ALIKE * np.minimum(changes[1:], changes[:-1])
    )
    jumped[1:] &= ~alike
    jumped[:-1] &= ~alike
    if jumped.any():
        steps = (np.flatnonzero(jumped.any(axis=1)) + first_step + 1).tolist()
        row, column = np.argwhere(jumped)[0]
        message = (
            f"a jump at {numbered('step', steps)}: {name_columns([column], names)} goes from "
            f"{values[row, column]:.4g} to {values[row + 1, column]:.4g}, and its other changes "
            f"are within {usual[column]:.2g}"
        )
        if row + 2 < len(values) and not values[row + 1 :].any():
            message += ". From there on all is zero, as in rows that were never written"
        yield Finding("warning", "jump", message, key, steps[0])


def _has_non_finite(values: object) -> bool:
    if not isinstance(values, np.ndarray | np.floating):
        return False
    if values.dtype == object:
        return any(map(_has_non_finite, values.flat))
    return values.dtype.kind == "f" and not np.isfinite(values).all()
