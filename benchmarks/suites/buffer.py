"""Filling the buffer from R, beside a producer that works as RDT's does."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.baselines import RDT, rdt_fill
from benchmarks.harness import Bench, Row, in_fresh_process, megabytes, warm
from benchmarks.workloads import JACO_RECIPE
from robofeed.bench.cost import cost_of
from robofeed.data.discovery import find_recordings
from robofeed.feed.buffer.refill import Refill
from robofeed.profile import load_profile

_CHUNK_SIZE = 480
_REPEATS = 3


def run(bench: Bench) -> Iterator[Row]:
    """Ours is timed with its worker running, and RDT's way once TensorFlow is imported."""
    warm(source := bench.workload("R"))
    buffer = {"num_chunks": max(1, int(8 * bench.scale)), "chunk_size": _CHUNK_SIZE}
    content = {"root": str(source), "recipe": JACO_RECIPE, "buffer": buffer}
    (bench.scratch / "profile.yaml").write_text(json.dumps(content))
    profile, costs = load_profile(bench.scratch / "profile.yaml"), []
    with Refill(profile, n_workers=1) as refill:
        refill.add(find_recordings(profile)[0])
        for _ in range(1 + _REPEATS):
            refill.open(reset=True)
            costs.append(cost_of(partial(refill.round, one_pass=True)).cpu)
        peak = max(map(_peak_mb, psutil.Process().children()))
    count, size = profile.buffer.slots, megabytes(profile.buffer_folder)
    baseline = partial(rdt_fill, source, bench.fresh("rdt"), count // 4)
    (spent, written), memory = in_fresh_process(baseline)
    yield Row("fill, R", "/CPU-s", count / min(costs[1:]), RDT, 1 / spent, at_least=15)
    yield Row("the size of a sample", "kB", 1e3 * size / count, RDT, written / 1e3)
    yield Row("a worker's peak memory", "MB", peak, RDT, memory)


def _peak_mb(process: psutil.Process) -> float:
    peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(peak[0]) * 1024 / 1e6 if peak else 0
