"""Warn of dimensions that normalisation would blow up."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robofeed.images.frames import Array
from robofeed.stats.results import Statistics, Summary

_SMALL_SPREAD = 1e-4
_SMALL_SHARE = 1e-5
_FAR_STDS = 20
_FAR_RANGES = 10
_MOST_NAMED = 12

CAUSES = {
    "constant": "constant, so dividing by the std or the range gives NaN or infinity",
    "small_std": "the std is near zero, so normalising magnifies noise",
    "small_range": "q99 − q01 is near zero, so the few other values blow up under quantiles",
    "outliers": "far outliers, which squeeze the rest under min/max and stay huge otherwise",
}


class Hazard(NamedTuple):
    """A warning about some dimensions of a series. `kind` is a key of `CAUSES`."""

    dataset: str
    series: str
    kind: str
    dimensions: list[int]
    names: Sequence[str] = ()
    """Of those dimensions, if the series has names."""

    def record(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value != ()}

    def __str__(self) -> str:
        named = ", ".join(map(str, (self.names or self.dimensions)[:_MOST_NAMED]))
        if len(self.dimensions) > _MOST_NAMED:
            named += f" and {len(self.dimensions) - _MOST_NAMED} more"
        return f"{self.dataset}: {self.series}[{named}]: {CAUSES[self.kind]}."


def find_hazards(statistics: Statistics) -> Iterator[Hazard]:
    """Check state, action and requested arrays; all arrays if state or action is missing."""
    asked = {"state", "action", *(f"arrays/{key}" for key in statistics.about["options"]["arrays"])}
    complete = "state" in statistics.series and "action" in statistics.series
    for name, summary in statistics.series.items():
        if name in asked or not complete:
            kinds = hazard_kinds(summary)
            for kind in CAUSES:
                if dimensions := np.flatnonzero(kinds == kind).tolist():
                    series = name.removeprefix("arrays/")
                    names = list(map(summary.label, dimensions)) if summary.names else ()
                    yield Hazard(statistics.name, series, kind, dimensions, names)


def hazard_kinds(summary: Summary) -> Array:
    """Return each dimension's first matching key of `CAUSES`, or an empty string."""
    low, high = summary.quantile([0.01, 0.99])
    reach = np.maximum(summary.max - summary.mean, summary.mean - summary.min)
    beyond = np.maximum(summary.max - high, low - summary.min)
    tests = {
        "": summary.count == 0,
        "constant": summary.min == summary.max,
        "small_std": _is_small(summary.std, summary.mean),
        "small_range": _is_small(high - low, high),
        "outliers": (reach > _FAR_STDS * summary.std) | (beyond > _FAR_RANGES * (high - low)),
    }
    return np.select(list(tests.values()), list(tests), "")


def _is_small(spread: Array, centre: Array) -> Array:
    return np.asarray(spread < np.maximum(_SMALL_SPREAD, _SMALL_SHARE * np.abs(centre)))
