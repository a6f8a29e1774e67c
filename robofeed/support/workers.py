"""Run batches of work on all cores, and try again what fails for a passing reason."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

from robofeed.errors import PassingFault, SourceChanged, is_passing

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[int, int], None]
"""Progress callback: `(done, total)`."""

PART_DELAYS = (0.1, 0.4)
"""Seconds between tries at one episode, inside a worker."""

DATASET_DELAYS = (1.0, 2.0, 4.0, 8.0, 16.0)
"""Seconds between tries at a whole dataset, which is listed anew each time."""

WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # glibc would give each freed frame back to the kernel, and fault its pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

_POOL_START_SECONDS = 0.5
_log = logging.getLogger(__name__)


def retry_part(work: Callable[[], Result]) -> Result:
    """Run `work`, and retry it after an I/O error or a locked file."""
    for delay in PART_DELAYS:
        try:
            return work()
        except (OSError, PassingFault) as error:
            if isinstance(error, SourceChanged) or not is_passing(error):
                raise
            time.sleep(delay)
    return work()


def retry_dataset(work: Callable[[], Result]) -> Result:
    """Run `work`, and retry it with the backoff that a flow's task has."""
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
    """Choose the number of workers: as asked, or every core if the job is long enough."""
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
        initializer=start_worker,
        initargs=(os.getpid(),),
        env=WORKER_ENVIRONMENT,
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


def start_worker(parent: int) -> None:
    """Make this process a worker, which ends with its parent."""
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
    work: Callable[[Item], Result], batches: Iterable[Item], n_workers: int
) -> Iterator[tuple[int, Result]]:
    """Yield each batch's index and result as it finishes, with few of either in memory."""
    cluster, waiting = _cluster.get(), enumerate(batches)
    if n_workers <= 1 and not cluster:
        yield from ((index, work(batch)) for index, batch in waiting)
        return
    running: dict[Future[Result], int] = {}
    with _cluster_pool(cluster) if cluster else worker_pool(n_workers) as pool:
        while True:
            if cluster:  # It grows as a queue grants its jobs.
                n_workers = max(1, cluster.size())
            for index, batch in islice(waiting, max(0, 2 * n_workers - len(running))):
                running[pool.submit(work, batch)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def cut_into_batches(weights: Iterable[float], limit: float) -> list[range]:
    """Cut items into runs that weigh at most `limit`, or hold a single heavier item."""
    starts, total, index = [], float("inf"), -1
    for index, weight in enumerate(weights):
        if total + weight > limit:
            starts.append(index)
            total = 0
        total += weight
    return [range(*span) for span in pairwise([*starts, index + 1])]
