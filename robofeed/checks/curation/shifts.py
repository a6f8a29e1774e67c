"""`shift`: from some episode on, a joint's zero or a gripper's range has changed."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robofeed.checks.curation.changepoints import SHORTEST_RUN, best_split, segment
from robofeed.checks.curation.movement import END, HIGH, LOW, MEAN, OFFSET, START
from robofeed.checks.curation.peers import Demonstration, Peers
from robofeed.checks.curation.series import TINY, median, robust_sd
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_CHANCE = 0.003
"""That a sound dataset is said to have a shift."""
_LEAST_ZERO, _LEAST_RANGE = 0.03, 0.08
"""The smallest changes to report, as shares of a column's range."""
_LEAST_DEVIATIONS = 1.3
"""And in deviations between episodes: habits drift, and enough episodes make any drift certain."""
_POSES = [START, END, LOW, HIGH, MEAN]


class _Change(NamedTuple):
    certainty: float
    zero: float | None
    """None where a gripper's range changed."""


def shift_findings(episodes: list[Demonstration], what: str, **more: Any) -> Iterator[Finding]:
    """Report each episode of a run. The first, which is the one to look at, ranks high."""
    first, more = episodes[0], {"proposal": {"tags": ["shift"]}, **more}
    extent = f"in the {len(episodes):,} episodes from this one to {episodes[-1].id}"
    yield first.finding("shift", f"{extent}, {what}", 0.85, **more)
    for episode in episodes[1:]:
        yield episode.finding("shift", f"since {first.id}, {what}", 0.1, **more)


def find_shifts(peers: Peers) -> tuple[list[Finding], Array]:
    """Also give the peers' marks with the shifts undone."""
    marks, findings = peers.marks.copy(), list[Finding]()
    tasks = np.unique([episode.task for episode in peers.episodes], return_inverse=True)[1]
    shifted: dict[int, list[tuple[int, slice, _Change]]] = {}
    columns = np.flatnonzero(peers.active).tolist()
    for column in columns:
        series = _Series(marks[:, :, column] / peers.scale[column], tasks, peers.grippers[column])
        tests = len(_POSES) * len(columns)
        first, *later = segment(len(peers), partial(series.split, tests))
        for run in later:
            if change := series.change(first, run):
                shifted.setdefault(run.start, []).append((column, run, change))
    for start, changes in sorted(shifted.items()):
        # Where most of the robot starts elsewhere, the job has changed and not the robot.
        together = sum(len(shifted.get(start + by, ())) for by in (-1, 0, 1))
        if together > max(2, len(columns) // 3) or together == len(columns) > 1:
            continue
        for column, run, change in changes:
            first = slice(
                0, min(r.start for each in shifted.values() for c, r, _ in each if c == column)
            )
            what = _undo(marks[:, :, column], first, run, change, peers, column)
            findings += shift_findings(list(peers.episodes[run]), what)
    return findings, marks


def _undo(
    marks: Array, first: slice, run: slice, change: _Change, peers: Peers, column: int
) -> str:
    name = peers.name([column])
    if change.zero is not None:
        zero = change.zero * peers.scale[column]
        marks[run, _POSES] -= zero
        more = "more" if zero > 0 else "less"
        return f"{name} reads {abs(zero):.3g} {more} than before, as if its zero had moved"
    (low, high), (new_low, new_high) = (median(marks[r][:, [LOW, HIGH]]) for r in (first, run))
    marks[run, _POSES] = low + (marks[run, _POSES] - new_low) * (high - low) / (
        new_high - new_low + TINY
    )
    return (
        f"{name} goes from {new_low:.3g} to {new_high:.3g}, and before from {low:.3g} to {high:.3g}"
    )


class _Series:
    """One column's marks in each episode, in units of its range."""

    def __init__(self, marks: Array, tasks: Array, gripper: bool) -> None:
        self._marks, self._tasks, self._gripper = marks, tasks, gripper

    def split(self, tests: int, run: slice) -> int | None:
        from scipy.special import stdtrit

        count = run.stop - run.start
        values = self._steady(run)
        limit = -float(stdtrit(count - 2, _CHANCE / 2 / tests / min(count, 20)))
        best, chosen = limit, None
        scaled = values / (robust_sd(np.diff(values, axis=0)) + 0.005)
        for at in {best_split(scaled), *(best_split(own[:, None]) for own in values.T)}:
            middle = run.start + at
            change = self._compare(
                values[:at], values[at:], slice(run.start, middle), slice(middle, run.stop)
            )
            if change and change.certainty > best:
                best, chosen = change.certainty, at
        return chosen

    def change(self, before: slice, after: slice) -> _Change | None:
        change = self._compare(self._steady(before), self._steady(after), before, after)
        return change if change and change.certainty > 4 else None

    def _steady(self, run: slice) -> Array:
        """Pull in the single episodes that stand out from their neighbours."""
        values = self._marks[run]
        if len(values) <= 2 * SHORTEST_RUN:
            return values
        padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
        local = median(np.array([padded[n : n + len(values)] for n in range(5)]))
        local[[0, -1]] = median(values[:3]), median(values[-3:])
        room = 3 * robust_sd(np.diff(values, axis=0)) + 0.01
        return np.where(np.abs(values - local) > room, local, values)

    def _compare(self, old: Array, new: Array, before: slice, after: slice) -> _Change | None:
        steps = new.mean(axis=0) - old.mean(axis=0)
        squares = old.var(axis=0) * len(old) + new.var(axis=0) * len(new)
        spread = np.sqrt(squares / max(len(old) + len(new) - 2, 1)) + 0.002
        errors = spread * np.sqrt(1 / len(old) + 1 / len(new))
        certainty = np.abs(steps) / errors * (np.abs(steps) > _LEAST_DEVIATIONS * spread)
        shared = np.isin(self._tasks[after], self._tasks[before]).mean() > 0.5
        # Another task has another path, so only the start and the action are evidence then.
        witnesses = _POSES if shared else [START]
        if not self._gripper:
            lead = max([*witnesses, OFFSET], key=lambda mark: certainty[mark])
            zero = steps[lead]
            misfit = np.abs(steps - zero) - 3 * np.hypot(errors, errors[lead]) - 0.35 * abs(zero)
            if abs(zero) < _LEAST_ZERO or (lead != OFFSET and misfit[witnesses].max() > 0):
                return None
            return _Change(float(certainty[lead]), float(zero))
        lead = max([LOW, HIGH] if shared else [START], key=lambda mark: certainty[mark])
        if abs(steps[lead]) < _LEAST_RANGE:
            return None
        return _Change(float(certainty[lead]), None)
