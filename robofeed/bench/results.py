"""Benchmark results and the recommended formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import NamedTuple

from robofeed.bench.formats import OURS, BenchFormat
from robofeed.bench.loss import Loss
from robofeed.bench.trial import Batch, Trial

MB = 1 << 20
EVICTED_BELOW = 0.02
"""Cached fraction that still counts as evicted: an open reader pins a few pages."""


class Spread(NamedTuple):
    """Median and range over the repeats."""

    median: float
    low: float
    high: float
    repeats: int

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        listed = list(values)
        return cls(median(listed), min(listed), max(listed), len(listed))


@dataclass
class Row:
    """The trials of one reader on one format, or the reason why it could not run."""

    contender: BenchFormat
    reader: str
    reason: str = ""
    episodes: int = 0
    size: int = 0
    write_seconds: Sequence[float] = ()
    loss: Loss = field(default_factory=lambda: Loss("not compared"))
    same_work: bool = True
    trials: list[Trial] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.contender.name} ({self.reader})"

    @property
    def csv_label(self) -> str:
        return self.contender.csv_name + ("" if self.reader == OURS else f" ({self.reader})")

    @property
    def megabytes(self) -> float:
        """Mean size of a trajectory."""
        return self.size / self.episodes / MB

    @property
    def middle_trial(self) -> Trial:
        ranked = sorted(self.trials, key=lambda trial: _step_seconds(trial.batches))
        return ranked[len(ranked) // 2]

    @property
    def windows(self) -> Spread:
        return Spread.of(trial.windows_per_second for trial in self.trials)

    @property
    def peak_megabytes(self) -> float:
        return max(trial.peak_bytes for trial in self.trials) / MB

    @property
    def waiting(self) -> float:
        return median(trial.waiting for trial in self.trials)

    @property
    def left_in_cache(self) -> float | None:
        """The largest fraction still cached after an eviction, or None if unknown."""
        shares = [trial.left_in_cache for trial in self.trials if trial.left_in_cache is not None]
        return max(shares) if len(shares) == len(self.trials) else None

    @property
    def evicted(self) -> bool | None:
        return None if self.left_in_cache is None else self.left_in_cache < EVICTED_BELOW


@dataclass(frozen=True)
class Comparison:
    """The results of all formats on one dataset."""

    dataset: str
    about: str
    batch_size: int
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def measured(self) -> list[Row]:
        return [row for row in self.rows if not row.reason]

    @cached_property
    def _batch_steps(self) -> float:
        batches = [b for row in self.measured for trial in row.trials for b in trial.batches]
        steps, trajectories = sum(b.steps for b in batches), sum(b.trajectories for b in batches)
        return self.batch_size * steps / trajectories

    def load(self, row: Row) -> Spread:
        """Seconds per batch, from the time per step: readers stop at different episodes."""
        return Spread.of(self._batch_steps * _step_seconds(t.batches) for t in row.trials)

    def cold(self, row: Row) -> Spread:
        return Spread.of(self._batch_steps * _step_seconds([t.cold]) for t in row.trials)

    def recommendation(self) -> list[tuple[str, Row | None, str]]:
        """Return (category, winner, reason) for smallest, fastest and best lossless."""
        rows = [row for row in self.measured if row.same_work]
        rows.sort(key=lambda row: self.load(row).median)
        smallest = min(rows, key=lambda row: row.megabytes)
        tied = [r.label for r in rows[1:] if self.load(r).low <= self.load(rows[0]).high]
        close = f"; within the spread of {', '.join(tied)}" if tied else ""
        exact = [row for row in rows if row.loss.exact]
        best = min(exact, key=lambda row: row.megabytes * self.load(row).median, default=None)
        return [
            ("smallest", smallest, self._figures(smallest)),
            ("fastest", rows[0], self._figures(rows[0]) + close),
            ("best lossless", best, self._figures(best) if best else "no format was found exact"),
        ]

    def _figures(self, row: Row) -> str:
        size, seconds = figure(row.megabytes), figure(self.load(row).median)
        return f"{size} MB a trajectory, {seconds} s a batch, pixels: {row.loss.verdict}"


def _step_seconds(batches: Sequence[Batch]) -> float:
    return sum(batch.seconds for batch in batches) / sum(batch.steps for batch in batches)


def figure(value: float) -> str:
    """Format with at least three significant digits and no exponent."""
    if value >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{2 - int(f'{value:.2e}'.partition('e')[2])}f}"
