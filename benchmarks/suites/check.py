"""Check with every rule beside only decoding the frames, and list findings from the cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import robofeed
from benchmarks.harness import Bench, Row, in_turns, seconds, warm
from robofeed.checks import cached_findings
from robofeed.data.dataset import table_of


def run(bench: Bench) -> Iterator[Row]:
    warm(filmed := bench.workload("A", 0.25))
    ours, decoding = in_turns(partial(_check, filmed), partial(_decode, filmed))
    yield Row("A, a quarter of it, on one core", "s", ours, "decoding", decoding, at_most=1.5)

    warm(few := bench.workload("M", 0.1), many := bench.workload("M", 0.5))
    fifth, whole = (seconds(partial(_check, folder), repeats=1) for folder in (few, many))
    yield Row("M, half of it, on one core", "s", whole, "a tenth of it, × 5", 5 * fifth, None, 1.3)
    yield Row("its findings from the cache", "s", seconds(partial(_recall, many)), at_most=1)


def _check(folder: Path) -> None:
    assert not robofeed.check_dataset(folder, n_workers=1)["datasets"][0]["errors"]


def _decode(folder: Path) -> None:
    for ref in table_of(robofeed.open_dataset(folder)):
        episode = ref.open()
        for camera in episode.roles.values():
            for row in range(len(episode)):
                episode.pixels(camera, row)


def _recall(folder: Path) -> None:
    assert cached_findings(table_of(robofeed.open_dataset(folder)))
