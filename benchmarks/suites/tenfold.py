"""Every job on ten times its workload, beside the same job on the workload itself.

Each run has a new process and one worker. The larger sources are hard links, so that both sizes
are read from the page cache; what is written is written in full. A job that writes has a floor
beside it, which shows how the machine itself takes ten times the bytes.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

import robofeed
from benchmarks import floors
from benchmarks.harness import Bench, Row, in_fresh_process, seconds, warm
from benchmarks.workloads import JACO_RECIPE, repeated
from robofeed.convert import convert
from robofeed.data.mixture import find_mixture
from robofeed.feed.buffer.refill import Refill
from robofeed.images import frames
from robofeed.profile import Profile, load_profile


class Spent(NamedTuple):
    """Seconds by the clock, and of those the processor's outside the kernel, workers included."""

    clock: float
    user: float


Job = Callable[[Bench, Path, int], Spent]
"""Takes a dataset, and how many times the usual size it is."""

_NOISE = 1.05
_COUNTABLE_SECONDS = 0.1
_SLOTS = 960
_SAMPLES = 300
_SAMPLE_BYTES = 430_000
_ON_TWO = "statistics on two cores"


def run(bench: Bench) -> Iterator[Row]:
    jobs: dict[str, dict[str, Job]] = {
        "R": {"statistics": _statistics, "fill": _fill},
        "A": {"statistics": _statistics, "fill": _fill, "convert": _convert, "load": _load},
        "A-raw": {"convert": _convert, "load": _load},
        "M": {"statistics": _statistics, _ON_TWO: _statistics_on_two, "convert": _convert},
    }
    for name, chosen in jobs.items():
        figures, plain = {}, {}
        for times in (1, 10):
            source = repeated(bench.workload(name), bench.fresh("data") / name, times)
            for job, work in chosen.items():
                warm(bench.workload(name))
                if name != "M" and job in _FLOORS:
                    plain[job, times] = _FLOORS[job](bench, source, times).clock
                figures[job, times] = in_fresh_process(partial(work, bench, source, times))
        for job in chosen:
            (once, low), (tenfold, high) = figures[job, 1], figures[job, 10]
            label, beside = f"{job}, {name} × 10", "at its usual size"
            unit = "decodings" if job == "load" else "s"
            yield Row(
                f"{label}, time", unit, tenfold.clock, beside, once.clock, at_most=10 * _NOISE
            )
            if once.user > _COUNTABLE_SECONDS:
                yield Row(f"{label}, user time", unit, tenfold.user, beside, once.user)
            if (job, 1) in plain:
                yield Row(f"{label}, its floor's time", "s", plain[job, 10], beside, plain[job, 1])
            yield Row(f"{label}, peak memory", "MB", high, beside, low, at_most=_NOISE)
        if _ON_TWO in chosen:
            one, two = (figures[job, 10][0].clock for job in ("statistics", _ON_TWO))
            yield Row(f"{_ON_TWO}, {name} × 10", "runs/h", 3600 / two, "one core", 3600 / one)


def _statistics(bench: Bench, source: Path, times: int, n_workers: int = 1) -> Spent:
    def work() -> None:
        robofeed.compute_stats(robofeed.open_dataset(source, _recipe(source)), n_workers=n_workers)

    runs: list[Spent] = []
    while sum(spent.clock for spent in runs) < 3:
        bench.fresh("cache")
        runs.append(_timed(work))
    return min(runs)


_statistics_on_two = partial(_statistics, n_workers=2)


def _fill(bench: Bench, source: Path, times: int) -> Spent:
    bench.fresh("out")
    profile = _profile(bench, source, buffer={"num_chunks": 2 * times, "chunk_size": _SLOTS // 2})
    with Refill(profile, n_workers=1) as refill:
        refill.add(find_mixture(profile)[0])
        refill.open()
        refill.round(one_pass=True)
        refill.open(reset=True)
        os.sync()
        return _timed(partial(refill.round, one_pass=True))


def _convert(bench: Bench, source: Path, times: int) -> Spent:
    """Leave the store for `_load`."""
    bench.fresh("out")
    os.sync()
    profile = _profile(bench, source)
    listing = find_mixture(profile)[0].everything()
    return _timed(partial(convert, listing, profile.store_folder(listing.name), n_workers=1))


def _load(bench: Bench, source: Path, times: int) -> Spent:
    """Give the time in decodings of a frame, one of which is timed after each draw.

    A shared core's speed changes from one second to the next, by more than is to be measured here.
    """
    from robofeed.torch import MixtureDataset

    episode = robofeed.open_dataset(bench.workload(source.name))[0]
    camera = episode._camera(episode.cameras[0])
    decode = partial(frames.decode, frames.encode(episode._encoded(camera, 0)), camera)
    ticks: list[float] = []

    def work() -> None:
        dataset = MixtureDataset(_profile(bench, source, feed="store"))
        for index in range(_SAMPLES * times):
            dataset[index]
            ticks.append(seconds(decode, repeats=1))

    warm(bench.scratch / "out")
    return Spent(*((figure - sum(ticks)) / fmean(ticks) for figure in _timed(work)))


def _plain_fill(bench: Bench, source: Path, times: int) -> Spent:
    fill = partial(floors.fill, repeat([os.urandom(_SAMPLE_BYTES)]), count=_SLOTS * times)
    fill(bench.fresh("out"))  # As `_fill` does, so that both write into memory that was just freed.
    target = bench.fresh("out")
    os.sync()
    return _timed(partial(fill, target))


def _plain_copy(bench: Bench, source: Path, times: int) -> Spent:
    target = bench.fresh("out")
    os.sync()
    return _timed(partial(floors.copy, source, target))


_FLOORS: dict[str, Job] = {"fill": _plain_fill, "convert": _plain_copy}


def _timed(work: Callable[[], object]) -> Spent:
    def user() -> float:
        this = psutil.Process()
        return sum(process.cpu_times().user for process in (this, *this.children()))

    before, started = user(), time.perf_counter()
    work()
    return Spent(time.perf_counter() - started, user() - before)


def _recipe(source: Path) -> dict[str, str] | None:
    return JACO_RECIPE if source.name == "R" else None


def _profile(bench: Bench, source: Path, **settings: object) -> Profile:
    content = {"root": str(source), "recipe": _recipe(source), "output": "out", **settings}
    (bench.scratch / "profile.yaml").write_text(json.dumps(content))
    return load_profile(bench.scratch / "profile.yaml")
