"""An endless stream of samples that reads each episode in one go, for sources slow to seek."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np

from robofeed.errors import DataError, PassingFault, RobofeedError
from robofeed.feed.order import Interleaving, derive_seed, shuffled
from robofeed.feed.plan import Plan
from robofeed.feed.source import SampleSource
from robofeed.feed.windows import Windows
from robofeed.support.workers import retry_part

Packed = TypeVar("Packed")

FAILURES_IN_A_ROW = 12
"""A dataset that fails this often running ends the stream, so that it cannot quietly drop out."""


def stream_samples(
    plan: Plan,
    packer: Callable[[Windows], Callable[[int], Packed]],
    *,
    encode: bool,
    resize_video: bool = False,
    seed: int,
    steps_per_episode: int | None,
    next_position: Callable[[], int],
    report: Callable[[RobofeedError], None],
) -> Iterator[tuple[str, Packed]]:
    """Yield each sample's dataset, and what `packer` makes of it: an episode for each position.

    A position always means the same episode and steps, and a dataset gives all its episodes
    before it repeats one. A bad episode goes to `report`, and another of its dataset takes its
    turn, so that the dataset keeps its share.
    """
    longest = plan.settings.max_steps
    means = [float(np.minimum(source.lengths, longest).mean()) for source in plan.sources]
    # Every episode gives the same part of its steps, so that none of them becomes more likely.
    yields = [min(mean, steps_per_episode or mean) for mean in means]
    turns = Interleaving([share / n for share, n in zip(plan.shares, yields, strict=True)])
    known_bad: list[set[int]] = [set() for _ in plan.sources]
    reading = {"encode": encode, "resize_video": resize_video}
    while True:
        number, turn = turns.locate(next_position())
        source, bad, failures = plan.sources[number], known_bad[number], 0
        rng = np.random.default_rng(derive_seed(seed, source.name, "steps", turn))
        for index in (i for i in _choices(source, seed, turn) if i not in bad):
            try:
                windows = retry_part(partial(source.windows, index, plan.settings, **reading))
                retry_part(windows.episode.recording.verify)
                pack = retry_part(partial(packer, windows))
                length = len(windows.episode)
                wanted = min(length, longest) * (yields[number] / means[number])
                for step in _steps(length, int(wanted + rng.random()), rng):
                    yield source.name, retry_part(partial(pack, step))
                break
            except (DataError, PassingFault) as fault:
                report(fault)
                failures += 1
                if isinstance(fault, DataError):
                    bad.add(index)
                if failures >= FAILURES_IN_A_ROW or 2 * len(bad) > len(source.lengths):
                    message = f"{source.name} keeps failing, most recently with: {fault.message}"
                    raise type(fault)(message, fix=fault.fix) from None


def _choices(source: SampleSource, seed: int, turn: int) -> Iterator[int]:
    """Yield the episode whose turn it is, and then random substitutes in case it is damaged."""
    size = len(source.lengths)
    epoch, place = divmod(turn, size)
    yield shuffled(place, size, derive_seed(seed, source.name, epoch))
    for attempt in count():
        yield derive_seed(seed, source.name, "instead", turn, attempt) % size


def _steps(length: int, wanted: int, rng: np.random.Generator) -> list[int]:
    """Choose steps in order, which is fastest for video.

    Start at a random one, so that an interrupted episode does not over-sample its beginning.
    """
    steps = np.arange(length)
    if wanted < length:
        steps = np.sort(rng.choice(steps, wanted, replace=False))
    return list(np.roll(steps, rng.integers(max(1, wanted))).tolist())
