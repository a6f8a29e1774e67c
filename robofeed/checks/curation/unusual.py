"""`unusual`: an attempt unlike the others of its task."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.movement import END, HIGH, LOW
from robofeed.checks.curation.peers import Peers
from robofeed.checks.curation.series import TINY, figure, median, ranked
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_CHANCE = 0.01
"""That a test flags a sound episode, if sound ones were normally distributed."""
_FEWEST_DEVIATIONS = 4.0
_LEAST_SPREAD = 0.025
_LEAST_DEPARTURE = 0.15
"""These two are shares of a column's usual range."""
_SHORT, _LONG = 0.68, 2.0
_TIMES_APART = 2.8
_REFERENCES = 200
_COMPANY = 0.2
"""What this share of a task's episodes do is one of its ways, and not unusual."""
_PATH_POINTS = 24
_LEAST_LIKENESS = 0.2
"""The mean correlation between episodes, below which a column has no usual path."""


class _Evidence(NamedTuple):
    at: int
    excess: float
    words: str


def find_unusual(peers: Peers, marks: Array, jerky: Collection[str | None]) -> Iterator[Finding]:
    """`marks` are those of the peers, with their shifts undone."""
    shaking = [episode.id in jerky for episode in peers.episodes]  # Their rests are unsure.
    moving = np.where(shaking, peers.stack("steps"), peers.stack("moving"))
    for members, one_task in peers.by_task():
        others = "of its task" if one_task else "episodes"
        own, scale = marks[members], peers.scale[peers.active]
        found = [*_lengths(moving[members], peers, members)] if one_task or len(own) > 9 else []
        if len(scale):
            endings = list(_endings(own, peers))
            astray, aimless = {each.at for each in endings}, _aimless(peers, members)
            found += [*endings, *_extremes(own, peers, astray, aimless)]
        by_episode: dict[int, list[_Evidence]] = {}
        for evidence in found:
            # Different tasks differ anyway, so more is needed to stand out among them.
            if evidence.excess > (1 if one_task else 1.5):
                by_episode.setdefault(evidence.at, []).append(evidence)
        for at, all_of_it in sorted(by_episode.items()):
            episode = peers.episodes[members[at]]
            words = "; ".join(evidence.words for evidence in all_of_it[:3])
            message = (
                f"unlike the {len(members) - 1:,} other{'s' if one_task else ''} {others}, {words}"
            )
            score = ranked(max(evidence.excess for evidence in all_of_it), 0.5, 0.9)
            yield episode.finding("unusual", message, score, proposal={"drop": True})


def _threshold(count: int, tests: int) -> float:
    """Give the deviations that are too many, which is more where few episodes give the spread."""
    from scipy.special import stdtrit

    return max(_FEWEST_DEVIATIONS, -float(stdtrit(max(count - 1, 3), _CHANCE / 2 / tests)))


def _spread(values: Array) -> Array:
    """Estimate the standard deviation from the three quarters that lie nearest to the median."""
    nearest = np.sort(np.abs(values - median(values)), axis=0)[: -(len(values) // 4) or None]
    return np.asarray(np.sqrt(np.square(nearest).sum(axis=0) / (len(nearest) - 1)) / 0.61)


def _company(count: int) -> int:
    return max(1, int(_COMPANY * count))


def _lengths(moving: Array, peers: Peers, members: Array) -> Iterator[_Evidence]:
    logs = np.log(moving / median(moving))
    deviations = logs / max(float(_spread(logs)), 0.03)
    short = np.minimum(logs / np.log(_SHORT), -deviations / 3)
    long = np.minimum(logs / np.log(_LONG), deviations / _threshold(len(logs), 1))
    for at in np.flatnonzero(np.maximum(short, long) > 1).tolist():
        duration = peers.episodes[members[at]].duration(int(moving[at]))
        words = f"it moves for {'only ' if logs[at] < 0 else ''}{duration}"
        yield _Evidence(at, max(short[at], long[at]), f"{words}, against {median(moving):,.0f}")


def _endings(marks: Array, peers: Peers) -> Iterator[_Evidence]:
    """Compare the last poses, in all columns at once."""
    columns = np.flatnonzero(peers.active)
    ends = marks[:, END, columns] / peers.scale[columns]
    spread = _spread(ends)
    # The spread of a few episodes is rough, so it is drawn towards that of the other columns.
    pull = 6 / (6 + len(ends))
    spread = np.sqrt((1 - pull) * spread**2 + pull * median(spread) ** 2) + _LEAST_SPREAD
    points = (ends - median(ends)) / spread
    references = points[:: len(points) // _REFERENCES + 1]
    rank = _company(len(references))
    apart = np.array(
        [np.partition(((references - p) ** 2).mean(axis=1), rank)[rank] for p in points]
    )
    times = np.sqrt(apart / max(float(median(apart)), 0.3))
    needed = _TIMES_APART * (1 + 1.5 / len(columns))
    away = np.abs(ends - median(ends))
    for at in np.flatnonzero((times > needed) & (away.max(axis=1) > _LEAST_DEPARTURE)).tolist():
        column = columns[(np.abs(points[at]) * (away[at] > _LEAST_DEPARTURE)).argmax()]
        own, usual = marks[at, END, column], median(marks[:, END, column])
        where = f"{peers.name([column])} at {figure(own)} and not near {figure(usual)}"
        words = f"it ends elsewhere, with {where}"
        yield _Evidence(at, times[at] / needed, words)


def _aimless(peers: Peers, members: Array) -> Array:
    """Tell the columns whose paths have nothing in common from one episode to the next."""
    sampled = members[:: len(members) // _REFERENCES + 1]
    tracks = (peers.episodes[n].movement.track for n in sampled)
    paths = np.array(
        [t[np.linspace(0, len(t) - 1, _PATH_POINTS).astype(int)] for t in tracks], "f8"
    )
    paths -= paths.mean(axis=1, keepdims=True)
    paths /= np.linalg.norm(paths, axis=1, keepdims=True) + TINY
    pairs = np.square(paths.sum(axis=0)).sum(axis=0) - np.square(paths).sum(axis=(0, 1))
    return np.asarray(pairs < _LEAST_LIKENESS * len(paths) * (len(paths) - 1))


def _extremes(marks: Array, peers: Peers, astray: set[int], aimless: Array) -> Iterator[_Evidence]:
    """Compare how far each column goes. A gripper that misses its object closes further."""
    columns = np.flatnonzero(peers.active)
    values = marks[:, [LOW, HIGH, END]][:, :, columns] / peers.scale[columns]
    away, gripper = np.abs(values - median(values)), peers.grippers[columns]
    limits = np.where(
        gripper,
        _threshold(len(values), 3 * max(int(gripper.sum()), 1)),
        _threshold(len(values), 3 * len(columns)) * 1.25,
    )
    spread = _spread(values)
    others = median(spread.ravel()) * min(0.5, 3 / np.sqrt(len(values)))
    spread = np.maximum(spread, np.where(gripper, 0, others))
    # An extreme is often pinned on one side, by the starting pose, and spreads on the other.
    ordered, tail = np.sort(values, axis=0), max(2, int(_COMPANY * len(values)))
    beyond = np.where(values > median(values), ordered[-1 - tail], ordered[tail])
    spread = np.maximum(spread, np.abs(beyond - median(values)) / 0.84)
    excess = away / np.maximum(spread, _LEAST_SPREAD) / limits
    excess[away < _LEAST_DEPARTURE * np.where(gripper, 1, 2.5)] = 0
    excess[list(astray), 2] = 0  # Their ends are reported.
    # A column that wanders between its limits reaches them in most episodes, but only by chance.
    excess[:, :2, aimless[columns]] = 0
    for at in np.flatnonzero(excess.max(axis=(1, 2)) > 1).tolist():
        mark, place = np.unravel_index(excess[at].argmax(), excess[at].shape)
        near = values[at, mark, place] + away[at, mark, place] * np.array([-0.4, 0.4])
        if np.ptp(ordered[:, mark, place].searchsorted(near)) > _company(len(values)):
            continue
        column, row = int(columns[place]), (LOW, HIGH, END)[mark]
        own, usual = marks[at, row, column], median(marks[:, row, column])
        what = f"the {('lowest', 'highest', 'last')[mark]} value of {peers.name([column])}"
        words = f"{what} is {figure(own)}, and not near {figure(usual)}"
        hint = ", as when a grasp is missed" if gripper[place] and row != END else ""
        yield _Evidence(at, float(excess[at, mark, place]), words + hint)
