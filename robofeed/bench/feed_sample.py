"""Narrow a profile to a few of its episodes, and say how they relate to the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robofeed.bench.settings import Settings
from robofeed.data.selection import by_chance
from robofeed.data.spec import DatasetSpec
from robofeed.feed.plan import Plan, training_plan
from robofeed.feed.source import SampleSource
from robofeed.profile import DatasetSettings, Profile
from robofeed.support.columns import Numbers, numbers, texts

_PIXEL_BYTES = 512 << 20
_STEPS = 100_000
_FEWEST_EPISODES, _MOST_EPISODES = 2, 256


@dataclass(frozen=True)
class FeedSample:
    """A profile of some training episodes of each dataset, whose outputs go to a scratch folder."""

    profile: Profile
    whole: Plan
    episodes: int
    steps: int
    whole_entries: tuple[DatasetSettings, ...]
    """The profile's `datasets` that take every episode."""
    prepared_scales: Mapping[str, float]
    """By dataset: how many times the sample a prepared feed holds, held-out episodes included."""
    store_scales: Mapping[str, float]
    """Likewise for a store, which holds every split, and what decisions drop."""

    @property
    def recorded_bytes(self) -> int:
        return sum(int(numbers(table["bytes"])[table.rows].sum()) for table in self.whole.tables)


def take_feed_sample(
    profile: Profile, specs: Sequence[DatasetSpec], settings: Settings, scratch: Path
) -> FeedSample:
    whole = training_plan(profile, specs)
    entries, prepared_scales, store_scales = [], {}, {}
    episodes = steps = 0
    for spec, source in zip(specs, whole.sources, strict=True):
        table = source.table
        rows = _choose(source, settings, 1 / len(specs))
        own_steps = int(numbers(table["steps"])[rows].sum())
        episodes, steps = episodes + len(rows), steps + own_steps
        entries.append(_entry(spec, list(texts(table["id"].take(rows)))))
        an_episode = float(source.lengths.mean()) / own_steps
        prepared_scales[spec.name] = an_episode * (len(table) + len(spec.held_out()))
        store_scales[spec.name] = an_episode * len(spec.table)
    narrowed = {
        "datasets": tuple(entries),
        "only_named": True,
        "output": str(scratch),
        "buffer": profile.buffer.model_copy(update={"path": None}),
        **dict.fromkeys(("results", "ingest", "frozen", "cluster")),
    }
    sampled = profile.model_copy(update=narrowed)
    every = tuple(_entry(spec, spec.settings.include) for spec in specs)
    return FeedSample(sampled, whole, episodes, steps, every, prepared_scales, store_scales)


def _choose(source: SampleSource, settings: Settings, share: float) -> Numbers:
    """Take seeded episodes, by default until they hold this dataset's share of the limits."""
    rows = by_chance(source.table, settings.seed)
    if settings.episodes:
        return np.sort(rows[: settings.episodes])
    pixels = sum(3 * camera.height * camera.width for camera in source.cameras.values())
    limit = share * min(_STEPS, _PIXEL_BYTES / max(pixels, 1))
    count = int(numbers(source.table["steps"])[rows].cumsum().searchsorted(limit)) + 1
    return np.sort(rows[: max(_FEWEST_EPISODES, min(count, int(share * _MOST_EPISODES)))])


def _entry(spec: DatasetSpec, include: Sequence[str]) -> DatasetSettings:
    """A dataset that was found below the root is named, so that it is found the same way again."""
    path = str(spec.path) if spec.nested else None
    return spec.settings.model_copy(
        update={"name": spec.name, "path": path, "include": tuple(include)}
    )
