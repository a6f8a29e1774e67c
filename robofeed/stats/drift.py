"""Detect drift from earlier statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.names import is_misordered
from robofeed.stats.moments import is_flat
from robofeed.stats.results import Statistics, Summary

MEAN_SHIFT = 0.5
"""Threshold for a mean's shift, in old standard deviations."""

STD_RATIO = 1.5
"""Threshold for a std's growth or shrinkage factor."""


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


def compare(old: Mapping[str, Statistics], new: Mapping[str, Statistics], since: str) -> Drift:
    """Compare datasets by name. With one on each side, names are ignored."""
    drift = Drift(since)
    if len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))
    drift.notes += [f"{name} is only in {since}." for name in old if name not in new]
    drift.notes += [f"{name} is not in {since}." for name in new if name not in old]
    for name in new:
        if name in old:
            _compare_datasets(drift, old[name], new[name])
    return drift


def _compare_datasets(drift: Drift, old: Statistics, new: Statistics) -> None:
    for what in ("recipe", "space"):
        if old.about[what] != new.about[what]:
            drift.notes.append(f"{new.name}: the {what} is not the same as it was.")
    before, now = old.about["options"], new.about["options"]
    same_action = all(before[name] == now[name] for name in ("delta", "absolute", "horizon"))
    for name in dict.fromkeys([*new.series, *old.series]):
        series = name.removeprefix("arrays/")
        if name not in old.series or name not in new.series:
            reason = "it is in only one of the two"
        elif name == "action" and not same_action:
            reason = "`delta`, `absolute` or `horizon` differs"
        elif (was := len(old.series[name].mean)) != (width := len(new.series[name].mean)):
            reason = f"it had {was} dimensions, and now has {width}"
        elif is_misordered(old.series[name].names, new.series[name].names):
            reason = "its columns are in a different order"
        else:
            pair = old.series[name], new.series[name]
            drift.compared += int(np.count_nonzero(pair[0].count + pair[1].count))
            for found in _changes(*pair):
                label = pair[1].names[found[0]] if pair[1].names else None
                drift.changes.append(Change(new.name, series, *found, label))
            continue
        drift.notes.append(f"{new.name}: {series} was not compared, as {reason}.")


def _changes(old: Summary, new: Summary) -> Iterator[tuple[int, float, float, float, float, str]]:
    was_flat, flat = is_flat(old.mean, old.std), is_flat(new.mean, new.std)
    shifts = new.mean - old.mean
    moved = ~is_flat(old.mean, np.abs(shifts)) & (np.abs(shifts) >= MEAN_SHIFT * old.std)
    for d in np.flatnonzero(old.count + new.count).tolist():
        words = []
        if not old.count[d] or not new.count[d]:
            words.append("new" if new.count[d] else "gone")
        else:
            if moved[d]:
                by = f"{shifts[d]:+.3g}" if was_flat[d] else f"{shifts[d] / old.std[d]:+.1f} std"
                words.append(f"mean {by}")
            if was_flat[d] != flat[d]:
                words.append("now constant" if flat[d] else "no longer constant")
            elif not flat[d] and not 1 / STD_RATIO < (ratio := new.std[d] / old.std[d]) < STD_RATIO:
                words.append(f"std × {ratio:.3g}")
        if words:
            means, stds = (old.mean[d], new.mean[d]), (old.std[d], new.std[d])
            yield d, *means, *stds, ", ".join(words)
