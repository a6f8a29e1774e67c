"""What each feed delivers and costs, which one suits, and the tables that say so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from robofeed.bench.cost import Cost
from robofeed.bench.results import figure
from robofeed.support.text import Table, byte_size, counted

_WORTHWHILE = 1.5
"""A feed must be this many times as fast as another to be worth more disk."""
_MOST_WAITING = 0.15
_LEAST_SAVING = 0.15
"""A smaller share of a sample's cost may be noise."""
_NOTHING = Cost()


@dataclass(frozen=True)
class FeedRow:
    """One feed. `size` and `preparing` are projected to the whole mixture."""

    feed: str
    frames: Literal["raw", "lossless", "jpeg"] | None = None
    sample: Cost = _NOTHING
    """Of one sample in one process, with a warm cache. A buffer's includes its producer's."""
    with_workers: float = 0
    """Seconds a sample."""
    cold: float | None = None
    """Seconds a sample in one process, with nothing cached; None if that was not measured."""
    size: float = 0
    preparing: Cost = _NOTHING
    reason: str = ""
    """Why it was not measured."""

    @property
    def label(self) -> str:
        return f"{self.feed} {self.frames}" if self.frames else self.feed

    @property
    def setting(self) -> str:
        frames = (
            f", prepared: {{frames: {self.frames}}}" if self.frames not in (None, "raw") else ""
        )
        return f"feed: {self.feed}{frames}"


@dataclass(frozen=True)
class FeedComparison:
    profile: str
    rows: Sequence[FeedRow]
    """The first is `feed: source`."""
    sampled: tuple[int, int]
    """Episodes and steps."""
    whole: tuple[int, int]
    recorded_bytes: int
    batch_size: int
    n_workers: int
    memory: int
    free: int

    def is_cached(self, row: FeedRow) -> bool:
        return (row.size or self.recorded_bytes) <= self.memory

    def expected(self, row: FeedRow) -> float:
        """Give the samples a second of the whole feed, which the page cache may not hold."""
        if self.is_cached(row) or row.cold is None:
            return 1 / row.with_workers
        return min(1 / row.with_workers, self.n_workers / row.cold)

    def choice(self, *, lossy: bool = False) -> FeedRow:
        """Choose the smallest feed that fits the disk, and that no other is far faster than."""
        usable = [row for row in self.rows if not row.reason and row.size <= self.free]
        usable = [row for row in usable if lossy or row.frames != "jpeg"]
        best = max(map(self.expected, usable))
        fast = (row for row in usable if self.expected(row) * _WORTHWHILE > best)
        return min(fast, key=lambda row: row.size)

    def pays_after(self, row: FeedRow) -> float | None:
        """Count the samples after which preparing has cost less CPU time than it has saved."""
        saved = self.rows[0].sample.cpu - row.sample.cpu
        is_gain = saved > _LEAST_SAVING * self.rows[0].sample.cpu
        return row.preparing.cpu / saved if is_gain and row.feed != "buffer" else None


def feed_tables(found: FeedComparison) -> list[Table]:
    measured = [row for row in found.rows if not row.reason]
    rates = [
        [
            row.label,
            figure(1 / row.with_workers),
            figure(1 / row.sample.cpu),
            figure(1 / row.cold) if row.cold else "–",
        ]
        for row in measured
    ]
    costs = [
        [
            row.label,
            byte_size(row.size),
            _duration(row.preparing.cpu),
            f"{paid:,.0f} samples" if (paid := found.pays_after(row)) else "–",
        ]
        for row in measured[1:]
    ]
    workers = f">a second, {counted(found.n_workers, 'worker')}"
    episodes, steps = found.whole
    return [
        Table(
            f"{found.profile}: samples delivered",
            ("feed", workers, ">a CPU-second", ">a second, cold, 1 process"),
            rates,
        ),
        Table(
            f"Preparing {counted(episodes, 'episode')}, {counted(steps, 'step')}",
            ("feed", ">disk", ">CPU time", ">pays after"),
            costs,
        ),
        Table("Recommendation", ("for", "in the profile", "because"), list(_advice(found))),
        Table("What to know", ("note",), [[note] for note in _notes(found)]),
    ]


def _advice(found: FeedComparison) -> Iterator[tuple[str, str, str]]:
    exact, lossy = found.choice(), found.choice(lossy=True)
    yield "exact samples", exact.setting, _because(found, exact)
    if lossy.frames == "jpeg":
        yield "lossy frames", lossy.setting, _because(found, lossy)


def _because(found: FeedComparison, row: FeedRow) -> str:
    if row.feed == "source":
        return f"no exact feed that fits the disk is {_WORTHWHILE:g} times as fast"
    gain = found.expected(row) / found.expected(found.rows[0])
    return f"{figure(gain)} times as fast as the recordings, for {byte_size(row.size)}"


def _notes(found: FeedComparison) -> Iterator[str]:
    episodes, steps = found.sampled
    measured = [row for row in found.rows if not row.reason]
    yield (
        f"Batches have {found.batch_size} samples, without `normalize`. If `source` is fast enough "
        "for your trainer, prepare nothing."
    )
    if found.sampled != found.whole:
        yield (
            "`source` read every episode. The others were built from "
            f"{counted(episodes, 'episode')} ({counted(steps, 'step')}), and their costs are "
            "projected."
        )
    yield from (f"{row.label} was not measured: {row.reason}" for row in found.rows if row.reason)
    if large := [row.label for row in measured if row.size > found.free]:
        yield f"Too large for the {byte_size(found.free)} that is free: {', '.join(large)}."
    if large := [row.label for row in measured if row.cold and not found.is_cached(row)]:
        yield (
            f"Larger than the {byte_size(found.memory)} of memory, and so nearer to the cold rate: "
            f"{', '.join(large)}."
        )
    if unknown := [row.label for row in measured if row.cold is None and row.feed != "buffer"]:
        labels = ", ".join(unknown)
        yield f"No cold rate, as the files are too large to evict, or stayed in memory: {labels}."
    if (waiting := max(1 - row.sample.cpu / row.sample.wall for row in measured)) > _MOST_WAITING:
        yield (
            f"Loading spent up to {waiting:.0%} of its time waiting for a core or for storage. If "
            "the machine was busy, trust only the rates for a CPU-second."
        )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{figure(seconds)} s"
    return f"{figure(seconds / 60)} min" if seconds < 7200 else f"{figure(seconds / 3600)} h"
