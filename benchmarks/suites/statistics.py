"""Statistics, beside the first release's, and their memory on one long episode."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import robofeed
from benchmarks.harness import Bench, Row, in_fresh_process, seconds, warm
from benchmarks.workloads import JACO_RECIPE

_REPOSITORY = Path(__file__).resolve().parents[2]
_RELEASE = "df16158"
_MOST_RATIO = 1.5
_UNNOTICED_SECONDS = 0.5
_MOST_MB = 500

# Runs in either tree. It prints the shortest of some runs, each with an empty cache.
_TIMING = """
import json, os, sys, tempfile, time, robofeed
folder, recipe, repeats, scratch = json.loads(sys.argv[1])
compute, times = robofeed.compute_stats, []
for _ in range(repeats):
    with tempfile.TemporaryDirectory(dir=scratch) as os.environ["XDG_CACHE_HOME"]:
        started = time.perf_counter()
        compute(robofeed.open_dataset(folder, recipe), n_workers=1)
        times.append(time.perf_counter() - started)
print(min(times))
"""


def run(bench: Bench) -> Iterator[Row]:
    release = _unpack_release(bench.fresh("release"))
    for name, recipe, repeats in (("R", JACO_RECIPE, 5), ("A", None, 5), ("M", None, 2)):
        warm(folder := bench.workload(name))
        work = json.dumps([str(folder), recipe, repeats, str(bench.scratch)])
        ours, theirs = _time(_REPOSITORY, work), _time(release, work)
        job, unnoticed = f"{name}, one core", ours < _UNNOTICED_SECONDS
        limit = None if unnoticed else _MOST_RATIO
        yield Row(job, "s", ours, f"the release {_RELEASE}", theirs, at_most=limit)
        if unnoticed:
            yield Row(job, "s", ours, at_most=_UNNOTICED_SECONDS)

    _compute(many := bench.workload("M"))
    yield Row("M, unchanged", "s", seconds(partial(_compute, many)), "the first run", ours)

    chunks = partial(_compute, bench.workload("L") / "long", horizon=64, delta=True)
    bench.fresh("cache")
    took, peak = in_fresh_process(partial(seconds, chunks, repeats=1))
    yield Row("L, --horizon 64 --delta", "s", took)
    yield Row("L, --horizon 64 --delta, peak memory", "MB", peak, at_most=_MOST_MB)


def _compute(folder: Path, *, horizon: int = 1, delta: bool = False) -> None:
    robofeed.compute_stats(robofeed.open_dataset(folder), horizon=horizon, delta=delta)


def _unpack_release(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=_REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"This suite needs the commit {_RELEASE}. Run `git fetch --unshallow`.")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def _time(tree: Path, job: str) -> float:
    command, env = [sys.executable, "-c", _TIMING, job], os.environ | {"PYTHONPATH": str(tree)}
    return float(subprocess.check_output(command, cwd=tree, env=env))
