"""Filling the buffer and drawing from it, beside loops that only copy, checksum and rename."""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import h5py
import psutil
import xxhash

from benchmarks import floors
from benchmarks.baselines import RDT, rdt_fill
from benchmarks.harness import Bench, Row, in_fresh_process
from benchmarks.workloads import ALOHA_CAMERAS, JACO_RECIPE
from robofeed.data.discovery import find_recordings
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.buffer.consumer import Consumer
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.refill import Refill
from robofeed.profile import Profile, load_profile

_CHUNK_SIZE = 480
_RDT_LAYOUT_A_BYTES = 3 * 2 * 480 * 640 * 3 + 2 * 64 * 128 * 4
_REPEATS = 4
_IDLE_SECONDS = 10

Pieces = Iterator[list[bytes]]


def run(bench: Bench) -> Iterator[Row]:
    yield from _workload(bench, "R", partial(_rlds_samples, bench.workload("R")), JACO_RECIPE)
    yield from _workload(bench, "A", partial(_aloha_samples, bench.workload("A")), None)
    yield from _scaling(bench)


def _workload(
    bench: Bench, name: str, samples: Callable[[], Pieces], recipe: dict[str, str] | None
) -> Iterator[Row]:
    """Ours is timed from the start of a round, with the worker running; the survey is left out."""
    chunks = max(1, int(8 * bench.scale))
    profile = _profile(bench, name, chunks, _CHUNK_SIZE, recipe=recipe)
    count = profile.buffer.slots
    fills, floor_fills, draws, floor_draws, cpu = [], [], [], [], []
    with _refill(profile) as refill:
        refill.round(one_pass=True)
        for _ in range(_REPEATS):
            refill.open(reset=True)
            before = _cpu_seconds()
            fills.append(_timed(partial(refill.round, one_pass=True)))
            cpu.append(_cpu_seconds() - before)
            size = sum(f.stat().st_size for f in profile.buffer_folder.glob("chunk_*/*")) / count
            draws.append(_timed(partial(_draw, profile, count // 2)))
            refill.open(reset=True)
            plain = bench.fresh("floor")
            floor_fills.append(_timed(partial(floors.fill, samples(), plain, count)))
            floor_draws.append(_timed(partial(_plain_draw, plain, count)))
            bench.fresh("floor")
        peak = max(map(_peak_mb, psutil.Process().children()))
    floor = "floor: copy, checksum, rename"
    yield Row(f"fill, {name}", "/s", count / min(fills), floor, count / min(floor_fills), 0.7)
    if name == "R":
        baseline = partial(rdt_fill, bench.workload("R"), bench.fresh("rdt"), count // 2)
        (spent, written), memory = in_fresh_process(baseline)
        bench.fresh("rdt")
        yield Row("fill, R, a core", "/CPU-s", count / min(cpu), RDT, 1 / spent, at_least=15)
        yield Row("a sample, R", "kB", size / 1e3, RDT, written / 1e3)
        yield Row("a worker's peak memory, R", "MB", peak, RDT, memory)
    else:
        layout = _RDT_LAYOUT_A_BYTES / 1e3
        yield Row("a sample, A", "kB", size / 1e3, "RDT's layout", layout, at_most=0.1)
    yield Row(f"a worker's peak memory, {name}", "MB", peak, at_most=300)
    ours, plain_rate = count // 2 / min(draws), count // 2 / min(floor_draws)
    yield Row(f"draw, {name}", "/s", ours, "floor: read, checksum, rename", plain_rate, 0.7)


def _scaling(bench: Bench) -> Iterator[Row]:
    """Samples of 4 kB. A round of draws dirties the share of slots that producers let gather."""
    costs, sizes = [], (8, max(8, round(512 * bench.scale)))
    for chunks in sizes:
        sample = {"state_history": 1, "action_chunk": 56}
        profile = _profile(bench, "M", chunks, 512, times=0.02, sample=sample)
        buffer, share = profile.buffer_folder, profile.buffer.slots // 32
        with _refill(profile) as refill, Activity(buffer, "producer") as own:
            refill.round(one_pass=True)
            layout, drawing, finding = Manifest.read(buffer).open(buffer), 0.0, 0.0
            rounds = max(2, 8192 // share)
            with _samples(profile) as samples:
                next(samples)  # A job's first draw counts the buffer, for all its workers.
                refill.round(one_pass=True)
                for _ in range(rounds):
                    started = time.process_time()
                    assert sum(1 for _ in islice(samples, share)) == share
                    drawn = time.process_time()
                    found = sum(len(layout.vacancies(c, own, eager=True)) for c in layout.chunks)
                    finding += time.process_time() - drawn
                    drawing += drawn - started
                    assert found == share
                    refill.round(one_pass=True)
            costs.append((1e6 * drawing / rounds / share, 1e6 * finding / rounds / share))
            idle = _idle_percent(refill) if chunks == sizes[1] else 0
    slots, beside = f"{sizes[1] * 512:,} slots", "at 4,096 slots"
    for job, small, large in zip(("a draw", "finding a dirty slot"), *costs, strict=True):
        yield Row(f"{job}, {slots}", "CPU-µs", large, beside, small, at_most=1.5)
    yield Row(f"an idle refill with its worker, {slots}", "% of a core", idle, at_most=2)


def _profile(
    bench: Bench, workload: str, chunks: int, size: int, times: float = 1, **settings: Any
) -> Profile:
    bench.fresh("buffer")
    buffer = {"num_chunks": chunks, "chunk_size": size, "path": "buffer", "min_fill": 0.25}
    content = {"root": str(bench.workload(workload, times)), "buffer": buffer, **settings}
    (bench.scratch / "profile.yaml").write_text(json.dumps(content))
    return load_profile(bench.scratch / "profile.yaml")


@contextmanager
def _refill(profile: Profile) -> Iterator[Refill]:
    with Refill(profile, n_workers=1) as refill:
        refill.add(find_recordings(profile)[0])
        refill.open()
        yield refill


@contextmanager
def _samples(profile: Profile) -> Iterator[Iterator[object]]:
    buffer = profile.buffer_folder
    with Activity(buffer, "consumer") as activity:
        yield iter(Consumer(Manifest.read(buffer).open(buffer), profile.buffer, activity))


def _draw(profile: Profile, count: int) -> None:
    with _samples(profile) as samples:
        for _ in range(count):
            next(samples)


def _idle_percent(refill: Refill) -> float:
    """Measure after the first passes, which list every chunk."""
    started, marks = time.monotonic(), list[tuple[float, float]]()

    def should_stop() -> bool:
        now = time.monotonic()
        if len(marks) < 2 and now - started >= _IDLE_SECONDS * (len(marks) + 1):
            marks.append((_cpu_seconds(), now))
        return len(marks) == 2

    refill.round(one_pass=False, should_stop=should_stop)
    return 100 * (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(c.cpu_times()[:2]) for c in psutil.Process().children())


def _peak_mb(process: psutil.Process) -> float:
    peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
    return int(peak[0]) * 1024 / 1e6 if peak else 0


def _windows(cameras: list[list[bytes]], vector_bytes: int) -> Pieces:
    for step in range(len(cameras[0])):
        frames = (camera[t] for camera in cameras for t in (max(step - 1, 0), step))
        yield [bytes(vector_bytes), *frames]


def _rlds_samples(source: Path) -> Pieces:
    while True:
        for data, lists in floors.rlds_records(source):
            keys = ("steps/observation/image", "steps/observation/image_wrist")
            yield from _windows([floors.strings(data, lists[key]) for key in keys], 64 * 11 * 4)


def _aloha_samples(source: Path) -> Pieces:
    for file in cycle(sorted(source.glob("*.hdf5"))):
        with h5py.File(file) as root:
            stored = [root[f"observations/images/{camera}"][()] for camera in ALOHA_CAMERAS]
        cameras = [[row.tobytes().rstrip(b"\0") for row in rows] for rows in stored]
        yield from _windows(cameras, 64 * 28 * 4)


def _plain_draw(folder: Path, count: int) -> None:
    for number in random.Random(0).sample(range(count), count // 2):
        with open(f"{folder}/{number}.clean", "rb", buffering=0) as file:
            content = file.read()
        assert xxhash.xxh3_64_digest(memoryview(content)[8:]) == content[:8]
        os.rename(file.name, f"{folder}/{number}.dirty")
