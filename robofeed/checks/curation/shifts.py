"""`shift`: from some episode on, a joint's zero or a gripper's range has changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robofeed.checks.curation.changepoints import SHORTEST_RUN, best_split, segment
from robofeed.checks.curation.movement import END, HIGH, LOW, MEAN, OFFSET, START
from robofeed.checks.curation.peers import Demonstration, Peers, number_tasks
from robofeed.checks.curation.series import TINY, figure, median, robust_sd
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_CHANCE = 0.004
"""That a sound dataset is said to have a shift."""
_LEAST_ZERO, _LEAST_RANGE = 0.03, 0.1
"""The smallest changes to report, as shares of a column's range."""
_LEAST_DEVIATIONS = 1.3
"""And in deviations between episodes: habits drift, and enough episodes make any drift certain."""
_MOST_SPREAD = 0.5
"""Where episodes lie this share of a range apart, their scenes set the pose and no zero does."""
_POSES = [START, END, LOW, HIGH, MEAN]
_ROUNDING = 0.002
_FEW, _LENT = 16, 5
"""Among fewer episodes, the other columns lend this many degrees of freedom to the spread."""


class _Change(NamedTuple):
    certainty: float
    """As a multiple of what chance could give."""
    zero: float | None
    """None where a gripper's range changed."""


def shift_findings(episodes: Sequence[Demonstration], what: str, **more: Any) -> Iterator[Finding]:
    """Report each episode of a run. The first, which is the one to look at, ranks high."""
    first, more = episodes[0], {"proposal": {"tags": ["shift"]}, **more}
    extent = f"in the {len(episodes):,} episodes from this one to {episodes[-1].id}"
    yield first.finding("shift", f"{extent}, {what}", 0.85, **more)
    for episode in episodes[1:]:
        yield episode.finding("shift", f"since {first.id}, {what}", 0.1, **more)


def find_shifts(peers: Peers) -> tuple[list[Finding], Array]:
    """Also give the peers' marks with the shifts undone."""
    marks, findings, tasks = peers.marks.copy(), list[Finding](), number_tasks(peers.episodes)
    columns, shifted = np.flatnonzero(peers.active).tolist(), []
    if not columns or len(peers) <= 2 * SHORTEST_RUN:
        return findings, marks
    scaled = marks[:, :, columns] / peers.scale[columns]
    typical = np.median(robust_sd(np.diff(scaled, axis=0)), axis=1) / np.sqrt(2)
    for place, column in enumerate(columns):
        series = _Series(scaled[:, :, place], tasks, peers.grippers[column], len(columns), typical)
        first, *later = segment(len(peers), series.split)
        shifted += [(column, first, run, c) for run in later if (c := series.change(first, run))]
    starts = Counter(run.start for _, _, run, _ in shifted)
    for column, first, run, change in shifted:
        # Where much of the robot is elsewhere, the job has changed and not the robot.
        together = sum(starts[run.start + by] for by in (-1, 0, 1))
        if together <= max(min(2, len(columns) - 1), len(columns) // 3, 1):
            zero = change.zero and change.zero * peers.scale[column]
            what = _undo(marks[:, :, column], first, run, zero)
            findings += shift_findings(peers.episodes[run], f"{peers.name([column])} {what}")
    return findings, marks


def _undo(marks: Array, first: slice, run: slice, zero: float | None) -> str:
    """Take a change out of a column's marks, and describe it."""
    if zero is not None:
        marks[run, _POSES] -= zero
        more = "more" if zero > 0 else "less"
        return f"reads {figure(abs(zero))} {more} than before, as if its zero had moved"
    (low, high), (new_low, new_high) = (median(marks[r][:, [LOW, HIGH]]) for r in (first, run))
    stretch = (high - low) / (new_high - new_low + TINY)
    marks[run, _POSES] = low + (marks[run, _POSES] - new_low) * stretch
    now, then = (f"{figure(a)} to {figure(b)}" for a, b in ((new_low, new_high), (low, high)))
    return f"spans {now}, where it spanned {then}"


class _Series:
    """One column's marks in each episode, in units of its range."""

    def __init__(
        self, marks: Array, tasks: Array, gripper: bool, columns: int, typical: Array
    ) -> None:
        """`typical` is each mark's spread in the other columns, which helps with few episodes."""
        self._typical = np.append(typical, typical[START])
        self._tasks, self._gripper, self._tests = tasks, gripper, len(_POSES) * columns
        # Another task has another path, but the same start and the same offset from its action.
        counts = np.bincount(tasks).clip(1)
        self._usual = np.array([np.bincount(tasks, own) / counts for own in marks.T]).T[tasks]
        self._usual[:, [START, OFFSET]] = 0
        # One more mark blends three, since a new zero moves them all.
        parts, centred = [START, END, MEAN], marks - self._usual
        weights = (robust_sd(np.diff(centred, axis=0, prepend=0))[parts] + _ROUNDING) ** -2
        self._marks, self._usual = (
            np.column_stack([each, each[:, parts] @ weights / weights.sum()])
            for each in (marks, self._usual)
        )

    def split(self, run: slice) -> int | None:
        steady = self._steady(run)
        centred, tasks = steady - self._usual[run], self._tasks[run]
        found = [
            (change.certainty, at)
            for at in sorted({best_split(own[:, None]) for own in centred.T})
            if (change := self._compare(steady, tasks, at)) and change.certainty > 1
        ]
        return max(found)[1] if found else None

    def change(self, before: slice, after: slice) -> _Change | None:
        values = np.concatenate([self._steady(before), self._steady(after)])
        tasks = np.concatenate([self._tasks[before], self._tasks[after]])
        change = self._compare(values, tasks, before.stop - before.start)
        return change if change and change.certainty > 0.8 else None

    def _steady(self, run: slice) -> Array:
        """Pull in the single episodes that stand out from their neighbours."""
        values = self._marks[run] - self._usual[run]
        if len(values) <= 2 * SHORTEST_RUN:
            return self._marks[run]
        padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
        local = median(np.array([padded[n : n + len(values)] for n in range(5)]))
        local[[0, -1]] = median(values[:3]), median(values[-3:])
        room = 3.5 * robust_sd(np.diff(values, axis=0)) + 0.02
        return np.asarray(np.where(np.abs(values - local) > room, local, values) + self._usual[run])

    def _compare(self, values: Array, tasks: Array, at: int) -> _Change | None:
        """Compare the episodes from `at` on with those before."""
        from scipy.special import stdtrit

        steps, spread, errors, freedom = (
            np.where(np.isin(np.arange(values.shape[1]), [START, OFFSET]), overall, by_task)
            for overall, by_task in zip(
                _step(values, np.zeros_like(tasks), at), _step(values, tasks, at), strict=True
            )
        )
        if len(values) < _FEW and not self._gripper:
            pooled = np.sqrt((freedom * spread**2 + _LENT * self._typical**2) / (freedom + _LENT))
            errors, freedom = errors * np.maximum(pooled / spread, 1), freedom + _LENT
        limits = -stdtrit(freedom, _CHANCE / 2 / self._tests / min(len(values), 20))
        certainty = np.abs(steps) / errors / limits * (np.abs(steps) > _LEAST_DEVIATIONS * spread)
        certainty *= spread < _MOST_SPREAD
        if self._gripper:
            lead = max([START, LOW, HIGH], key=lambda mark: certainty[mark])
            return _Change(certainty[lead], None) if abs(steps[lead]) > _LEAST_RANGE else None
        lead = int(certainty.argmax())
        zero = float(steps[lead])
        # A new zero moves the whole path, or else parts the state from the action.
        misfit = np.abs(steps - zero) - 3 * np.hypot(errors, errors[lead]) - 0.35 * abs(zero)
        fits = misfit[_POSES].max() <= 0 or (lead == OFFSET and spread[OFFSET] < 0.02)
        # An alarm names many episodes, so a small change must be surer than a large one.
        least = _LEAST_ZERO * (1 if certainty[lead] > 1.5 else 2.5)
        if fits and abs(zero) > least:
            return _Change(certainty[lead], zero)
        # A gripper that seldom dwells is known only by this: one extreme moves, the other stays.
        moved, stays = sorted([LOW, HIGH], key=lambda mark: -abs(steps[mark]))
        clear = abs(steps[moved]) > max(2 * _LEAST_RANGE, 4 * abs(steps[stays]))
        return _Change(certainty[moved] / 1.3, None) if clear else None


def _step(values: Array, tasks: Array, at: int) -> tuple[Array, ...]:
    """Give the change in each mark within tasks, the spread, the change's error and its freedom."""
    cells = 2 * tasks + (np.arange(len(values)) >= at)
    counts = np.bincount(cells, minlength=2 * tasks.max() + 2)
    sums = np.array([np.bincount(cells, own, len(counts)) for own in values.T]).T
    means = sums / counts.clip(1)[:, None]
    freedom = np.maximum(len(values) - np.count_nonzero(counts), 1)
    spread = np.sqrt(np.square(values - means[cells]).sum(axis=0) / freedom) + _ROUNDING
    weights = counts[::2] * counts[1::2] / (counts[::2] + counts[1::2]).clip(1)
    weights *= np.minimum(counts[::2], counts[1::2]) >= SHORTEST_RUN
    total = weights.sum() + TINY
    return weights @ (means[1::2] - means[::2]) / total, spread, spread / np.sqrt(total), freedom
