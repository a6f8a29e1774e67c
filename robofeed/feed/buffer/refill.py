"""The steps of a refill, which the flow makes into tasks."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, PassingFault, RobofeedError, explain_os_error, is_passing
from robofeed.feed.buffer import activity, provenance, recordings
from robofeed.feed.buffer.folder import prepare
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.producer import ProducerJob
from robofeed.feed.buffer.producer_pool import ProducerPool
from robofeed.feed.source import SampleSource
from robofeed.profile import Profile
from robofeed.support.text import counted
from robofeed.support.workers import Progress, count_workers

_MOST_REPORTED = 200
"""Bad episodes past this many are only counted, so that a long run's log stays bounded."""
_POLL_SECONDS = 0.25
_READ_SECONDS = 5.0
_HEALTHY_SECONDS = 60.0
"""An error after this long without one, with every dataset sampled, costs no retry."""
_MOST_SETBACKS = 8
_FRUITLESS_KILLS = 10
_BYTES_A_SECOND = 300e6
_SECONDS_A_SAMPLE = 1e-4
_REPEATING_LOGS = (
    "robofeed.data.table",
    "robofeed.data.selection",
    "robofeed.data.discovery",
    "robofeed.feed.plan",
    "robofeed.feed.buffer.recordings",
)
_log = logging.getLogger(__name__)


@dataclass
class Round:
    """What a round of producing came to."""

    seconds: float = 0
    killed: int = 0
    """Workers that died, and were replaced."""
    by_worker: dict[str, int] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)

    @property
    def produced(self) -> int:
        return sum(self.by_worker.values())

    def warn_once(self, kind: str, message: str) -> None:
        if kind not in self.warnings:
            self.warnings.add(kind)
            _log.warning("%s", message)


class Refill:
    """One producer of a profile's buffer: add each dataset, `open`, then run rounds.

    A job's refill keeps to the datasets and `shares` that the job began with, and tells
    `before_use` of the episodes before it draws on them.
    """

    def __init__(
        self,
        profile: Profile,
        *,
        seed: int | None = None,
        n_workers: int | None = None,
        shares: Mapping[str, float] | None = None,
        before_use: Callable[[Sequence[EpisodeTable]], None] = lambda _: None,
    ) -> None:
        self._before_use = before_use
        self.profile = profile
        self.faults: dict[str, RobofeedError] = {}
        """Of the episodes that were skipped, by message."""
        self._seed = profile.seed if seed is None else seed
        self._n_workers = n_workers
        self._recordings = recordings.Recordings(profile, self._report, shares)
        self._producers = ProducerPool(self._report)
        self._held = ExitStack()
        self._own = ""
        self._failed = self._told_of_changes = self._stale = False
        self._next_look = 0.0
        self._setbacks = 0
        self._unheard: set[str] = set()
        """The datasets that have given no sample since the last setback."""
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        for name in _REPEATING_LOGS:
            logging.getLogger(name).addFilter(self._is_news)
        return self

    def __exit__(self, *_: object) -> None:
        for name in _REPEATING_LOGS:
            logging.getLogger(name).removeFilter(self._is_news)
        with self._held:
            self._producers.close()

    def add(self, spec: DatasetSpec, progress: Progress | None = None) -> SampleSource:
        """Find a dataset's episodes."""
        source = self._recordings.add(spec, self._n_workers, progress)
        _log.info("%s: %s to sample.", spec.name, counted(len(source.lengths), "episode"))
        return source

    def open(self, *, reset: bool = False, clean_dirty: bool = False) -> None:
        """Create the buffer or check it, and be one of its producers until the block ends."""
        self._held.close()
        self._recordings.follow_decisions(self._n_workers)
        own = self._held.enter_context(prepare(self.profile, self._recordings.plan, reset=reset))
        if self._recordings.has_new_decisions():  # The manifest may name other ones than the plan.
            self.open(clean_dirty=clean_dirty)
            return
        self._own, self._stale = own.name, False
        if clean_dirty:
            buffer = self.profile.buffer_folder
            layout = Manifest.read(buffer).open(buffer)
            drawn = (vacancy for chunk in layout.chunks for vacancy in layout.drawn(chunk))
            own.counts["reused"] = reused = sum(layout.reuse(vacancy, own) for vacancy in drawn)
            own.save()
            _log.warning("%s will be delivered again.", counted(reused, "drawn sample"))

    def round(
        self,
        *,
        one_pass: bool,
        should_stop: Callable[[], bool] = lambda: False,
        on_produced: Callable[[int], None] | None = None,
    ) -> Round:
        """Produce until told to stop or, with `one_pass`, until nothing is missing.

        It replaces workers that are killed, waits for room on a full disk (unless `one_pass`),
        and takes up new recordings and decisions.
        """
        done, started = Round(), time.monotonic()
        while not should_stop():
            if self._should_rebuild(done):
                self.open()
            elif self._failed and not self._stale:  # Perhaps because a file has changed.
                self._recordings.renew(self._n_workers)
            self._failed, began = True, time.monotonic()
            try:
                self._job(done, one_pass, should_stop, on_produced)
            except (OSError, PassingFault) as error:
                if not is_passing(error):
                    raise
                self._set_back(error, time.monotonic() - began, done)
                continue
            self._failed = False
            if one_pass:
                break
        done.seconds = time.monotonic() - started
        return done

    def _should_rebuild(self, done: Round, owner: str = "") -> bool:
        """Tell whether the decisions have changed, and no other process uses the buffer."""
        self._next_look = time.monotonic() + recordings.LOOK_SECONDS
        self._stale = self._recordings.has_new_decisions()
        if not self._stale:
            return False
        buffer, ours = self.profile.buffer_folder, {self._own, owner} - {""}
        if any(p.alive and not ours & {p.name, p.job} for p in activity.participants(buffer)):
            done.warn_once(
                "decisions",
                f"{buffer}: the decisions have changed, but the buffer is in use. It keeps to the "
                "old ones, and takes no new recordings, until it is idle and can be rebuilt.",
            )
            return False
        return True

    def _set_back(self, error: OSError | PassingFault, seconds: float, done: Round) -> None:
        """Raise a transient error for the task to retry, unless the refill was healthy for long."""
        fault = explain_os_error(error) if isinstance(error, OSError) else error
        recovered = not self._unheard
        self._setbacks = 1 if recovered else self._setbacks + 1
        self._unheard = {source.name for source in self._recordings.plan.sources}
        if self._setbacks > _MOST_SETBACKS:  # Spread over rounds, each with retries of its own.
            raise DataError(fault.message, fix=fault.fix) from error
        if not recovered or seconds < _HEALTHY_SECONDS:
            raise error
        done.warn_once("fault", f"{fault.message} Trying again.")

    def _job(
        self,
        done: Round,
        one_pass: bool,
        should_stop: Callable[[], bool],
        on_produced: Callable[[int], None] | None,
    ) -> None:
        """Have the workers produce from the present plan, until it changes or the round ends."""
        profile, plan, producers = self.profile, self._recordings.plan, self._producers
        buffer = profile.buffer_folder
        Manifest.read(buffer)  # Says plainly if the buffer is gone.
        self._before_use(plan.tables)
        outdated = provenance.record(buffer, plan.tables)
        if outdated and not self._told_of_changes:
            self._told_of_changes = True
            _log.warning("Recordings have changed or gone; their samples stay until drawn.")
        cost = profile.buffer.slots * (plan.sample_bytes / _BYTES_A_SECOND + _SECONDS_A_SAMPLE)
        workers = count_workers(self._n_workers, seconds=cost if one_pass else float("inf"))
        owner = activity.Activity(buffer, "producer")
        job = ProducerJob(buffer, plan, profile.buffer, self._seed, owner.name, one_pass)
        read = last_kill = retired = float("-inf")
        fruitless = 0
        try:
            with owner:
                producers.start(job, workers)
                while producers.is_working and not should_stop():
                    killed, now = producers.watch(_POLL_SECONDS), time.monotonic()
                    if killed or on_produced or now - read >= _READ_SECONDS:
                        before, read = done.produced, now
                        self._read_counters(done, owner.name)
                        if done.produced > before or now - last_kill > _HEALTHY_SECONDS:
                            fruitless = 0
                    if killed:
                        done.killed, fruitless = done.killed + killed, fruitless + killed
                        last_kill = now
                        done.warn_once("killed", "A worker was killed, and another took its place.")
                    if fruitless > _FRUITLESS_KILLS * workers:
                        raise PassingFault(
                            f"{buffer}: the workers keep being killed before they write a sample, "
                            "perhaps for lack of memory.",
                            fix="Run again with a lower --n_workers.",
                        )
                    if now - retired >= _HEALTHY_SECONDS:
                        activity.retire_the_dead(buffer)
                        retired = now
                    if on_produced:
                        on_produced(done.produced)
                    if one_pass:
                        continue
                    if now >= self._next_look and self._should_rebuild(done, owner.name):
                        break
                    if not self._stale and self._recordings.poll():
                        break
        finally:
            producers.join()
            self._read_counters(done, owner.name)

    def _read_counters(self, done: Round, owner: str) -> None:
        buffer = self.profile.buffer_folder
        for worker in activity.participants(buffer, "producer"):
            if worker.job == owner:
                done.by_worker[worker.name] = worker.counts["produced"]
                self._unheard = {n for n in self._unheard if not worker.counts[f"produced/{n}"]}
                self._report(worker.faults)
                if worker.counts["disk_full"]:
                    done.warn_once("full", f"{buffer}: the disk is full. Waiting for room.")

    def _report(self, faults: Iterable[RobofeedError]) -> None:
        for fault in faults:
            if fault.message not in self.faults and len(self.faults) < _MOST_REPORTED:
                self.faults[fault.message] = fault
                _log.warning("Skipped: %s", fault)

    def _is_news(self, record: logging.LogRecord) -> bool:
        """Log filter: show each warning once, as every rescan would repeat it."""
        message = record.getMessage()
        if message in self._said or len(self._said) >= _MOST_REPORTED:
            return False
        self._said.add(message)
        return True
