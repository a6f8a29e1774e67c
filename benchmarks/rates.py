"""Time streams of batches, by the CPU time of every process and by the clock."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median

from robofeed.bench.cost import Cost, cost_of

BATCH = 32
CHUNK = 64
"""Actions in a sample."""
SIZE = (224, 224)
_TURNS = 3


Meter = Callable[[float], Cost]
"""Takes batches for about this many seconds, and gives the cost of one sample."""


def meter(batches: Iterator[object]) -> Meter:
    """The first batch, which opens files and starts workers, is taken now and does not count."""
    next(batches)

    def measure(seconds: float) -> Cost:
        samples = 0

        def take() -> None:
            nonlocal samples
            end = time.perf_counter() + seconds
            while not samples or time.perf_counter() < end:
                next(batches)
                samples += BATCH

        cpu, wall = cost_of(take)
        return Cost(cpu / samples, wall / samples)

    return measure


def rates_in_turns(meters: Mapping[str, Meter], seconds: float) -> dict[str, float]:
    """Give each one's median samples a CPU-second. They take turns, so that noise falls on all."""
    turns = [[measure(seconds).cpu for measure in meters.values()] for _ in range(_TURNS)]
    return {name: 1 / median(costs) for name, *costs in zip(meters, *turns, strict=True)}


@contextmanager
def one_core() -> Iterator[None]:
    """Keep the threads and processes that start from now on to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
