"""What some work costs, by the clock and in the CPU time of every process."""

import time
from collections.abc import Callable
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    """In seconds."""

    cpu: float = 0
    wall: float = 0

    def times(self, factor: float) -> "Cost":
        return Cost(self.cpu * factor, self.wall * factor)

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.cpu + other.cpu, self.wall + other.wall)


def cpu_seconds() -> float:
    """Count this process and its descendants, living or ended."""
    own = psutil.Process()
    living = sum(sum(child.cpu_times()[:4]) for child in own.children(recursive=True))
    return float(time.process_time() + sum(own.cpu_times()[2:4]) + living)


def cost_of(work: Callable[[], object]) -> Cost:
    cpu, started = cpu_seconds(), time.perf_counter()
    work()
    wall = time.perf_counter() - started
    return Cost(cpu_seconds() - cpu, wall)
