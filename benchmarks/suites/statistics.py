"""Statistics, beside loops that only read state and action, and loops that work as RDT does."""

import io
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import robofeed
from benchmarks import floors
from benchmarks.baselines import RDT, rdt_hdf5_statistics, rdt_rlds_statistics
from benchmarks.harness import Bench, Row, in_fresh_process, in_turns, seconds, warm
from benchmarks.workloads import JACO_RECIPE, copied
from robofeed.support.console import log_to_terminal
from robofeed.support.workers import worker_pool

_BRIDGE = Path(__file__).resolve().parents[3] / "shared" / "data" / "bridge_rlds"
_H5PY = "floor: h5py reads two arrays"
_MOST_MB = 500
_UNNOTICED_SECONDS = 0.5


def run(bench: Bench) -> Iterator[Row]:
    rlds, aloha, many = map(bench.workload, ("R", "A", "M"))
    cold = partial(bench.fresh, "cache")
    warm(rlds, aloha, many)

    works = partial(_compute, rlds, recipe=JACO_RECIPE), partial(_walk_rlds, rlds)
    ours, floor = in_turns(*works, before=cold, repeats=15)
    yield Row("R", "s", ours, "floor: walk the protobuf, skip the frames", floor)
    yield Row("R", "s", ours, at_most=_UNNOTICED_SECONDS)
    baseline, _ = in_fresh_process(partial(rdt_rlds_statistics, rlds))
    yield Row("R", "runs/min", 60 / ours, RDT, 60 / baseline, at_least=200)

    ways = (_compute, _read_hdf5, rdt_hdf5_statistics)
    ours, floor, baseline = in_turns(*(partial(w, aloha) for w in ways), before=cold, repeats=40)
    yield Row("A", "s", ours, _H5PY, floor)
    yield Row("A", "s", ours, at_most=_UNNOTICED_SECONDS)
    yield Row("A", "s", ours, RDT, baseline)

    on_two = partial(_compute, n_workers=2)
    with worker_pool(2) as pool:
        turns = (*ways[:2], on_two, partial(_read_hdf5_on_two, pool))
        works_on_many = (partial(work, many) for work in turns)
        one, floor, two, floor_on_two = in_turns(*works_on_many, before=cold, repeats=5)
    yield Row("M, one core", "s", one, _H5PY, floor, at_most=1.5)
    yield Row("M, one core", "s", one, RDT, seconds(partial(rdt_hdf5_statistics, many), repeats=1))
    yield Row("M, two cores", "runs/min", 60 / two, "one core", 60 / one)
    limit = "floor, on two workers that are already up"
    yield Row("M, gain from a second core", "×", one / two, limit, floor / floor_on_two)
    again = seconds(partial(_compute, many))
    yield Row("M, unchanged", "s", again, "the first run", one, at_most=0.1)

    small = _BRIDGE if _BRIDGE.exists() else rlds
    command = [sys.executable, "-m", "robofeed", "stats", str(small)]
    whole = seconds(partial(subprocess.run, command, check=True, capture_output=True), before=cold)
    yield Row(f"robofeed stats {small.name}", "s", whole, at_most=1)

    single = copied([many / "episode_0.hdf5"], bench.fresh("single"))
    (flow, library), _ = in_fresh_process(partial(_flow_and_library, bench, many, single))
    yield Row("M, flow beyond start-up", "s", flow, "the library", library)

    millions = max(5, round(300 * bench.scale))
    with h5py.File(bench.scratch / "million.hdf5", "w") as file:
        file["values"] = np.random.default_rng(0).normal(size=(10**6, 1)).astype("f4")
    column = copied([bench.scratch / "million.hdf5"] * millions, bench.fresh("column"))
    _, peak = in_fresh_process(partial(_compute, column))
    yield Row(f"a column of {millions} million, peak memory", "MB", peak, at_most=_MOST_MB)


def _compute(folder: Path, n_workers: int = 1, recipe: dict[str, str] | None = None) -> None:
    robofeed.compute_stats(robofeed.open_dataset(folder, recipe), n_workers=n_workers)


def _flow_and_library(bench: Bench, many: Path, single: Path) -> tuple[float, float]:
    """Time the flow and the library call, each less its time on a single file."""
    os.environ["PREFECT_HOME"] = str(bench.fresh("prefect"))
    from robofeed.cli.running import prefect_session

    cold = partial(bench.fresh, "cache")
    log_to_terminal()
    with prefect_session(), redirect_stderr(io.StringIO()):
        from robofeed.flows.compute_stats import compute_stats

        def flow(folder: Path) -> None:
            compute_stats(path=str(folder), n_workers=1)

        works = (partial(work, folder) for work in (flow, _compute) for folder in (single, many))
        times = in_turns(*works, before=cold)
    return times[1] - times[0], times[3] - times[2]


def _read_hdf5_on_two(pool: Executor, folder: Path) -> None:
    list(pool.map(partial(_read_hdf5, folder), ("*[02468].hdf5", "*[13579].hdf5")))


def _read_hdf5(folder: Path, pattern: str = "*.hdf5") -> None:
    for path in folder.glob(pattern):
        with h5py.File(path, "r") as file:
            file["observations/qpos"][()], file["action"][()]


def _walk_rlds(folder: Path) -> None:
    columns: dict[str, list[bytes]] = {key: [] for key in JACO_RECIPE.values()}
    for data, lists in floors.rlds_records(folder):
        for key, blocks in columns.items():
            blocks += floors.strings(data, lists[f"steps/{key}"])
    for blocks, width in zip(columns.values(), (8, 3), strict=True):
        values = np.frombuffer(b"".join(blocks), "<f4").reshape(-1, width).astype(np.float64)
        values.mean(0), values.std(0), values.min(0), values.max(0)
