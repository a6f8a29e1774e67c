"""Statistics and conversion with a bucket, beside the same work on the disk.

It needs a prefix that it may fill: set ROBOFEED_BENCH_BUCKET to one such as s3://lab/bench.
"""

import os
import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import robofeed
from benchmarks.harness import Bench, Row, seconds
from robofeed.convert.store import convert_table
from robofeed.support.remote.paths import Url, as_path


def run(bench: Bench) -> Iterator[Row]:
    if not (given := os.environ.get("ROBOFEED_BENCH_BUCKET")):
        return
    folder, place = bench.workload("A"), Url.parse(given) / secrets.token_hex(4)
    source, files = place / "A", [file for file in folder.iterdir() if file.is_file()]
    os.environ["XDG_CACHE_HOME"] = str(bench.scratch / "cache")
    cold = partial(bench.fresh, "cache")
    try:
        for file in files:
            (source / file.name).upload(file)
        disk = seconds(partial(_statistics, str(folder)), before=cold)
        ours = seconds(partial(_statistics, str(source)), before=cold)
        yield Row("statistics of A", "s", ours, "on the disk", disk)

        cold()
        before = _received()
        _statistics(str(source))
        moved, size = _received() - before, _size(files)
        yield Row("received for them", "MB", moved / 1e6, "the dataset", size / 1e6)

        disk = seconds(partial(_convert, folder, bench.fresh("store")), repeats=1)
        ours = seconds(partial(_convert, folder, as_path(str(place), "store")), repeats=1)
        yield Row("converting A into a bucket", "s", ours, "onto the disk", disk)

        disk = seconds(partial(_read_frames, str(bench.scratch / "store")))
        read = partial(_read_frames, str(place / "store"))
        yield Row("frames of its store, cold", "s", seconds(read, before=cold), "on the disk", disk)
        yield Row("frames of its store, cached", "s", seconds(read), "on the disk", disk)
    finally:
        for made in place.objects():
            (place / made.key).unlink()


def _received() -> int:
    """Count on every interface, so the machine must be quiet."""
    return sum(card.bytes_recv for card in psutil.net_io_counters(pernic=True).values())


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _statistics(path: str) -> None:
    robofeed.compute_stats(robofeed.open_dataset(path), n_workers=1)


def _convert(source: Path, store: Path) -> None:
    convert_table(robofeed.open_dataset(source)._table, store, n_workers=1)


def _read_frames(path: str) -> None:
    for episode in robofeed.open_dataset(path):
        for step in range(0, len(episode), 20):
            episode.frame(episode.cameras[0], step)
