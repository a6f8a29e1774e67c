"""Run batches of work on all cores, and try again what fails for a passing reason."""

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import NamedTuple, TypeVar

from robofeed.errors import PassingFault, SourceChanged, is_passing
from robofeed.support.rows import OnDemand

Item = TypeVar("Item")
Result = TypeVar("Result")

PART_DELAYS = (0.1, 0.4)
"""Seconds between tries at one part, inside a worker."""

DATASET_DELAYS = (1.0, 2.0, 4.0, 8.0, 16.0)
"""Seconds between tries at a whole dataset, which is listed anew each time."""

_POOL_START_SECONDS = 0.5
_log = logging.getLogger(__name__)


def retry_part(work: Callable[[], Result]) -> Result:
    """Do the work on one part, trying again after a brief fault."""
    for delay in PART_DELAYS:
        try:
            return work()
        except (OSError, PassingFault) as error:
            if isinstance(error, SourceChanged) or not is_passing(error):
                raise
            time.sleep(delay)
    return work()


def retry_dataset(work: Callable[[], Result]) -> Result:
    """Do the work on one dataset with the backoff that a flow's task has."""
    for delay in DATASET_DELAYS:
        try:
            return work()
        except (OSError, PassingFault) as error:
            if not is_passing(error):
                raise
            _log.warning("%s Trying again in %g s.", getattr(error, "message", error), delay)
            time.sleep(delay)
    return work()


class Cluster(NamedTuple):
    """Workers on other machines, which see the same files as this process."""

    executor: Callable[[], Executor]
    size: Callable[[], int]
    """How many batches it can work on right now."""
    broken: type[Exception]
    """What a batch raises when its workers keep dying."""


_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def on_cluster(cluster: Cluster) -> Iterator[None]:
    """Send the batches of this block to a cluster, in place of local processes."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def count_workers(n_workers: int | None, *, seconds: float = float("inf")) -> int:
    """Take the number asked for, or else every core if the work outlasts starting them."""
    if n_workers is not None:
        return n_workers
    if cluster := _cluster.get():
        return max(2, cluster.size())
    if seconds < 2 * _POOL_START_SECONDS:
        return 1
    from loky import cpu_count

    return int(cpu_count())


@contextmanager
def worker_pool(n_workers: int) -> Iterator[Executor]:
    """Start processes that end with the block, done or not, or with this process however it dies.

    They are loky's, which neither fork a process that has threads nor run its script again.
    """
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        n_workers,
        initializer=_start_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise _killed() from error
    finally:
        pool.shutdown(kill_workers=True)  # An idle worker would take 0.1 s to unload its modules.


@contextmanager
def _cluster_pool(cluster: Cluster) -> Iterator[Executor]:
    pool = cluster.executor()
    try:
        yield pool
    except cluster.broken as error:
        raise _killed() from error
    finally:
        pool.shutdown(wait=False)


def _killed() -> PassingFault:
    return PassingFault(
        "A worker process was killed, perhaps for lack of memory.",
        fix="Run again, with a lower --n_workers if memory is short.",
    )


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    when_orphaned(parent, lambda: os._exit(1))


def when_orphaned(parent: int, action: Callable[[], object]) -> None:
    """Call `action` from a background thread once the parent process has died."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()


def map_batches(
    work: Callable[[Item], Result], batches: Sequence[Item], n_workers: int
) -> Iterator[tuple[int, Result]]:
    """Yield each batch's index and result as it finishes, with few results in memory at once."""
    cluster, n_workers = _cluster.get(), min(n_workers, len(batches))
    if n_workers <= 1 and not cluster:
        yield from enumerate(map(work, batches))
        return
    waiting = deque(range(len(batches)))
    running: dict[Future[Result], int] = {}
    with _cluster_pool(cluster) if cluster else worker_pool(n_workers) as pool:
        while waiting or running:
            if cluster:  # It grows as a queue grants its jobs.
                n_workers = max(1, cluster.size())
            while waiting and len(running) < 2 * n_workers:
                index = waiting.popleft()
                running[pool.submit(work, batches[index])] = index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def map_short_batches(
    work: Callable[[Item], Result], batches: Sequence[Item], n_workers: int
) -> Iterator[tuple[int, Result]]:
    """Do as `map_batches` does, with this process as a worker, so that no start is waited for.

    The others get new work only between this one's batches, which must therefore be short.
    """
    others = min(n_workers, len(batches)) - 1
    if others < 1 or _cluster.get():
        yield from map_batches(work, batches, 1)
        return
    waiting = deque(range(len(batches)))
    running: dict[Future[Result], int] = {}
    with worker_pool(others) as pool:
        while waiting:
            index = waiting.popleft()
            # Fewer are queued towards the end, so that all finish together.
            while len(running) < min(3 * others, len(waiting)):
                queued = waiting.popleft()
                running[pool.submit(work, batches[queued])] = queued
            yield index, work(batches[index])
            for future in [future for future in running if future.done()]:
                yield running.pop(future), future.result()
        for future, index in running.items():
            yield index, future.result()


def batched(items: Sequence[Item], weights: Iterable[float], limit: float) -> Sequence[list[Item]]:
    """Cut items into runs that weigh at most `limit`, or hold a single heavier item."""
    starts, total = [], float("inf")
    for index, weight in enumerate(weights):
        if total + weight > limit:
            starts.append(index)
            total = 0
        total += weight
    return OnDemand(lambda span: list(items[slice(*span)]), list(pairwise([*starts, len(items)])))
