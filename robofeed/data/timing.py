"""Build an episode's timeline: alignment, decisions, the recipe's trim, the rate, then shifts."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from robofeed.data.alignment import Alignment
from robofeed.data.decisions import Decision
from robofeed.data.timeline import Timeline
from robofeed.errors import UsageError
from robofeed.formats.base import Recording
from robofeed.images.frames import Array, Camera
from robofeed.recipes.columns import RECIPE_FIX, read_columns
from robofeed.recipes.model import Piece, Recipe, StillStart

DECISION_FIX = "Correct its entry in the file of decisions."
_SAME_RATE, _SAME_MEASURED_RATE = 1e-4, 0.02
"""Rates that differ by less than this share are one rate. A bag's rate is only measured."""


def changes_length(recipe: Recipe) -> bool:
    """Tell whether an episode may have fewer steps than its recording."""
    return bool(recipe.trim_still_start or any(p.shift and not p.pad for p in recipe.pieces))


def recorded_timeline(recording: Recording, alignment: Alignment | None) -> Timeline:
    if alignment is None:
        return Timeline.whole(recording.steps)
    if not len(timeline := Timeline.aligned(alignment)):
        raise alignment.no_steps()
    return timeline


def with_decision(
    timeline: Timeline, recording: Recording, decision: Decision, lags: Mapping[Camera, int]
) -> Timeline:
    """Apply a decision's `lag`, and then its `keep`."""
    if decision.clock and timeline.alignment and decision.changes_length:
        then, now = decision.clock.model_dump(exclude_none=True), timeline.alignment.clock
        if not then.items() <= now.items():
            raise recording.fault(
                f"its decision counts the steps of the clock {then}, and its clock is now {now}",
                "Go back to that `clock` in the recipe, or decide again with `robofeed review`.",
            )
    for camera, lag in lags.items():
        longer = recording.conventions.trailing_row
        count = recording.frame_count(camera) if longer else timeline.length
        timeline = timeline.lag(camera.key, lag, count)
    if decision.keep:
        ranges = [(start, stop or timeline.length) for start, stop in decision.keep]
        if (furthest := max(ranges[-1][0] + 1, ranges[-1][1])) > timeline.length:
            raise recording.fault(
                f"its decision keeps steps up to {furthest}, but it has only {timeline.length}",
                f"{DECISION_FIX} An end of `null` means the recording's end.",
            )
        timeline = replace(timeline.keep(ranges), decided=np.array(ranges))
    if timeline.length and not len(timeline):
        raise recording.fault("its decision's `lag` and `keep` leave no step", DECISION_FIX)
    return timeline


def with_recipe(
    timeline: Timeline,
    recording: Recording,
    recipe: Recipe,
    control_hz: float | None,
    rate: float | None,
) -> Timeline:
    """Apply a recipe's trim, then the rate, and drop the steps for which a shift has no row."""
    if recipe.trim_still_start:
        start = _last_still_step(recording, timeline, recipe.trim_still_start)
        timeline = timeline.keep([(start, timeline.length)])
    if rate and len(timeline) and rate < (own := _lowerable(recording, control_hz, rate)):
        margin = max(abs(each.shift) for each in recipe.pieces) if recipe.pieces else 0
        timeline = timeline.resample(own, rate, margin + abs(recording.conventions.action_shift))
    edited = timeline.ends is not None or timeline.decided is not None
    if edited and recipe.action is None and (shift := recording.conventions.action_shift):
        key = str(recording.conventions.action)
        timeline = timeline.where(has_rows(recording, timeline, Piece(key=key, shift=shift)))
    for piece in (piece for piece in recipe.pieces if piece.shift):
        exist = has_rows(recording, timeline, piece)
        if not piece.pad:
            timeline = timeline.where(exist)
        elif len(timeline) and (timeline.alignment or timeline.decided is not None):
            timeline = timeline.where(exist | _may_pad(timeline, piece.shift))
    if timeline.length and not len(timeline):
        cause = f"the recipe's trims and shifts leave none of its {timeline.length} steps"
        raise recording.fault(cause, RECIPE_FIX)
    return timeline


def has_rows(recording: Recording, timeline: Timeline, piece: Piece) -> Array:
    """Tell for each step whether a shifted piece has a recorded row, and so needs no padding."""
    count = timeline.length
    if piece.shift > 0 and recording.conventions.trailing_row:
        count = len(read_columns(recording, piece.key))
    return timeline.rows(piece.key, count, piece.shift)[1]


def _may_pad(timeline: Timeline, shift: int) -> Array:
    """Padding stands for the episode's ends and for the start of a kept range, not for a gap."""
    first, last = timeline.reach(timeline.length)
    if shift > 0:
        return np.asarray(last == last[-1])
    starts = () if timeline.decided is None else timeline.decided[:, 0]
    return np.isin(first, [first[0], *starts])


def _lowerable(recording: Recording, control_hz: float | None, rate: float) -> float:
    if not control_hz:
        raise UsageError(
            f"{recording.origin}: `sample.rate` needs the recording's own rate, which is unknown.",
            fix="State it as `control_hz` in the dataset's recipe.",
        )
    same = _SAME_MEASURED_RATE if recording.streams else _SAME_RATE
    if rate > control_hz * (1 + same):
        raise UsageError(
            f"{recording.origin}: it has {control_hz:g} steps a second, and `sample.rate` is "
            f"{rate:g}. Raising the rate would invent steps.",
            fix=f"Set `sample.rate` to {control_hz:g} or less, or leave this dataset out.",
        )
    return rate if rate > control_hz * (1 - same) else control_hz


def _last_still_step(recording: Recording, timeline: Timeline, still: StillStart) -> int:
    values, first = read_columns(recording, still.key), 0
    if timeline.alignment:
        first = int(timeline.alignment.bounds[0][0])
        values = timeline.alignment.at_ticks(still.key, values, range(values.shape[1]))[first:]
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    # NaN counts as movement, so that it stays in the episode and is reported there.
    with np.errstate(invalid="ignore"):
        moved = ~(np.abs(values[1:] - values[:1]) <= still.tolerance).all(axis=1)
    if not moved.any():
        cause = f"'{still.key}' never moves by more than {still.tolerance:g}, so all of it is still"
        raise recording.fault(cause, RECIPE_FIX)
    return first + int(moved.argmax())
