"""`Statistics` and `Summary`, and their JSON form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robofeed.data.names import Names
from robofeed.errors import DataError, UsageError, suggest
from robofeed.images.frames import Array
from robofeed.stats.moments import Merged
from robofeed.stats.options import check_quantiles

HISTOGRAM_BINS = 40

_COUNTS = ("count", "nonzero", "above_tiny")
_MEASURES = ("mean", "std", "min", "max", "rms")
_NO_BINS = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Summary:
    """Statistics of one series, with a value for each dimension.

    `std` is the population's (ddof 0). A dimension that the robot lacks has a `count` of 0, and
    zeros throughout. `above_tiny` counts the values beyond ±1e-8, and `histogram` has equal bins
    from `min` to `max`.
    """

    count: Array
    mean: Array
    std: Array
    min: Array
    max: Array
    rms: Array
    nonzero: Array
    above_tiny: Array = field(repr=False)
    histogram: Array = field(repr=False)
    quantiles: Mapping[float, Array] = field(repr=False)
    _select: Callable[[Sequence[float]], Array] | None = field(default=None, repr=False)
    names: Names | None = None
    """Of the dimensions, where the file or the recipe gives them."""
    positions: "Summary | None" = field(default=None, repr=False)
    """Of action chunks: the same for each position, with arrays [H, D] and no histogram."""

    def label(self, dimension: int) -> str:
        """Give a dimension's name, or else its number."""
        return (self.names and self.names[dimension]) or str(dimension)

    def quantile(self, q: float | Sequence[float]) -> Array:
        """Give the exact quantile, as [D]; or several, as [len(q), D].

        Statistics that were loaded from a file have only the quantiles that it holds.
        """
        levels = tuple(np.atleast_1d(np.asarray(q, np.float64)).tolist())
        check_quantiles(levels)
        known = {0.0: self.min, 1.0: self.max, **self.quantiles}
        if new := [level for level in levels if level not in known]:
            if self._select is None:
                raise UsageError(
                    f"These statistics do not hold the quantile {new[0]:g}.",
                    fix=f"Compute them again with `--quantiles {new[0]:g}`.",
                )
            known |= dict(zip(new, self._select(new), strict=True))
        values = np.array([known[level] for level in levels])
        return values if np.ndim(q) else values[0]

    @classmethod
    def of_nothing(cls, width: int, levels: Sequence[float]) -> "Summary":
        counts = {name: np.zeros(width, np.int64) for name in _COUNTS}
        counts["histogram"] = np.zeros((width, HISTOGRAM_BINS), np.int64)
        measures = {name: np.zeros(width) for name in _MEASURES}
        quantiles = {level: np.zeros(width) for level in levels}
        return cls(
            **counts, **measures, quantiles=quantiles, _select=None, names=None, positions=None
        )

    def enter(
        self, dimensions: list[int], count: int, merged: Merged, quantiles: Array, histogram: Array
    ) -> None:
        """Fill in some dimensions of a summary that began as `of_nothing`."""
        at = np.array(dimensions)
        for name, value in {**merged._asdict(), "count": count, "histogram": histogram}.items():
            getattr(self, name)[at] = value
        for values, value in zip(self.quantiles.values(), quantiles, strict=True):
            values[at] = value

    def with_positions(self, flat: "Summary") -> "Summary":
        """Add `positions`, from a summary of chunks as vectors of H·D dimensions."""
        shape = -1, len(self.mean)
        arrays = {name: getattr(flat, name).reshape(shape) for name in (*_MEASURES, *_COUNTS)}
        quantiles = {level: values.reshape(shape) for level, values in flat.quantiles.items()}
        positions = replace(flat, **arrays, histogram=_NO_BINS, quantiles=quantiles)
        return replace(self, positions=replace(positions, names=self.names))

    def record(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name).tolist() for name in (*_MEASURES, *_COUNTS)},
            **({"histogram": self.histogram.tolist()} if self.histogram.size else {}),
            "quantiles": {repr(q): values.tolist() for q, values in sorted(self.quantiles.items())},
            **({"names": list(self.names)} if self.names else {}),
            **({"positions": self.positions.record()} if self.positions else {}),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Summary":
        arrays: dict[str, Any] = {name: np.array(record[name], np.int64) for name in _COUNTS}
        arrays |= {name: np.array(record[name], np.float64) for name in _MEASURES}
        return cls(
            **arrays,
            histogram=np.array(record.get("histogram", ()), np.int64),
            quantiles={float(q): np.array(v, np.float64) for q, v in record["quantiles"].items()},
            names=tuple(record.get("names", ())) or None,
            positions=cls.from_record(record["positions"]) if "positions" in record else None,
        )


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of one dataset, or of a mixture."""

    name: str
    episodes: int
    steps: int
    series: Mapping[str, Summary] = field(repr=False)
    """Under `state`, `action` and `arrays/KEY`."""
    about: Mapping[str, Any] = field(repr=False)
    """Provenance; docs/stored-formats.md lists the keys."""

    @property
    def state(self) -> Summary:
        return self._field("state")

    @property
    def action(self) -> Summary:
        return self._field("action")

    @property
    def arrays(self) -> dict[str, Summary]:
        """The other arrays, by their keys."""
        prefixed = ((name.partition("/"), summary) for name, summary in self.series.items())
        return {key: summary for (_, _, key), summary in prefixed if key}

    def summary(self, series: str) -> Summary:
        """Give the statistics of `state`, of `action`, or of another array by its key."""
        if series in self.series:
            return self.series[series]
        if series in self.arrays:
            return self.arrays[series]
        if series in ("state", "action"):
            return self._field(series)
        names = [name.removeprefix("arrays/") for name in self.series]
        raise UsageError(
            f"The statistics of {self.name} hold no '{series}'.", fix=suggest(series, names)
        )

    def record(self) -> dict[str, Any]:
        fields = {n: self.series[n].record() for n in ("state", "action") if n in self.series}
        arrays = {key: summary.record() for key, summary in self.arrays.items()}
        counts = {"episodes": self.episodes, "steps": self.steps}
        return {**counts, **self.about, **fields, "arrays": arrays}

    @classmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> "Statistics":
        about = dict(record)
        series: dict[str, Any] = {
            field: about.pop(field) for field in ("state", "action") if field in about
        }
        series |= {f"arrays/{key}": summary for key, summary in about.pop("arrays").items()}
        summaries = {key: Summary.from_record(summary) for key, summary in series.items()}
        return cls(name, about.pop("episodes"), about.pop("steps"), summaries, about)

    def _field(self, field: str) -> Summary:
        if field not in self.series:
            raise DataError(
                f"{self.name} has no {field}.",
                fix=f"Say which key it is in a recipe, or use `arrays`: {', '.join(self.arrays)}.",
            )
        return self.series[field]
