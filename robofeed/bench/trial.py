"""The subprocess that times one reader on one format, possibly in another environment.

It reads an `TrialSpec` as JSON from stdin, and writes one JSON event per line.
"""

import ctypes
import gc
import json
import os
import random
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from robofeed.bench import page_cache
from robofeed.bench.readers import READERS, Layout, Loaded, Reader

_PLENTY_OF_TRAJECTORIES = 32
_PLENTY_OF_WINDOWS = 200


class TrialSpec(NamedTuple):
    """A trial's parameters. All formats of a dataset get the same workload."""

    reader: str
    layout: Layout
    files: Sequence[str]
    episodes: Sequence[int]
    """Episode indices in this format, in the order that all formats share."""
    windows: Sequence[tuple[int, int]]
    seed: int
    batches: int
    batch_size: int
    batch_seconds: float | None
    seconds: float
    least_seconds: float
    log_every: int | None


class Batch(NamedTuple):
    seconds: float
    trajectories: int
    steps: int


class Trial(NamedTuple):
    """The measurements of one trial."""

    version: str
    batches: Sequence[Batch]
    cold: Batch
    left_in_cache: float | None
    windows_per_second: float
    peak_bytes: int
    waiting: float
    """Fraction of the warm runs' wall time that the reader spent off the CPU."""


def draws(episodes: Sequence[int], seed: int) -> Iterator[int]:
    """Yield the episodes endlessly, reshuffled each epoch."""
    chance = random.Random(seed)
    while True:
        yield from chance.sample(episodes, len(episodes))


def run(order: TrialSpec, tell: Callable[..., None]) -> Trial:
    package, make = READERS[order.reader]
    # Warm up imports and first calls untimed, then start again with no file open.
    count_steps(make(order.layout).window(*order.windows[0]), order.layout)
    gc.collect()
    reader = make(order.layout)
    left = page_cache.evict(order.files)
    once_each = min(order.batch_size, len(order.episodes))
    cold = _batch(reader, order, draws(order.episodes, order.seed), once_each, order.seconds)
    if page_cache.fits_in_memory(sum(map(os.path.getsize, order.files))):
        page_cache.warm(order.files)
    start, worked = time.perf_counter(), time.process_time()
    batches, windows = list(_batches(reader, order, tell)), _windows(reader, order)
    waiting = max(0.0, 1 - (time.process_time() - worked) / (time.perf_counter() - start))
    return Trial(_version(package), batches, cold, left, windows, _peak_bytes(), waiting)


def _batches(reader: Reader, order: TrialSpec, tell: Callable[..., None]) -> Iterator[Batch]:
    drawn, total = draws(order.episodes, order.seed), 0.0
    for done in range(1, order.batches + 1):
        # Only the first may be cut short, so that a slow format still gives a figure in time.
        limit = order.batch_seconds if done == 1 else None
        batch = _batch(reader, order, drawn, order.batch_size, limit)
        yield batch
        total += batch.seconds
        if order.log_every and done % order.log_every == 0:
            tell(progress=(done, total))
        plenty = done * order.batch_size >= _PLENTY_OF_TRAJECTORIES
        if order.batch_seconds and total >= (
            order.least_seconds if plenty else order.batch_seconds
        ):
            return


def _batch(
    reader: Reader, order: TrialSpec, drawn: Iterator[int], size: int, limit: float | None
) -> Batch:
    seconds, trajectories, steps = 0.0, 0, 0
    for episode in islice(drawn, size):
        start = time.perf_counter()
        loaded = reader.trajectory(episode)
        seconds += time.perf_counter() - start
        trajectories, steps = trajectories + 1, steps + count_steps(loaded, order.layout)
        del loaded  # One trajectory is in memory at a time.
        if limit and seconds >= limit:
            break
    return Batch(seconds, trajectories, steps)


def _windows(reader: Reader, order: TrialSpec) -> float:
    windows, count, start = cycle(order.windows), 0, time.perf_counter()
    while True:
        reader.window(*next(windows))
        count += 1
        limit = order.least_seconds if count >= _PLENTY_OF_WINDOWS else order.seconds
        if (seconds := time.perf_counter() - start) >= limit:
            return count / seconds


def count_steps(loaded: Loaded, layout: Layout) -> int:
    """Count the loaded steps. Raise if the reader skipped a key or did not decode."""
    keys = [*layout.arrays, *layout.cameras]
    for key in keys:
        if key not in loaded or not len(loaded[key]):
            raise ValueError(f"it did not load '{key}'")
    for key, (height, width) in layout.cameras.items():
        shape = tuple(np.shape(loaded[key][0]))
        if (height, width) not in (shape[:2], shape[1:]):
            raise ValueError(f"it did not decode '{key}' to {height}x{width} pixels")
    return min(len(loaded[key]) for key in keys)


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:  # Linux's ru_maxrss starts at the parent's peak.
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # A clone on the path.
        return str(getattr(sys.modules[package], "__version__", ""))


def main() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Keep libraries' prints out of the event stream.

    def tell(**event: Any) -> None:
        print(json.dumps(event), file=events, flush=True)

    order = TrialSpec(*json.load(sys.stdin))
    order = order._replace(layout=Layout(*order.layout))
    if find_spec(READERS[order.reader][0]) is None:
        return tell(absent=True)
    if hasattr(os, "sched_setaffinity"):  # Pin to one core, so that threads give no advantage.
        os.sched_setaffinity(0, {ctypes.CDLL(None).sched_getcpu()})
    try:
        tell(trial=run(order, tell))
    except Exception as error:  # noqa: BLE001 - Whatever a library raises is its row's reason.
        tell(fault=getattr(error, "message", "") or f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
