"""A refill's producer processes. Each has its own executor, so a crash affects only one."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, suppress

from robofeed.errors import RobofeedError
from robofeed.feed.buffer.producer import ProducerJob, produce
from robofeed.support.workers import worker_pool

_GRACE_SECONDS = 2.0

Outcome = Future[list[RobofeedError]]


class _Worker:
    def __init__(self) -> None:
        self._held = ExitStack()
        self._pool: Executor | None = None

    def start(self, job: ProducerJob) -> Outcome:
        if self._pool:
            with suppress(BrokenExecutor):  # It was killed, so a new one takes its place.
                return self._pool.submit(produce, job)
            self.end()
        self._pool = self._held.enter_context(worker_pool(1))
        return self._pool.submit(produce, job)

    def end(self) -> None:
        """Kill the process. The buffer protocol makes that safe at any moment."""
        self._pool = None
        self._held.close()


class ProducerPool:
    """Producer processes, kept between rounds because starting one is expensive."""

    def __init__(self, report: Callable[[list[RobofeedError]], None]) -> None:
        self._report = report
        self._workers: list[_Worker] = []
        self._running: dict[Outcome, tuple[_Worker, ProducerJob]] = {}

    @property
    def is_working(self) -> bool:
        return bool(self._running)

    def start(self, job: ProducerJob, count: int) -> None:
        self._workers += [_Worker() for _ in range(count - len(self._workers))]
        for worker in self._workers[:count]:
            self._running[worker.start(job)] = worker, job

    def watch(self, seconds: float) -> int:
        """Wait up to `seconds`. Restart killed workers and return how many; raise any error."""
        killed = 0
        for outcome in wait(self._running, seconds, FIRST_COMPLETED).done:
            worker, job = self._running.pop(outcome)
            if isinstance(outcome.exception(), BrokenExecutor):
                killed += 1
                self._running[worker.start(job)] = worker, job
            else:
                self._report(outcome.result())
        return killed

    def join(self) -> None:
        """Wait for the stopping workers, and kill those that exceed the grace period."""
        ends = time.monotonic() + _GRACE_SECONDS
        while self._running:
            outcome, (worker, _) = self._running.popitem()
            if not wait([outcome], max(0.0, ends - time.monotonic())).done:
                worker.end()
            elif (
                outcome.exception() is None
            ):  # A fault that lasts is raised again in the next round.
                self._report(outcome.result())

    def close(self) -> None:
        self._running.clear()
        while self._workers:
            self._workers.pop().end()
