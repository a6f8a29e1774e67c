"""One producing process: it finds slots that need a sample, and writes the stream into them."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.errors import PassingFault, RobofeedError
from robofeed.feed.buffer.activity import DISK_FULL, Activity, is_alive
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.numbers import POSITION, UNCLAIMED, take_next
from robofeed.feed.plan import Plan
from robofeed.feed.stream import stream_samples
from robofeed.profile import BufferSettings

_LOOK_SECONDS = 0.05
_DOZE_SECONDS = 0.5
_ALERT_SECONDS = 0.25
_PATROL_SECONDS = 30.0
"""Seconds between scans for dead claims and lost files, while no consumer draws."""
_DRAWS_A_SECOND = 25_000
"""Bounds a producer's sleep: consumers this fast must not reach `min_fill` during it."""
_MOST_FAULTS = 1000


@dataclass(frozen=True)
class ProducerJob:
    """What one worker is to do."""

    buffer: Path
    plan: Plan
    settings: BufferSettings
    seed: int
    owner: str
    """The participant whose end is the job's."""
    one_pass: bool
    """End after one pass over the chunks, which fills all that was missing."""


def produce(job: ProducerJob) -> list[RobofeedError]:
    """Work one job, and give the faults of the episodes that were skipped."""
    with Activity(job.buffer, "producer", job.owner) as activity:
        return _Producer(job, activity).work()


class _Producer:
    def __init__(self, job: ProducerJob, activity: Activity) -> None:
        self._job = job
        self._activity = activity
        self._manifest = Manifest.read(job.buffer)
        self._layout = self._manifest.open(job.buffer)
        self._faults: dict[str, RobofeedError] = {}
        self._random = random.Random()
        self._unclaimed = str(job.buffer / UNCLAIMED)
        self._looked = 0.0
        self._dismissed = False

    def work(self) -> list[RobofeedError]:
        job, counts = self._job, self._activity.counts
        counts.update({f"produced/{source.name}": 0 for source in job.plan.sources})
        samples = stream_samples(
            job.plan,
            self._layout.packer,
            encode=self._layout.packs_frames,
            resize_video=bool(self._manifest.video),
            seed=job.seed,
            steps_per_episode=steps_per_read(job.settings),
            next_position=partial(take_next, job.buffer, POSITION),
            report=self._report,
        )
        ready = None
        while True:
            try:
                for vacancy in self._vacancies():
                    # Ready before a claim is made, and kept when one is lost.
                    dataset, pieces = ready = ready or next(samples)
                    if self._layout.fill(vacancy, self._activity, pieces):
                        counts["produced"] += 1
                        counts[f"produced/{dataset}"] += 1
                        ready = None
                    self._activity.tick()
                return list(self._faults.values())
            except OSError as error:
                if error.errno not in DISK_FULL or ready is None:
                    raise
                if job.one_pass:
                    message = f"{job.buffer}: the disk is full."
                    raise PassingFault(message, fix="Free some space.") from None
                counts["disk_full"] += 1
                self._nap(_DOZE_SECONDS)

    def _vacancies(self) -> Iterator[Any]:
        """Yield slots that need a sample, chunk by chunk, and sleep while there are few."""
        layout, one_pass = self._layout, self._job.one_pass
        spare = (1 - self._job.settings.min_fill) * layout.slots
        # A listing costs the same however few vacancies it finds, so they are left to gather.
        worth_a_pass = max(1.0, min(layout.slots / 32, spare / 8))
        longest, nap = min(5.0, max(0.25, spare / _DRAWS_A_SECOND)), 0.0
        chunks = self._random.sample(layout.chunks, len(layout.chunks))
        while not self._is_dismissed():
            found, asked = 0, self._last_request()
            for chunk in chunks:
                vacancies = layout.vacancies(chunk, self._activity, eager=one_pass)
                found += len(vacancies)
                self._random.shuffle(vacancies)
                for vacancy in vacancies:
                    if self._is_dismissed():
                        return
                    yield vacancy
            if one_pass:
                yield from layout.abandoned(self._activity)
                return
            if found >= 2 * worth_a_pass:
                nap = 0.0
            elif found < worth_a_pass:
                nap = min(longest, 2 * nap + 0.005)
            self._nap(nap)
            ends = time.monotonic() + _PATROL_SECONDS
            while not found and asked and asked == self._last_request():
                if time.monotonic() > ends or self._is_dismissed():
                    break
                self._nap(_ALERT_SECONDS)

    def _last_request(self) -> int | None:
        """Tell when a consumer last asked for draws. RDT's own trainer never does."""
        if self._job.settings.layout == "native":
            with suppress(FileNotFoundError):
                return os.stat(self._unclaimed).st_mtime_ns
        return None

    def _nap(self, seconds: float) -> None:
        while seconds > 0 and not self._is_dismissed():
            time.sleep(doze := min(seconds, _DOZE_SECONDS))
            seconds -= doze
            self._activity.counts["idle_ms"] += round(doze * 1000)
            self._activity.tick(idle=True)

    def _is_dismissed(self) -> bool:
        if not self._dismissed and time.monotonic() - self._looked >= _LOOK_SECONDS:
            self._looked = time.monotonic()
            self._dismissed = not is_alive(self._job.buffer, self._job.owner)
        return self._dismissed

    def _report(self, fault: RobofeedError) -> None:
        self._activity.counts["bad_episodes"] += 1
        self._activity.tell(fault)
        if len(self._faults) < _MOST_FAULTS:
            self._faults[fault.message] = type(fault)(fault.message, fix=fault.fix)


def steps_per_read(settings: BufferSettings) -> int:
    """Keep one long episode from being a large share of a small buffer, or from missing it."""
    return settings.steps_per_episode or max(64, settings.slots // 16)
