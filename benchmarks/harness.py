"""How a benchmark measures, and what it reports."""

import math
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks import workloads
from benchmarks.peers import in_lerobot
from robofeed.bench import page_cache
from robofeed.support.workers import worker_pool

Result = TypeVar("Result")

_MOST_LEFT_CACHED = 0.05


@dataclass(frozen=True)
class Bench:
    """What a suite's `run` is given."""

    folder: Path
    scratch: Path
    """Empty at the start of the suite, on the workloads' disk, and removed at its end."""
    scale: float

    def workload(self, name: str, times: float = 1) -> Path:
        """Generate a workload, unless an earlier run did, and give its folder."""
        scale = self.scale * times
        target = self.folder / (name if scale == 1 else f"{name}-x{scale:g}")
        if not target.exists():
            draft = self.scratch / "draft" / target.name
            if codec := workloads.VIDEO_CODECS.get(name):
                episodes = max(1, round(workloads.VIDEO_EPISODES * scale))
                subprocess.run(
                    **in_lerobot(self.folder, "write", draft, codec, episodes), check=True
                )
            else:
                workloads.GENERATORS[name](draft, scale)
            draft.rename(target)
        return target

    def fresh(self, name: str) -> Path:
        """Give a path in the scratch folder at which there is nothing."""
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.scratch / name


@dataclass(frozen=True)
class Row:
    """Our figure beside another from the same run. The target is for ours divided by the other."""

    job: str
    unit: str
    ours: float
    beside: str = ""
    other: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    """Without another figure, a target is for our own."""

    @property
    def value(self) -> float:
        return self.ours / self.other if self.other else self.ours

    @property
    def missed(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or math.inf)

    def cells(self) -> tuple[str, ...]:
        value = self.value
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        met = target and ("NO" if self.missed else "yes")
        other, ratio = (self._figure(self.other), f"{value:.2f}") if self.other else ("", "")
        return self.job, self._figure(self.ours), self.beside, other, ratio, target, met

    def _figure(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"


def seconds(
    work: Callable[[], object], *, before: Callable[[], object] = lambda: None, repeats: int = 3
) -> float:
    """Give the shortest of several runs, which is the one that the machine disturbed least."""
    times = []
    for _ in range(repeats):
        before()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def in_turns(
    *works: Callable[[], object], before: Callable[[], object] = lambda: None, repeats: int = 3
) -> list[float]:
    """Do as `seconds` does for several works, which take turns so that noise falls on all."""
    rounds = [[seconds(work, before=before, repeats=1) for work in works] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def warm(*folders: Path) -> None:
    page_cache.warm(_files(*folders))


def evict(folder: Path) -> None:
    cached = page_cache.evict(_files(folder))
    if cached is None or cached > _MOST_LEFT_CACHED:
        raise SystemExit(f"{folder} stays in the page cache, so it cannot be measured cold.")


def megabytes(folder: Path) -> float:
    return sum(map(os.path.getsize, _files(folder))) / 1e6


def _files(*folders: Path) -> list[str]:
    return [str(path) for top in folders for path in top.rglob("*") if path.is_file()]


def in_fresh_process(work: Callable[[], Result]) -> tuple[Result, float]:
    """Give the result of some work, and the peak MB of its process or of any that it started."""
    with worker_pool(1) as pool:
        return pool.submit(partial(_measured, work)).result()


def _measured(work: Callable[[], Result]) -> tuple[Result, float]:
    result = work()
    # Not ru_maxrss, which for this process starts from its parent's size.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return result, max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e6
