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
from robofeed.profile import SampleSettings
from robofeed.stats.cache import Cache
from robofeed.stats.cached import CachedSeries
from robofeed.stats.counting import counted_as, meaning
from robofeed.stats.extract import Extraction, choose_series, warn_of_subtracted_rotations
from robofeed.stats.gather import Gathered, gather
from robofeed.stats.images import summarise_images
from robofeed.stats.options import GRID, Options
from robofeed.stats.quantiles import histogram, quantiles
from robofeed.stats.results import HISTOGRAM_BINS, Statistics, Summary
from robofeed.support.columns import is_among
from robofeed.support.files import digest
from robofeed.support.workers import Progress

_ROUNDING = 1e-12
_RESULT_VERSION = 2


@dataclass(frozen=True)
class StatsJob:
    """One dataset, and what is wanted of it."""

    table: EpisodeTable
    options: Options
    cache: Cache
    n_workers: int | None = None
    settings: SampleSettings = SampleSettings()  # noqa: RUF009 (it is frozen)
    """Of the samples whose actions are counted."""

    @cached_property
    def meaning(self) -> dict[str, Any]:
        return meaning(counted_as(self.settings, self.options), self.table.options)

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the result."""
        table = self.table
        listed = (
            [(ref.part.file.path, ref.options.record()) for ref in table]
            if table.own_options
            else []
        )
        asked = self.options.record() | self.meaning
        return digest([table.hint, listed, asked, str(table.path), __version__, _RESULT_VERSION])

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
        return choose_series(self.sample, self.options, counted_as(self.settings, self.options))

    @contextmanager
    def gathered(self, progress: Progress | None = None) -> Iterator[Gathered]:
        """Give the dataset's values, which stay in the cache until the block ends."""
        taking = self.extraction.record() | self.meaning
        reading = [str(self.table.path), self.table.options.record(), taking]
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
            if not same or gathered.series.keys() != statistics.series.keys():
                return False
            return all(_agrees(gathered.series[n], own) for n, own in statistics.series.items())

    def select(self, name: str, levels: Sequence[float], *, by_position: bool = False) -> Array:
        """Compute further quantiles of one series, as [levels, D] or [levels, H, D]."""
        with self.gathered() as gathered:
            whole = gathered.series[name]
            series = whole.by_position() if by_position else whole
            values = np.zeros((len(levels), series.width))
            for group, at in series.groups():
                values[:, at] = quantiles(series.columns(group), levels)
        return values.reshape(len(levels), -1, whole.width) if by_position else values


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
    if job.options.delta:
        warn_of_subtracted_rotations(job.sample, job.options, len(statistics.action.mean))
    series = {name: _selecting(job, name, own) for name, own in statistics.series.items()}
    return replace(statistics, series=series)


def _selecting(job: StatsJob, name: str, summary: Summary) -> Summary:
    """Let a summary compute the quantiles that it does not hold."""
    select = partial(job.select, name)
    if positions := summary.positions:
        positions = replace(positions, _select=partial(select, by_position=True))
    return replace(summary, _select=select, positions=positions)


def _agrees(series: CachedSeries, summary: Summary) -> bool:
    if series.width != len(summary.mean):
        return False
    for group, at in series.groups():
        merged = series.merged(group)
        for moment in ("mean", "std", "min", "max"):
            error = np.abs(getattr(merged, moment) - getattr(summary, moment)[at])
            if not (error <= _ROUNDING * merged.rms).all():
                return False
    return True


def _summarise_all(gathered: Gathered, job: StatsJob) -> dict[str, Summary]:
    """Sort two series at once where there are cores: more would multiply the memory."""
    series, work = gathered.series, partial(_summarise_series, job=job)
    if workers_for(job.sample, job.n_workers) == 1:
        return {name: work(own) for name, own in series.items()}
    with ThreadPoolExecutor(2) as threads:
        return dict(zip(series, threads.map(work, series.values()), strict=True))


def _summarise_series(series: CachedSeries, job: StatsJob) -> Summary:
    summary, names = _summarise_columns(series, job), job.extraction.names.get(series.name, ())
    summary = replace(summary, names=names) if len(names) == series.width else summary
    if series.positions:
        return summary.with_positions(_summarise_columns(series.by_position(), job))
    return summary


def _summarise_columns(series: CachedSeries, job: StatsJob) -> Summary:
    summary = Summary.of_nothing(series.width, sorted({*GRID, *job.options.quantiles}))
    for group, at in series.groups():
        merged, name = series.merged(group), series.name
        if len(overflowing := np.flatnonzero(~np.isfinite(merged.rms))):
            first = overflowing[0]
            raise DataError(
                f"{job.table.path}: dimension {at[first]} of {name} holds values as large as "
                f"{max(merged.max[first], -merged.min[first]):g}, whose squares overflow.",
                fix="Run `robofeed check` on the dataset to find them.",
            )
        columns = series.columns(group).in_memory()
        counts = histogram(columns, merged.min, merged.max, HISTOGRAM_BINS)
        summary.enter(at, columns.size, merged, quantiles(columns, list(summary.quantiles)), counts)
        del columns  # So that the next group has their memory.
    return summary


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
        **job.meaning,
        "sampled_from": len(job.population) if sampled else None,
        "skipped": {id: fault.message for id, fault in gathered.skipped.items()},
        "episode_lengths": {str(length): lengths[length] for length in sorted(lengths)},
    }
    if job.options.images:
        readable = job.sample.drop(is_among(job.sample["id"], list(gathered.skipped)), "damaged")
        about["images"] = summarise_images(readable, job.options, job.n_workers)
    return about
