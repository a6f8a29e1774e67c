"""Draw samples from a buffer: uniformly among clean slots, each sample at most once."""

import logging
import math
import random
import time
from collections.abc import Iterator
from typing import Any

from robofeed.errors import DataError
from robofeed.feed.buffer.activity import DISK_FULL, Activity, participants
from robofeed.feed.buffer.layout import DrawnSlot, Layout
from robofeed.feed.buffer.numbers import UNCLAIMED, shared_number
from robofeed.feed.sample import Sample
from robofeed.profile import BufferSettings

_NO_PRODUCER_SECONDS = 30.0
"""How long to wait for a producer to appear: enough for a flow to start."""
_MOST_GRANTED = 64
_MOST_REPORTED = 20
_log = logging.getLogger(__name__)


class Consumer:
    """Draws samples by probing random slots until one is clean.

    To enforce `min_fill` at a cost independent of their number, consumers share a count of clean
    slots, and each reserves a few draws from it at a time. When the count reaches `min_fill`, one
    of them recounts. So the limit is exact, apart from the reserved draws. While a suspended
    consumer holds the count's lock, the others do without it, and the limit is approximate.
    """

    def __init__(
        self,
        layout: Layout[Any],
        settings: BufferSettings,
        activity: Activity,
        *,
        foreign: bool = False,
    ) -> None:
        """`foreign`: RDT's producer fills the buffer, and its liveness is unknown."""
        self._layout = layout
        self._settings = settings
        self._activity = activity
        self._foreign = foreign
        self._random = random.Random()  # Seeded by the OS, so that workers differ.
        self._needed = max(1, math.ceil(settings.min_fill * layout.slots))
        self._granted = 0
        self._clean = 0
        self._doubtful = settings.layout == "rdt"  # RDT's processes keep no count.

    def __iter__(self) -> Iterator[tuple[int, Sample]]:
        """Yield (draw number, sample) endlessly."""
        counts = self._activity.counts
        while True:
            file, draw, sample = self._draw() or self._wait_and_draw()
            if sample is None:
                counts["damaged"] += 1
                self._activity.save()
                if counts["damaged"] <= _MOST_REPORTED:
                    _log.warning("%s: the sample was damaged, and will be replaced.", file)
                continue
            counts["drawn"] += 1
            counts[f"drawn/{sample.dataset}"] += 1
            self._activity.tick()
            yield draw, sample

    def _draw(self) -> DrawnSlot | None:
        if not self._granted and not self._ask():
            return None
        try:
            for number in self._candidates():
                if taken := self._layout.take(number):
                    self._granted -= 1
                    return taken
        except OSError as error:  # Even a rename may need a block for its folder.
            if error.errno not in DISK_FULL:
                raise
            self._activity.counts["disk_full"] += 1
        self._granted, self._doubtful = 0, True
        return None

    def _ask(self) -> int:
        layout = self._layout
        with shared_number(layout.buffer, UNCLAIMED, wait=False) as unclaimed:
            if unclaimed.value < self._needed or self._doubtful:
                unclaimed.value, self._doubtful = layout.count_clean(), False
            self._clean = unclaimed.value
            surplus = max(0, unclaimed.value - self._needed + 1)
            self._granted = min(_MOST_GRANTED, math.ceil(surplus / 32))
            unclaimed.value -= self._granted
        return self._granted

    def _candidates(self) -> Iterator[int]:
        layout = self._layout
        for _ in range(32 + layout.slots // 16):  # By then, listing everything is the cheaper way.
            yield self._random.randrange(layout.slots)
        clean = [number for chunk in layout.chunks for number in layout.clean(chunk)]
        yield from self._random.sample(clean, len(clean))

    def _wait_and_draw(self) -> DrawnSlot:
        settings, counts = self._settings, self._activity.counts
        started = tried = last_producer = time.monotonic()
        try:
            while True:
                if not (settings.reuse and self._reuse()):
                    everyone = participants(self._layout.buffer)
                    if alive := self._foreign or any(p.is_live("producer") for p in everyone):
                        last_producer = tried
                    absent, waited = tried - last_producer, tried - started
                    if absent >= _NO_PRODUCER_SECONDS or waited >= settings.timeout:
                        full = any(p.alive and p.rates.get("disk_full") for p in everyone)
                        raise self._starved(waited, has_producer=alive, disk_full=full)
                    time.sleep(min(0.5, max(0.02, waited / 10)))
                taken = self._draw()
                before, tried = tried, time.monotonic()
                counts["waited_ms"] += round((tried - before) * 1000)
                if taken:
                    return taken
                self._activity.tick()
        finally:
            self._activity.tick()

    def _reuse(self) -> int:
        layout = self._layout
        drawn = [slot for chunk in layout.chunks for slot in layout.drawn(chunk)]
        wanted = max(1, (self._needed + layout.slots) // 2 - self._clean)
        chosen = self._random.sample(drawn, min(wanted, len(drawn)))
        reused = sum(layout.reuse(slot, self._activity) for slot in chosen)
        self._activity.counts["reused"] += reused
        return reused

    def _starved(self, seconds: float, *, has_producer: bool, disk_full: bool) -> DataError:
        if disk_full:
            cause, fix = "the disk is full", "Free some space."
        elif self._foreign:
            cause, fix = "RDT's producer is not running, or is too slow", "Look at its output."
        elif has_producer:
            cause = "the producer is too slow"
            fix = "Give the refill more --n_workers, or raise `buffer.timeout`."
        else:
            cause = "there is no live producer"
            fix = (
                "Run `robofeed refill` beside the training job, or start it with `robofeed train`."
            )
        return DataError(
            f"{self._layout.buffer}: after {seconds:.0f} s of waiting, {self._clean:,} of "
            f"{self._layout.slots:,} slots are clean, and `buffer.min_fill` is "
            f"{self._settings.min_fill:g}: {cause}.",
            fix=fix,
        )
