"""Converting, beside `cp`; and the lossless codecs. The `loading` suite reads what is converted."""

import os
import resource
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import imagecodecs

from benchmarks import floors
from benchmarks.harness import Bench, Row, in_fresh_process, in_turns, megabytes, seconds
from robofeed import open_dataset
from robofeed.convert.store import convert_table
from robofeed.images import frames
from robofeed.images.recoding import Frames

_CP = "cp and sync"


def run(bench: Bench) -> Iterator[Row]:
    yield from _jpeg(bench, bench.workload("A"))
    raw = bench.workload("A-raw")
    yield from _raw(bench, raw)
    yield from _codecs(raw)


def _jpeg(bench: Bench, source: Path) -> Iterator[Row]:
    store, size, clear = bench.scratch / "store", megabytes(source), partial(_clear, bench)
    works = (partial(_convert, source, store, n_workers) for n_workers in (1, None))
    floor, *ours = in_turns(partial(floors.copy, source, store), *works, before=clear, repeats=3)
    for label, spent in zip(("one worker", "default workers"), ours, strict=True):
        yield Row(f"A, {label}", "MB/s", size / spent, _CP, size / floor, at_least=0.8)
    yield Row("A, size", "MB", megabytes(store), "the source", size, at_most=1.05)
    yield Row("A, again, nothing new", "s", seconds(partial(_convert, source, store, None)))
    clear()
    cpu, peak = in_fresh_process(partial(_convert, source, store, 1))
    yield Row("A, one worker, processor time", "s", cpu)
    yield Row("A, one worker, peak memory", "MB", peak)
    clear()
    _convert(source, store, 1, Frames("link"))
    yield Row("A, --frames link, size", "MB", megabytes(store))


def _raw(bench: Bench, source: Path) -> Iterator[Row]:
    store, size, clear = bench.scratch / "store", megabytes(source), partial(_clear, bench)
    floor = size / seconds(partial(floors.copy, source, store), before=clear, repeats=2)
    ours = size / seconds(partial(_convert, source, store, None), before=clear, repeats=2)
    yield Row("A-raw, default workers", "MB/s", ours, _CP, floor)
    yield Row("A-raw, times smaller", "×", size / megabytes(store))
    clear()
    _, peak = in_fresh_process(partial(_convert, source, store, 1))
    yield Row("A-raw, one worker, peak memory", "MB", peak)


def _codecs(source: Path) -> Iterator[Row]:
    with h5py.File(source / "episode_0.hdf5") as root:
        pixels = list(root["observations/images/cam_high"][::30])
    camera = frames.Camera("", "", frames.LOSSLESS, *pixels[0].shape[:2])

    def measure(encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> list[float]:
        packed = list(map(encode, pixels))
        return [
            1e3 * seconds(lambda: list(map(encode, pixels))) / len(pixels),
            1e3 * seconds(lambda: list(map(decode, packed))) / len(pixels),
            sum(frame.nbytes for frame in pixels) / sum(map(len, packed)),
        ]

    ours = measure(frames.encode, partial(frames.decode, camera=camera))
    others = {
        "PNG, level 1": measure(partial(imagecodecs.png_encode, level=1), imagecodecs.png_decode),
        "QOI": measure(imagecodecs.qoi_encode, imagecodecs.qoi_decode),
        "JPEG XL, effort 1": measure(
            partial(imagecodecs.jpegxl_encode, lossless=True, effort=1, numthreads=1),
            partial(imagecodecs.jpegxl_decode, numthreads=1),
        ),
    }
    for at, (job, unit) in enumerate((("encode", "ms"), ("decode", "ms"), ("times smaller", "×"))):
        for name, figures in others.items():
            yield Row(f"lossless frame, {job}", unit, ours[at], name, figures[at])


def _convert(
    source: Path, store: Path, n_workers: int | None, settings: Frames | None = None
) -> float:
    """Give the processor time that this process spent."""
    before = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    convert_table(open_dataset(source)._table, store, frames=settings, n_workers=n_workers)
    return float(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - before)


def _clear(bench: Bench) -> None:
    bench.fresh("store")
    os.sync()
