"""Report whether a job waited for data."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from robofeed.feed.buffer.activity import participants
from robofeed.hardware.monitor import GpuUsage
from robofeed.profile import Profile

_STARVED_SHARE = 0.05
_BUSY_PERCENT = 70
_LOOK_SECONDS = 5.0
_DRY_SHARE = 0.25
_QUIET_SECONDS = 600.0


class FeedWatch:
    """Tracks how long one job's loader workers wait for the buffer."""

    def __init__(self, profile: Profile, run_folder: Path) -> None:
        self._buffer = profile.buffer_folder if profile.feed == "buffer" else None
        self._job = str(run_folder)
        self._times: dict[str, tuple[int, int]] = {}
        self._looked = time.monotonic()

    def tick(self) -> None:
        """Poll the counters, since those of a dead worker are soon merged away."""
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            self._look()

    def verdict(self, gpus: Sequence[GpuUsage]) -> tuple[str, bool]:
        """Give a sentence, and whether the job was starved."""
        self._look()
        known = [gpu.utilisation_mean for gpu in gpus if gpu.utilisation_mean is not None]
        busy = sum(known) / len(known) if known else None
        use = "" if busy is None else f"The GPUs were {busy:.0f}% busy on average. "
        waited, lived = map(sum, zip((0, 0), *self._times.values(), strict=True))
        if not lived:
            return f"{use}The job drew from no buffer, so its wait for data is not known.", False
        share = f"The loader's workers waited for the buffer {waited / lived:.0%} of their time"
        if waited / lived <= _STARVED_SHARE:
            return f"{use}{share}, so the buffer did not starve the job.", False
        if busy is not None and busy >= _BUSY_PERCENT:
            return f"{use}{share}, which their prefetching mostly hid.", False
        return f"{use}{share}: the job was starved of data. Give the refill more --n_workers.", True

    def _look(self) -> None:
        self._looked = time.monotonic()
        for worker in participants(self._buffer) if self._buffer else ():
            if worker.job == self._job:
                self._times[worker.name] = worker.counts["waited_ms"], worker.counts["lived_ms"]


class DryWatch:
    """Calls `on_dry` when a buffer's consumers are waiting, at most once in ten minutes."""

    def __init__(self, buffer: Path, on_dry: Callable[[], None]) -> None:
        self._buffer = buffer
        self._on_dry = on_dry
        self._due = time.monotonic() + _LOOK_SECONDS

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            live = (p for p in participants(self._buffer, "consumer") if p.alive)
            if is_dry := any(p.rates.get("waited_ms", 0) >= 1000 * _DRY_SHARE for p in live):
                self._on_dry()
            self._due = time.monotonic() + (_QUIET_SECONDS if is_dry else _LOOK_SECONDS)
