"""Detect drift from earlier statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.names import is_misordered
from robofeed.images.frames import Array
from robofeed.stats.moments import is_flat
from robofeed.stats.newest import episode_measures, find_step
from robofeed.stats.results import Statistics, Summary
from robofeed.stats.summarise import StatsJob

MEAN_SHIFT = 0.5
"""Threshold for a mean's shift, in old standard deviations."""

STD_RATIO = 1.5
"""Threshold for a std's growth or shrinkage factor."""

RANGE_SHARE = 0.1
"""Threshold for the move of q01 or q99, as a share of the old q99 − q01."""

_RANGE_ERRORS = 6
_FEWEST_EPISODES = 3  # Fewer do not show how episodes differ.


class Change(NamedTuple):
    """One dimension that has drifted."""

    dataset: str
    series: str
    dimension: int
    old_mean: float
    mean: float
    old_std: float
    std: float
    change: str
    name: str | None = None
    """The dimension's, if it has one."""


@dataclass
class Drift:
    """A comparison with the statistics in the file `since`."""

    since: str
    compared: int = 0
    """Number of dimensions compared."""
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be compared, or differs in other ways."""

    def record(self) -> dict[str, Any]:
        changes = [{k: v for k, v in c._asdict().items() if v is not None} for c in self.changes]
        return {**vars(self), "changes": changes}


def compare(
    old: Mapping[str, Statistics],
    new: Mapping[str, Statistics],
    since: str,
    jobs: Mapping[str, StatsJob],
) -> Drift:
    """Compare datasets by name. With one on each side, names are ignored."""
    drift = Drift(since)
    if len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))
    drift.notes += [f"{name} is only in {since}." for name in old if name not in new]
    drift.notes += [f"{name} is not in {since}." for name in new if name not in old]
    for name in new:
        if name in old:
            _compare_datasets(drift, old[name], new[name], jobs[name])
    return drift


def _compare_datasets(drift: Drift, old: Statistics, new: Statistics, job: StatsJob) -> None:
    for what in ("recipe", "space", "rate"):
        if old.about.get(what) != new.about.get(what):
            drift.notes.append(f"{new.name}: the {what} is not the same as it was.")
    before, now = old.about["options"], new.about["options"]
    same_action = all(before[name] == now[name] for name in ("delta", "absolute", "horizon"))
    changed = []
    for name in dict.fromkeys([*new.series, *old.series]):
        series = name.removeprefix("arrays/")
        if name not in old.series or name not in new.series:
            reason = "it is in only one of the two"
        elif name == "action" and not same_action:
            reason = "`delta`, `absolute` or `horizon` differs"
        elif name == "action" and old.about.get("sample") != new.about.get("sample"):
            reason = "the settings under `sample` differ"
        elif (was := len(old.series[name].mean)) != (width := len(new.series[name].mean)):
            reason = f"it had {was} dimensions, and now has {width}"
        elif is_misordered(old.series[name].names, new.series[name].names):
            reason = "its columns are in a different order"
        else:
            pair = old.series[name], new.series[name]
            drift.compared += int(np.count_nonzero(pair[0].count + pair[1].count))
            changed += [name] if pair[0].record() != pair[1].record() else []
            continue
        drift.notes.append(f"{new.name}: {series} was not compared, as {reason}.")
    if changed:
        with job.gathered() as gathered:
            for name in changed:
                measures = episode_measures(gathered.series[name], gathered.order)
                drift.changes += _changes(old, new, name, measures)


def _changes(
    before: Statistics, now: Statistics, name: str, measures: Iterator[tuple[int, Array]]
) -> Iterator[Change]:
    old, new = before.series[name], now.series[name]
    words = {d: ["gone"] for d in np.flatnonzero(old.count).tolist()}
    # The newest episodes are those that were added; in another batch, up to half of them.
    most = now.episodes - before.episodes if now.episodes > before.episodes else now.episodes // 2
    for d, own in measures:
        words[d] = list(_moments_moved(old, new, d)) if old.count[d] else ["new"]
        if not words[d] and not is_flat(old.mean[d], old.std[d]):
            words[d] += _range_moved(old, new, d, own, before.episodes)
            if step := find_step(own, most, _extent(old, d)):
                newest = f"the last {step.episodes:,} episodes"
                words[d].append(f"{step.measure} {step.by:+.3g} in {newest}")
    for d in sorted(filter(words.get, words)):
        moments = old.mean[d], new.mean[d], old.std[d], new.std[d]
        label = new.names[d] if new.names else None
        yield Change(
            now.name, name.removeprefix("arrays/"), d, *moments, ", ".join(words[d]), label
        )


def _moments_moved(old: Summary, new: Summary, d: int) -> Iterator[str]:
    was_flat, flat = is_flat(old.mean[d], old.std[d]), is_flat(new.mean[d], new.std[d])
    shift = new.mean[d] - old.mean[d]
    if not is_flat(old.mean[d], abs(shift)) and abs(shift) >= MEAN_SHIFT * old.std[d]:
        yield f"mean {shift:+.3g}" if was_flat else f"mean {shift / old.std[d]:+.1f} std"
    if was_flat != flat:
        yield "now constant" if flat else "no longer constant"
    elif not flat and not 1 / STD_RATIO < (ratio := new.std[d] / old.std[d]) < STD_RATIO:
        yield f"std × {ratio:.3g}"


def _range_moved(
    old: Summary, new: Summary, d: int, measures: Array, earlier: int
) -> Iterator[str]:
    """Tell of an end of the range that moved further than episodes differ by chance.

    The extreme must move with its quantile, which alone jumps on a gripper that seldom closes.
    """
    if measures.shape[1] < _FEWEST_EPISODES:
        return
    chance = _RANGE_ERRORS * np.sqrt(1 / earlier + 1 / measures.shape[1])
    ends = ("q01", 0.01, "min", measures[2]), ("q99", 0.99, "max", measures[3])
    for word, level, extreme, of_episodes in ends:
        was, now = old.quantiles[level][d], new.quantiles[level][d]
        least = max(RANGE_SHARE * _extent(old, d), chance * of_episodes.std())
        along = (getattr(new, extreme)[d] - getattr(old, extreme)[d]) * np.sign(now - was)
        if abs(now - was) > least and along > least / 2:
            yield f"{word} {was:.3g} → {now:.3g}"


def _extent(summary: Summary, d: int) -> float:
    """Give q99 − q01, or the whole range where nearly all values are the same."""
    inner = summary.quantiles[0.99][d] - summary.quantiles[0.01][d]
    return float(inner if inner > summary.std[d] else summary.max[d] - summary.min[d])
