"""The statistics of one dataset: from the cache where nothing changed, or else from its values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from robofeed import __version__
from robofeed.data.loop import measure, workers_for
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import Selection, select
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError
from robofeed.images.frames import Array
from robofeed.stats.cache import Cache
from robofeed.stats.extract import Extraction, choose_series
from robofeed.stats.gather import Gathered, gather
from robofeed.stats.images import summarise_images
from robofeed.stats.options import GRID, Options
from robofeed.stats.quantiles import histogram, quantiles
from robofeed.stats.results import HISTOGRAM_BINS, Statistics, Summary
from robofeed.support.columns import is_among
from robofeed.support.files import digest
from robofeed.support.workers import Progress

_ROUNDING = 1e-12


@dataclass(frozen=True)
class StatsJob:
    """One dataset, and what is wanted of it."""

    table: EpisodeTable
    options: Options
    cache: Cache
    n_workers: int | None = None

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the result."""
        table = self.table
        listed = (
            [(ref.part.file.path, ref.options.record()) for ref in table]
            if table.own_options
            else []
        )
        return digest([table.hint, listed, self.options.record(), str(table.path), __version__])

    @cached_property
    def population(self) -> EpisodeTable:
        """The episodes that `max_episodes` draws from: those that the recipe keeps."""
        drawing = self.options.max_episodes and self.table.options.tests_content
        return measure(self.table, self.n_workers)[0] if drawing else self.table

    @cached_property
    def sample(self) -> EpisodeTable:
        """The episodes that count."""
        most, seed = self.options.max_episodes, self.options.seed
        if most is None or len(self.population) <= most:
            return self.population
        return select(self.population.unfiltered(), Selection(max_episodes=most, seed=seed))

    @cached_property
    def extraction(self) -> Extraction:
        return choose_series(self.sample, self.options)

    @contextmanager
    def gathered(self, progress: Progress | None = None) -> Iterator[Gathered]:
        """Give the dataset's values, which stay in the cache until the block ends."""
        reading = [str(self.table.path), self.table.options.record(), vars(self.extraction)]
        try:
            with self.cache.using(digest([*reading, __version__])) as folder:
                yield gather(
                    self.sample,
                    self.extraction,
                    folder,
                    skip_faults=self.options.on_error == "skip",
                    n_workers=self.n_workers,
                    progress=progress,
                )
        finally:
            self.cache.trim()

    def last_episode(self) -> EpisodeReader:
        """Give the last episode that counts."""
        with self.gathered() as gathered:
            refs = self.sample.refs(self.sample.rows[::-1])
            sound = (ref.open() for ref in refs if ref.entry.id not in gathered.skipped)
            return next(each for each in sound if not self.sample.options.reason_to_drop(each))

    def agrees_with(self, statistics: Statistics) -> bool:
        """Tell whether statistics are of these episodes' values, by their counts and moments."""
        with self.gathered() as gathered:
            steps = gathered.steps
            same = (len(steps), steps.sum()) == (statistics.episodes, statistics.steps)
            if not same or gathered.shapes.keys() != statistics.series.keys():
                return False
            return all(_agrees(gathered, *series) for series in statistics.series.items())

    def select(self, name: str, levels: Sequence[float]) -> Array:
        """Compute further quantiles of one series, as [levels, D]."""
        with self.gathered() as gathered:
            dimensions, width = gathered.shapes[name]
            values = np.zeros((len(levels), width))
            for group in gathered.groups(name):
                at = [dimensions[column] for column in group]
                values[:, at] = quantiles(gathered.columns(name, group), levels)
        return values


def summarise(job: StatsJob, progress: Progress | None = None) -> Statistics:
    """Compute a dataset's statistics. The result is the same for any number of workers."""
    statistics = job.cache.recall(job.key, job.table.name)
    if statistics is None:
        with job.gathered(progress) as gathered:
            series = _summarise_all(gathered, job)
            steps, about = gathered.steps, _describe(job, gathered)
        statistics = Statistics(job.table.name, len(steps), int(steps.sum()), series, about)
        if not (gathered.skipped or gathered.linked):  # Else the same key may have other values.
            job.cache.remember(job.key, statistics)
    series = {
        name: replace(summary, _select=partial(job.select, name))
        for name, summary in statistics.series.items()
    }
    return replace(statistics, series=series)


def _agrees(gathered: Gathered, name: str, summary: Summary) -> bool:
    dimensions, width = gathered.shapes[name]
    if width != len(summary.mean):
        return False
    for group in gathered.groups(name):
        at, merged = [dimensions[column] for column in group], gathered.merged(name, group)
        for moment in ("mean", "std", "min", "max"):
            error = np.abs(getattr(merged, moment) - getattr(summary, moment)[at])
            if not (error <= _ROUNDING * merged.rms).all():
                return False
    return True


def _summarise_all(gathered: Gathered, job: StatsJob) -> dict[str, Summary]:
    """Sort two series at once where there are cores: more would multiply the memory."""
    names, work = gathered.shapes, partial(_summarise_series, gathered, job=job)
    if workers_for(job.sample, job.n_workers) == 1:
        return {name: work(name) for name in names}
    with ThreadPoolExecutor(2) as threads:
        return dict(zip(names, threads.map(work, names), strict=True))


def _summarise_series(gathered: Gathered, name: str, job: StatsJob) -> Summary:
    dimensions, width = gathered.shapes[name]
    summary = Summary.of_nothing(width, sorted({*GRID, *job.options.quantiles}))
    for group in gathered.groups(name):
        at, merged = [dimensions[column] for column in group], gathered.merged(name, group)
        if len(overflowing := np.flatnonzero(~np.isfinite(merged.rms))):
            first = overflowing[0]
            raise DataError(
                f"{job.table.path}: dimension {at[first]} of {name} holds values as large as "
                f"{max(merged.max[first], -merged.min[first]):g}, whose squares overflow.",
                fix="Run `robofeed check` on the dataset to find them.",
            )
        columns = gathered.columns(name, group).in_memory()
        counts = histogram(columns, merged.min, merged.max, HISTOGRAM_BINS)
        summary.enter(at, columns.size, merged, quantiles(columns, list(summary.quantiles)), counts)
        del columns  # So that the next group has their memory.
    names = job.extraction.names.get(name, ())
    return replace(summary, names=names) if len(names) == width else summary


def _describe(job: StatsJob, gathered: Gathered) -> dict[str, Any]:
    table, lengths = job.table, Counter(gathered.steps.tolist())
    sampled = len(job.sample) < len(job.population)
    about = {
        "path": str(table.path),
        "format": table.format,
        "fingerprint": "" if gathered.linked else table.hint,
        "splits": table.splits(),
        **table.options.record(),
        "options": job.options.record(),
        "sampled_from": len(job.population) if sampled else None,
        "skipped": {id: fault.message for id, fault in gathered.skipped.items()},
        "episode_lengths": {str(length): lengths[length] for length in sorted(lengths)},
    }
    if job.options.images:
        readable = job.sample.drop(is_among(job.sample["id"], list(gathered.skipped)), "damaged")
        about["images"] = summarise_images(readable, job.options, job.n_workers)
    return about
