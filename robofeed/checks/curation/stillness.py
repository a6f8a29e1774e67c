"""Find where an episode's robot stands still, sensor noise aside."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robofeed.checks.curation.series import TINY, median, runs, smoothed
from robofeed.images.frames import Array

SHORTEST = 5
_OF_RANGE = 0.005
"""A column that stays within this share of its range is still, however low its noise."""
_OF_NOISE = 5
_SLACK = 1.6
"""A rest goes on through noise of this many tolerances, but begins and ends within one."""
_DRIFT = 3.5
_OF_PEAK_SPEED = 0.3


def find_rests(values: Array, noise: Array) -> list[tuple[int, int]]:
    """Give the ranges of steps over which no column of [T, D] moves."""
    changes, reach = np.diff(values, axis=0), np.ptp(values, axis=0)
    # A clock among the columns never rests.
    ticks = (changes.min(axis=0) > 0) & (np.ptp(changes, axis=0) < 0.05 * changes.max(axis=0))
    used = (reach > 12 * noise) & (reach > 3 * _flicker(changes)) & ~ticks
    if len(values) < 2 * SHORTEST or not used.any():
        return []
    values, noise, reach = values[:, used], noise[used], reach[used]
    # Smooth as much as the noise needs and the length allows, since it blurs a rest's edges.
    needed = int(median(_OF_NOISE * noise / (_OF_RANGE * reach)) ** 2)
    width = 2 * min(len(values) // 100, needed // 2, 5) + 3
    window = max(2 * width - 1, min(len(values) // 40, 20))
    level = smoothed(values, width)
    # The columns of an arm that is not in use hold little but noise, and count little.
    speed = np.abs(level[width:] - level[:-width]) @ (reach / (reach**2 + (60 * noise) ** 2))
    speed = np.pad(speed, (width // 2, width - width // 2), "edge")
    tolerance = np.maximum(_OF_NOISE * _wander(level, noise, speed, width), _OF_RANGE * reach)
    level /= np.maximum(tolerance, _flicker(changes[:, used])) + TINY
    windows = sliding_window_view(level, window, axis=0)
    quiet = (windows.max(axis=2) - windows.min(axis=2)).max(axis=1) <= _SLACK
    brisk, rests = np.sort(speed)[-max(len(speed) // 12, 1)], list[tuple[int, int]]()
    for first, last in runs(quiet):
        start, stop = _edges(level, first, last + window - 1, rests[-1][1] if rests else 0)
        if stop - start >= SHORTEST and median(speed[start:stop]) < _OF_PEAK_SPEED * brisk:
            rests.append((start, stop))
    return _joined(rests, level)


def _joined(rests: list[tuple[int, int]], level: Array) -> list[tuple[int, int]]:
    """Join the rests that only drift parts from each other, or from an end of the episode."""

    def is_one(start: int, stop: int) -> bool:
        return bool(np.abs(level[start:stop] - median(level[start:stop])).max() <= _DRIFT)

    joined: list[tuple[int, int]] = []
    for start, stop in rests:
        if joined and is_one(joined[-1][0], stop):
            start = joined.pop()[0]
        joined.append((0 if not joined and is_one(0, stop) else start, stop))
    if joined and is_one(joined[-1][0], len(level)):
        joined[-1] = joined[-1][0], len(level)
    return joined


def _flicker(changes: Array) -> Array:
    """Give an encoder's last bit: the smallest change that the next step exactly undoes."""
    undone = (changes[1:] == -changes[:-1]) & (changes[1:] != 0)
    smallest = np.where(undone, np.abs(changes[1:]), np.inf).min(axis=0, initial=np.inf)
    return np.where(undone.any(axis=0), smallest, 0)


def _wander(level: Array, noise: Array, speed: Array, width: int) -> Array:
    """Estimate the noise that is left after smoothing, which is more where a sensor drifts."""
    bends = np.abs(level[2 * width :] - 2 * level[width:-width] + level[: -2 * width])
    around = smoothed(speed, 2 * width + 1)[width:-width]
    calmest = np.argsort(around)[: max(len(bends) // 8, 3)]
    return np.asarray(
        np.clip(bends[calmest].mean(axis=0) / 2, 0.7 * noise / np.sqrt(width), 2.5 * noise)
    )


def _edges(level: Array, start: int, stop: int, earliest: int) -> tuple[int, int]:
    """Find the longest stretch around a quiet run that keeps one pose."""
    pose, margin = median(level[start:stop]), stop - start
    first = max(start - margin, earliest)
    away = np.abs(level[first : stop + margin] - pose).max(axis=1)
    near = [run for run in runs(away <= _SLACK) if run[0] + first < stop and run[1] + first > start]
    begin, end = max(near, key=lambda run: run[1] - run[0], default=(0, 0))
    if not len(inside := np.flatnonzero(away[begin:end] <= 1) + first + begin):
        return start, start
    return int(inside[0]), int(inside[-1]) + 1
