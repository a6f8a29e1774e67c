"""Loading on one core: V beside LeRobot, with the cost of preparing; A from a store; and L."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import simplejpeg

from benchmarks import floors
from benchmarks.harness import Bench, Row, evict, megabytes, warm
from benchmarks.peers import LeRobotLoaders, lerobot_loaders
from benchmarks.rates import BATCH, CHUNK, SIZE, Meter, meter, one_core, rates_in_turns
from benchmarks.workloads import ALOHA_CAMERAS
from robofeed import Loader, convert_dataset, open_dataset
from robofeed.bench.cost import cost_of
from robofeed.data.discovery import find_recordings
from robofeed.data.mixture import Mixture
from robofeed.feed.buffer.refill import Refill
from robofeed.feed.prepared import prepare_feed
from robofeed.profile import load_profile

_RATE = "/CPU-s"
_TURN_SECONDS = 1.0
_COLD_SECONDS = 0.5
_FLOOR_STEPS = 150
"""The floor of preparing is timed on this many steps, before and after each preparation."""
_CHUNK_SIZE = 32
_BUFFER_CHUNKS = 20
_AT_LEAST = {"raw": 50, "jpeg": 15}


class _Preparation(NamedTuple):
    profile: Path
    folder: Path
    cpu_seconds: float
    floor_seconds: float


def run(bench: Bench) -> Iterator[Row | str]:
    videos = {"AV1": bench.workload("V-av1"), "H.264": bench.workload("V-h264")}
    aloha, long = bench.workload("A"), bench.workload("L")
    with one_core():
        with lerobot_loaders(bench.folder) as peer:
            for codec, source in videos.items():
                yield from _video(bench, peer, source, f"V in {codec}")
                bench.fresh("out")
        yield "A from a store, and a long episode"
        yield from _store(bench, aloha)
        yield from _long(bench, long)


def _video(bench: Bench, peer: LeRobotLoaders, source: Path, name: str) -> Iterator[Row | str]:
    warm(source)
    prepared = {frames: _prepare(bench, source, frames) for frames in _AT_LEAST}
    buffered = _through_buffer(bench, source)
    with ExitStack() as stack:
        ours = partial(_meter, stack)
        meters = {
            "floor": peer.meter("floor", source),
            "LeRobot, full": peer.meter("lerobot", source, False),
            "full": ours(_profile(bench, source, "full")),
            "LeRobot": peer.meter("lerobot", source, True),
            "source": ours(_profile(bench, source, "source", size=SIZE)),
            **{frames: ours(each.profile) for frames, each in prepared.items()},
            "drop-in": peer.meter("drop_in", prepared["raw"].profile),
        }
        folders = {"LeRobot": source, "source": source} | {k: p.folder for k, p in prepared.items()}
        warm(*folders.values())  # Minutes after they were written, the system may have let them go.
        rates = rates_in_turns(meters, _TURN_SECONDS)
        with ExitStack() as briefly:  # Its worker would go on loading during the others' turns.
            worker = {"worker": _meter(briefly, prepared["raw"].profile, n_workers=1)}
            rates |= rates_in_turns(worker, _TURN_SECONDS)
        clocked = {way: _warm_and_cold(meters[way], folder) for way, folder in folders.items()}

    lerobot, theirs = f"LeRobot {peer.versions['lerobot']}", rates["LeRobot"]
    floor = f"floor: torchcodec {peer.versions['torchcodec']}"
    yield f"{name}: loading"
    job = "nothing prepared, full size"
    yield Row(job, _RATE, rates["full"], floor, rates["floor"], at_least=0.9)
    yield Row(job, _RATE, rates["full"], lerobot, rates["LeRobot, full"])
    yield Row("nothing prepared", _RATE, rates["source"], lerobot, theirs)
    yield Row("the buffer, with its producer", _RATE, buffered, lerobot, theirs, at_least=2)
    for frames, least in _AT_LEAST.items():
        yield Row(f"prepared {frames}", _RATE, rates[frames], lerobot, theirs, at_least=least)
    yield Row("prepared raw, through a worker", _RATE, rates["worker"], lerobot, theirs)
    yield Row("prepared raw, as LeRobotDataset", _RATE, rates["drop-in"], lerobot, theirs)

    yield f"{name}: the cost of preparing"
    steps, decoding = sum(map(len, open_dataset(source))), "floor: decode in order, and resize"
    for frames, each in prepared.items():
        target, spent = 0.8 if frames == "raw" else None, each.cpu_seconds
        paid_after = spent / (1 / theirs - 1 / rates[frames])
        yield Row(
            f"{frames}, steps", _RATE, steps / spent, decoding, 1 / each.floor_seconds, target
        )
        yield Row(f"{frames}, time", "CPU-s", spent)
        yield Row(f"{frames}, disk", "MB", megabytes(each.folder), "the videos", megabytes(source))
        yield Row(f"{frames}, has paid after", "samples", paid_after, "one epoch", steps)

    yield f"{name}: warm and cold caches, by the clock"
    jobs = {"source": "nothing prepared"} | {frames: f"prepared {frames}" for frames in prepared}
    for way, job in jobs.items():
        for at, cache in enumerate(("warm", "cold")):
            other = f"{lerobot}, {cache}", clocked["LeRobot"][at]
            yield Row(f"{job}, {cache}", "/s", clocked[way][at], *other)


def _prepare(bench: Bench, source: Path, frames: str) -> _Preparation:
    file = _profile(bench, source, frames, SIZE, feed="prepared", prepared={"frames": frames})
    profile, floor = load_profile(file), partial(floors.decode_and_resize, source, _FLOOR_STEPS)
    before = cost_of(floor).cpu
    spent = cost_of(partial(prepare_feed, Mixture(profile), n_workers=1)).cpu
    a_step = (before + cost_of(floor).cpu) / (2 * _FLOOR_STEPS)
    return _Preparation(file, profile.prepared_folder, spent, a_step)


def _through_buffer(bench: Bench, source: Path) -> float:
    """Give samples a CPU-second, for drawing half of a full buffer and filling it again."""
    buffer = {"num_chunks": _BUFFER_CHUNKS, "chunk_size": _CHUNK_SIZE, "min_fill": 0}
    buffer["steps_per_episode"] = 300  # All, as in a buffer of the default size.
    profile = load_profile(_profile(bench, source, "buffer", SIZE, feed="buffer", buffer=buffer))
    with Refill(profile, n_workers=1) as refill:
        refill.add(find_recordings(profile)[0])
        refill.open()
        refill.round(one_pass=True)
        batches, produced = profile.buffer.slots // BATCH // 2, []
        with Loader(profile, BATCH, n_workers=0) as loader:
            drawing = cost_of(lambda: sum(1 for _ in islice(loader, batches))).cpu
        filling = cost_of(lambda: produced.append(refill.round(one_pass=True).produced)).cpu
    return 1 / (drawing / (batches * BATCH) + filling / produced[0])


def _warm_and_cold(measure: Meter, folder: Path) -> tuple[float, float]:
    """Give samples a second. When cold, each batch starts with none of the files in memory."""
    warm(folder)
    cached, cold = measure(_COLD_SECONDS).wall, list[float]()
    while len(cold) < 2 or sum(cold) * BATCH < _COLD_SECONDS / 2:
        evict(folder)
        cold.append(measure(0).wall)
    return 1 / cached, len(cold) / sum(cold)


def _store(bench: Bench, source: Path) -> Iterator[Row]:
    profile = _profile(bench, source, "store", feed="store")
    convert_dataset(source, store := load_profile(profile).store_folder(source.name), n_workers=1)
    warm(source, store)
    with h5py.File(source / "episode_0.hdf5") as root:
        cameras = [root[f"observations/images/{name}"][::10] for name in ALOHA_CAMERAS]
    jpegs = cycle([row.tobytes().rstrip(b"\0") for rows in cameras for row in rows])

    def decode() -> Iterator[object]:
        while True:
            for jpeg in islice(jpegs, BATCH * len(cameras)):
                simplejpeg.decode_jpeg(jpeg)
            yield None

    with ExitStack() as stack:
        meters = {"floor": meter(decode()), "store": _meter(stack, profile)}
        meters["files"] = _meter(stack, _profile(bench, source, "files"))
        rates = rates_in_turns(meters, _TURN_SECONDS)
    floor = "floor: three JPEG decodes", rates["floor"]
    yield Row("A from a store, full size", _RATE, rates["store"], *floor, at_least=0.85)
    yield Row("A from its HDF5 files, full size", _RATE, rates["files"], *floor)


def _long(bench: Bench, source: Path) -> Iterator[Row]:
    profiles = {n: _profile(bench, source / n, n) for n in ("long", "short")}
    with ExitStack() as stack:
        rates = rates_in_turns(
            {n: _meter(stack, p) for n, p in profiles.items()}, _TURN_SECONDS / 2
        )
    long, short = (1e6 / rates[name] for name in profiles)
    yield Row("a sample of L", "CPU-µs", long, "one of a 300-step episode", short, at_most=1.5)


def _profile(
    bench: Bench, source: Path, name: str, size: tuple[int, int] | None = None, **keys: Any
) -> Path:
    """Write a profile whose sample is a frame of each camera, a state and a chunk of actions."""
    sample = {"image_history": 1, "state_history": 1, "action_chunk": CHUNK, "image_size": size}
    file = bench.scratch / f"{source.name}-{name}.yaml"
    file.write_text(
        json.dumps({"root": str(source), "output": f"out/{name}", "sample": sample, **keys})
    )
    return file


def _meter(stack: ExitStack, profile: Path, n_workers: int = 0) -> Meter:
    return meter(iter(stack.enter_context(Loader(profile, BATCH, n_workers))))
