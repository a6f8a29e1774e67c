"""Loading on one core, beside loops that only decode, and loops that read as ACT and RDT do."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import cv2
import h5py
import simplejpeg
import torch
from torch.utils.data import DataLoader

from benchmarks.baselines import ACT, RDT, Draw, act_draw, rdt_hdf5_draw
from benchmarks.harness import Bench, Row, seconds, warm
from benchmarks.workloads import ALOHA_CAMERAS
from robofeed.compat.act import EpisodicDataset, get_norm_stats
from robofeed.convert.store import convert_table
from robofeed.data.discovery import find_recordings
from robofeed.demo.episodes import ensure_episodes
from robofeed.images import frames
from robofeed.profile import Profile, load_profile
from robofeed.torch import MixtureDataset, collate

_ROUNDS = 5
_DRAWS = 40
_BATCH = 32
_FLOOR = "floor: decode only"


def run(bench: Bench) -> Iterator[Row]:
    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        yield from _jpeg(bench, bench.workload("A"))
        yield from _raw(bench, bench.workload("A-raw"))
        yield from _small(bench)
    finally:
        torch.set_num_threads(threads[0])
        cv2.setNumThreads(threads[1])


def _jpeg(bench: Bench, source: Path) -> Iterator[Row]:
    stored = _profile(bench, source, "store")
    _convert(stored)
    warm(source, Path(stored.output))
    jpegs = cycle([row.tobytes().rstrip(b"\0") for row in _some_frames(source)])

    def floor(frame_count: int) -> object:
        return [simplejpeg.decode_jpeg(next(jpegs)) for _ in range(frame_count)]

    def mixture(feed: str, **sample: Any) -> Draw:
        return _draws(MixtureDataset(_profile(bench, source, feed, **sample)))

    rates = _rates(
        {
            "floor 3": partial(floor, 3),
            "floor 6": partial(floor, 6),
            "act": act_draw(source),
            "rdt": rdt_hdf5_draw(source),
            "episodic": _episodic(source),
            "small": mixture("store", image_size=(224, 224)),
            **{
                f"{feed} {3 * history}": mixture(feed, image_history=history)
                for feed in ("source", "store")
                for history in (1, 2)
            },
        }
    )
    for feed in ("source", "store"):
        job, ours = f"A, 3 frames, {feed}", rates[f"{feed} 3"]
        yield Row(job, "/s", ours, _FLOOR, rates["floor 3"], at_least=0.85)
        yield Row(job, "/s", ours, ACT, rates["act"], at_least=2)
        job, ours = f"A, 6 frames, {feed}", rates[f"{feed} 6"]
        yield Row(job, "/s", ours, _FLOOR, rates["floor 6"], at_least=0.9)
        yield Row(job, "/s", ours, RDT, rates["rdt"])
    yield Row("A, 3 frames at 224×224, store", "/s", rates["small"], _FLOOR, rates["floor 3"])
    yield Row("A, EpisodicDataset", "/s", rates["episodic"], ACT, rates["act"], at_least=1)


def _raw(bench: Bench, source: Path) -> Iterator[Row]:
    stored = _profile(bench, source, "store")
    _convert(stored)
    warm(source, Path(stored.output))
    # The floor is that of whichever codec the store uses, and so must call it.
    packed = cycle([frames.encode(frame) for frame in _some_frames(source)])
    camera = frames.Camera("", "", frames.LOSSLESS, 480, 640)
    ours, act = _draws(MixtureDataset(stored)), act_draw(source)
    rates = _rates(
        {
            "floor": lambda: [frames.decode(next(packed), camera) for _ in ALOHA_CAMERAS],
            "store": ours,
            "source": _draws(MixtureDataset(_profile(bench, source, "source"))),
            "act": act,
            "episodic": _episodic(source),
        }
    )
    job = "A-raw, 3 frames, store"
    yield Row(job, "/s", rates["store"], _FLOOR, rates["floor"], at_least=0.85)
    yield Row(job, "/s", rates["store"], ACT, rates["act"])
    yield Row("A-raw, 3 frames, source", "/s", rates["source"], ACT, rates["act"])
    yield Row("A-raw, EpisodicDataset", "/s", rates["episodic"], ACT, rates["act"], at_least=1)

    cold = _cold_rate(ours, Path(stored.output)), _cold_rate(act, source)
    yield Row(f"{job}, cold", "/s", cold[0], f"{ACT}, cold", cold[1])


def _small(bench: Bench) -> Iterator[Row]:
    """The demo's samples, where handing a batch over costs as much as making it."""
    ensure_episodes(bench.scratch / "demo")
    profile = _profile(bench, bench.scratch / "demo", "store", action_chunk=8, state_history=1)
    _convert(profile)
    dataset, rates = MixtureDataset(profile), []
    for joiner in (collate, None):
        sampler = dataset.sampler()
        stream = iter(
            DataLoader(dataset, _BATCH, sampler=sampler, num_workers=2, collate_fn=joiner)
        )
        _take(stream, 50)
        rates.append(50 * _BATCH / seconds(partial(_take, stream, 50)))
    yield Row("48×48, two workers, our collate", "/s", rates[0], "torch's collate", rates[1])


def _take(stream: Iterator[object], batches: int) -> None:
    for _ in islice(stream, batches):
        pass


def _rates(draws: Mapping[str, Draw]) -> dict[str, float]:
    """Give draws a second of CPU time. All take turns, so that a busy spell falls on each alike."""
    best = dict.fromkeys(draws, 0.0)
    for _ in range(_ROUNDS):
        for name, draw in draws.items():
            started = time.process_time()
            for _ in range(_DRAWS):
                draw()
            best[name] = max(best[name], _DRAWS / (time.process_time() - started))
    return best


def _cold_rate(draw: Draw, folder: Path) -> float:
    """Give draws a second by the clock, once the folder's files have left the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return _DRAWS / seconds(partial(_take, iter(draw, None), _DRAWS), repeats=1)


def _profile(bench: Bench, source: Path, feed: str, **sample: Any) -> Profile:
    settings = {"output": f"out/{source.name}", "sample": {"image_history": 1, **sample}}
    file = bench.scratch / "profile.yaml"
    file.write_text(json.dumps({"root": str(source), "feed": feed, **settings}))
    return load_profile(file)


def _convert(profile: Profile) -> None:
    for spec in find_recordings(profile):
        convert_table(spec.everything(), profile.store_folder(spec.name))


def _draws(dataset: MixtureDataset) -> Draw:
    indices = count()
    return lambda: dataset[next(indices)]


def _episodic(source: Path) -> Draw:
    numbers = range(len(list(source.glob("*.hdf5"))))
    dataset = EpisodicDataset(numbers, source, ALOHA_CAMERAS, get_norm_stats(source, numbers))
    indices = cycle(numbers)
    return lambda: dataset[next(indices)]


def _some_frames(source: Path) -> list[Any]:
    with h5py.File(source / "episode_0.hdf5") as root:
        cameras = [root[f"observations/images/{name}"] for name in ALOHA_CAMERAS]
        return [camera[step] for step in range(0, len(cameras[0]), 10) for camera in cameras]
