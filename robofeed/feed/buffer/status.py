"""A buffer's fill level, rates and bottleneck."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robofeed.feed.buffer import activity
from robofeed.feed.buffer.manifest import Manifest
from robofeed.support.text import Table

_WAITING_SHARE = 0.05


@dataclass(frozen=True)
class Status:
    """A buffer at one moment. Rates are samples a second; totals run from its creation."""

    path: str
    layout: str
    slots: int
    clean: int
    producers: int
    consumers: int
    production_rate: float
    consumption_rate: float
    waiting_share: float
    """Mean fraction of the last few seconds that consumers spent waiting."""
    waited_seconds: float
    produced: int
    drawn: int
    reused: int
    damaged: int
    repaired: int
    bad_episodes: int
    disk_full: bool
    produced_shares: dict[str, float]
    drawn_shares: dict[str, float]

    @property
    def verdict(self) -> str:
        if self.disk_full:
            return (
                "The disk is full, so the producers wait and the trainer will starve: free space."
            )
        if self.layout == "rdt" and not (self.consumers and self.producers):
            return (
                "RDT's own trainer and producer leave no counters, so go by the clean slots: if "
                "they fall, the producers are the bottleneck."
            )
        if not self.consumers:
            return "No trainer is drawing from the buffer."
        if not self.producers:
            return "No producer is running, so the trainer will starve: start `robofeed refill`."
        if self.waiting_share > _WAITING_SHARE:
            return (
                f"The producers are the bottleneck: consumers wait {self.waiting_share:.0%} of "
                "the time. Give the refill more --n_workers."
            )
        if self.consumption_rate > 1.1 * self.production_rate and self.clean < 0.9 * self.slots:
            return "The producers are the bottleneck: the buffer drains, and the trainer will wait."
        return "The trainer is the bottleneck, as it should be: the producers keep up."

    def record(self) -> dict[str, Any]:
        header = {"schema": "robofeed-buffer-status", "version": 1}
        return {**header, **asdict(self), "verdict": self.verdict}

    def table(self) -> Table:
        rows = [
            ("clean slots", f"{self.clean:,} of {self.slots:,} ({self.clean / self.slots:.0%})"),
            ("produced", f"{self.produced:,}, now {self.production_rate:,.0f} a second"),
            ("drawn", f"{self.drawn:,}, now {self.consumption_rate:,.0f} a second"),
            ("processes", f"{self.producers} producing, {self.consumers} drawing"),
            ("consumers waited", f"{self.waited_seconds:,.1f} s in all"),
            ("reused samples", f"{self.reused:,}"),
            ("damaged samples", f"{self.damaged:,}"),
            ("slots repaired", f"{self.repaired:,}"),
            ("episodes skipped", f"{self.bad_episodes:,}"),
        ]
        for name, share in self.produced_shares.items():
            drawn = self.drawn_shares[name]
            rows.append((f"share of {name}", f"{share:.1%} produced, {drawn:.1%} drawn"))
        return Table(f"Buffer {self.path}", ("", ""), rows)


def buffer_status(buffer: Path) -> Status:
    manifest, everyone = Manifest.read(buffer), activity.participants(buffer)
    totals = activity.total(everyone)
    # A refill's own process joins as a producer without a job, and writes nothing itself.
    producers = [p for p in everyone if p.is_live("producer") and p.job]
    consumers = [p for p in everyone if p.is_live("consumer")]
    waiting = sum(p.rates.get("waited_ms", 0) for p in consumers) / 1000
    return Status(
        path=str(buffer),
        layout=manifest.layout,
        slots=manifest.slots,
        clean=manifest.open(buffer).count_clean(),
        producers=len(producers),
        consumers=len(consumers),
        production_rate=sum(p.rates.get("produced", 0) for p in producers),
        consumption_rate=sum(p.rates.get("drawn", 0) for p in consumers),
        waiting_share=waiting / max(len(consumers), 1),
        waited_seconds=totals["waited_ms"] / 1000,
        produced=totals["produced"],
        drawn=totals["drawn"],
        reused=totals["reused"],
        damaged=totals["damaged"],
        repaired=totals["repaired"],
        bad_episodes=totals["bad_episodes"],
        disk_full=any(p.rates.get("disk_full") for p in (*producers, *consumers)),
        produced_shares=_shares(totals, "produced"),
        drawn_shares=_shares(totals, "drawn"),
    )


def _shares(totals: Counter[str], kind: str) -> dict[str, float]:
    """Return each dataset's share of the samples, including zeros."""
    names = sorted({key.partition("/")[2] for key in totals if "/" in key})
    return {name: totals[f"{kind}/{name}"] / max(totals[kind], 1) for name in names}
