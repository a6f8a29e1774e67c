"""Reduce an episode's state and action to what the rules compare."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.series import MAD_TO_SD, TINY, median, smoothed
from robofeed.checks.curation.signals import FEWEST_STEPS, Signals
from robofeed.checks.curation.stillness import find_rests
from robofeed.images.frames import Array

START, END, LOW, HIGH, MEAN, OFFSET = range(6)
"""The rows of `Movement.marks`. OFFSET is the state less the action, where it follows that."""

_TURNS = (2 * math.pi, 360.0)
_TRACK_POINTS = 160
_TIMED_STEPS = 600
_THIRD_DIFFERENCE_GAIN = math.sqrt(20)
_SPARED = 4
"""One wrong value makes this many large third differences. That is a `jump`, and not roughness."""


class Movement(NamedTuple):
    key: str
    names: tuple[str, ...]
    commanded: bool
    span: tuple[int, int]
    """The first row of the recording that is kept, and one past the last."""
    steps: int
    cut: bool
    """A decision has taken steps out of its middle."""
    rests: Array
    """[N, 3]: each one's first row, one past its last, and its number of steps."""
    moving: int
    """The steps outside the rests."""
    marks: Array
    """[6, D]; see START."""
    turns: Array
    """For each column that wraps round in this episode, its full turn; else 0."""
    dwell: Array
    """[D + A]: the share of the movement that each spends near its extremes, as a gripper does."""
    noise: Array
    track: Array
    """The pose, averaged over every `stride` steps."""
    stride: int
    roughness: Array
    """[2, D + A]: the jerk of the pose's and the action's columns, at two time scales."""
    reach: Array
    """[D + A]: their ranges."""
    roughest: tuple[int, int]
    timed: tuple[int, int]
    """The steps over which cameras are timed against the pose: uncut, and not too many."""
    velocity: Array
    """The pose's changes over those, in units of its `reach`. Empty where there is no camera."""


def _unwrapped(values: Array) -> tuple[Array, Array]:
    """Undo the jumps of angles that wrap. Also give each column's full turn, or 0."""
    changes, largest = np.diff(values, axis=0), np.abs(values).max(axis=0)
    turns, values = np.zeros(len(largest)), values.copy()
    for turn in _TURNS:  # In radians and in degrees.
        wraps = (np.abs(np.abs(changes) - turn) < turn / 12) & (largest <= turn * 1.001)
        if wraps.any():
            values[1:] -= turn * np.cumsum(wraps * np.sign(changes), axis=0)
            turns[wraps.any(axis=0)] = turn
    return values, turns


def measure_movement(signals: Signals, *, filmed: bool) -> Movement:
    pose, action, rows = signals.pose, signals.action, signals.rows
    both, turns = _unwrapped(pose if action is None else np.hstack([pose, action]))
    (steps, width), pose = pose.shape, both[:, : pose.shape[1]]
    jerk = np.abs(np.diff(both, 3, axis=0))
    noise = MAD_TO_SD * median(jerk) / _THIRD_DIFFERENCE_GAIN
    low, high = both.min(axis=0), both.max(axis=0)
    # An on/off command counts as movement, since the state may not show a gripper.
    watched = ((both == low) | (both == high)).all(axis=0) | (np.arange(len(low)) < width)
    rests, moves = find_rests(both[:, watched], noise[watched]), np.ones(steps, bool)
    for start, stop in rests:
        moves[start + 1 : stop] = False
    moves |= moves.sum() < FEWEST_STEPS
    dwell = (np.minimum(both - low, high - both)[moves] <= 0.1 * (high - low)).mean(axis=0)
    level, ends = smoothed(pose, 3), 1 + steps // 150
    low, high, active = level.min(axis=0), level.max(axis=0), pose[moves]
    offset = _offset(pose, both[:, width:])
    marks = [pose[:ends].mean(axis=0), pose[-ends:].mean(axis=0), low, high, active.mean(0), offset]
    stride = -(-steps // _TRACK_POINTS)
    roughness, roughest = _roughness(both, moves, signals.cuts)
    first, stop = max(pairwise([0, *signals.cuts.tolist(), steps]), key=lambda s: s[1] - s[0])
    if stop - first > _TIMED_STEPS:
        lead_in = rests[0][1] - 30 if rests and rests[0][0] == first else 0
        first = min(max(first, lead_in), stop - _TIMED_STEPS)
    stop, reach = min(stop, first + _TIMED_STEPS) if filmed else first, np.ptp(both, axis=0)
    return Movement(
        signals.key,
        signals.names,
        signals.commanded,
        span=(int(rows[0]), int(rows[-1]) + 1),
        steps=steps,
        cut=bool(len(signals.cuts)),
        rests=np.array([(rows[a], rows[b - 1] + 1, b - a) for a, b in rests], int).reshape(-1, 3),
        moving=int(moves.sum()),
        marks=np.array(marks),
        turns=turns[:width].astype("f4"),
        dwell=dwell.astype("f4"),
        noise=noise[:width],
        track=pose[: steps - steps % stride].reshape(-1, stride, width).mean(axis=1).astype("f4"),
        stride=stride,
        roughness=roughness,
        reach=reach,
        roughest=(int(rows[roughest[0]]), int(rows[roughest[1] - 1]) + 1),
        timed=(first, stop),
        velocity=(np.diff(pose[first:stop], axis=0) / (reach[:width] + TINY)).astype("f2"),
    )


def _offset(pose: Array, action: Array) -> Array:
    """Give the mean of the state less the action in the columns where it follows that, or 0."""
    if action.shape != pose.shape:
        return np.zeros(pose.shape[1])
    apart = pose[1:] - action[:-1]
    return np.where(apart.std(axis=0) < 0.5 * pose.std(axis=0), apart.mean(axis=0), 0)


def _roughness(values: Array, moves: Array, cuts: Array) -> tuple[Array, tuple[int, int]]:
    """Give each column's jerk, from step to step and over three, and the steps with most of it."""
    sizes, energy = np.zeros((2, values.shape[1])), np.zeros(len(values))
    for scale, lag in enumerate((1, 3)):
        clear = smoothed(moves.astype(float), 4 * lag + 1) == 1  # An abrupt rest is a `pause`.
        clear |= clear.sum() < 5 * _SPARED * lag
        squares, counted = np.zeros_like(values), np.zeros(len(values), bool)
        for start, stop in pairwise([0, *cuts, len(values)]):
            jerk = smoothed(values[start:stop], lag) if lag > 1 else values[start:stop]
            for _ in range(3):
                jerk = jerk[lag:] - jerk[:-lag]
            placed = slice(start + 3 * lag // 2, start + 3 * lag // 2 + len(jerk))
            squares[placed], counted[placed] = jerk**2, clear[placed]
        if counted.sum() > 2 * _SPARED * lag:
            ordered = np.sort(squares[counted], axis=0)[: -_SPARED * lag]
            sizes[scale] = np.sqrt(ordered.mean(axis=0))
            energy += (np.minimum(squares, ordered[-1]) / (sizes[scale] ** 2 + TINY)).sum(axis=1)
    if not energy.any():
        return sizes, (0, len(values))
    first, last = np.searchsorted(np.cumsum(energy) / energy.sum(), (0.03, 0.97))
    return sizes, (int(first), int(last) + 1)
