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
from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, Progress
from robofeed.errors import DataError
from robofeed.images.frames import Array
from robofeed.stats.cache import Cache
from robofeed.stats.extract import Extraction, choose_series
from robofeed.stats.gather import Gathered, gather
from robofeed.stats.images import summarise_images
from robofeed.stats.options import GRID, Options
from robofeed.stats.quantiles import histogram, quantiles
from robofeed.stats.results import HISTOGRAM_BINS, Statistics, Summary
from robofeed.support.files import digest


@dataclass(frozen=True)
class Job:
    """One dataset, and what is wanted of it."""

    listing: Listing
    options: Options
    cache: Cache
    n_workers: int | None = None

    @cached_property
    def fingerprint(self) -> str:
        return self.listing.fingerprint()

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the result."""
        return digest(
            [self.fingerprint, self.options.record(), str(self.listing.path), __version__]
        )

    @cached_property
    def sample(self) -> Listing:
        """The episodes that count."""
        most, seed = self.options.max_episodes, self.options.seed
        if most is None or self.listing.episodes <= most:
            return self.listing
        return self.listing.sampled(most, seed)

    @cached_property
    def _extraction(self) -> Extraction:
        return choose_series(self.sample, self.options)

    @contextmanager
    def gathered(self, progress: Progress | None = None) -> Iterator[Gathered]:
        """Give the dataset's values, which stay in the cache until the block ends."""
        reading = [str(self.listing.path), self.listing.view.record(), vars(self._extraction)]
        try:
            with self.cache.using(digest([*reading, __version__])) as folder:
                yield gather(
                    self.sample,
                    self._extraction,
                    folder,
                    skip_faults=self.options.on_error == "skip",
                    n_workers=self.n_workers,
                    progress=progress,
                )
        finally:
            self.cache.trim()

    def last_episode(self) -> Episode:
        """Give the last episode that counts."""
        view = self.sample.view
        with self.gathered() as gathered:
            places = ((p, e) for p in self.sample.parts[::-1] for e in p.entries[::-1])
            sound = (view.episode(p, e) for p, e in places if e.id not in gathered.skipped)
            return next(filter(view.keeps, sound))

    def select(self, name: str, levels: Sequence[float]) -> Array:
        """Compute further quantiles of one series, as [levels, D]."""
        with self.gathered() as gathered:
            dimensions, width = gathered.shapes[name]
            values = np.zeros((len(levels), width))
            for group in gathered.groups(name):
                at = [dimensions[column] for column in group]
                values[:, at] = quantiles(gathered.columns(name, group), levels)
        return values


def summarise(job: Job, progress: Progress | None = None) -> Statistics:
    """Compute a dataset's statistics. The result is the same for any number of workers."""
    statistics = job.cache.recall(job.key, job.listing.name)
    if statistics is None:
        with job.gathered(progress) as gathered:
            series = _summarise_all(gathered, job)
            steps, about = gathered.steps, _describe(job, gathered)
        statistics = Statistics(job.listing.name, len(steps), int(steps.sum()), series, about)
        if not gathered.skipped:  # What kept an episode from being read may not last.
            job.cache.remember(job.key, statistics)
    series = {
        name: replace(summary, _select=partial(job.select, name))
        for name, summary in statistics.series.items()
    }
    return replace(statistics, series=series)


def _summarise_all(gathered: Gathered, job: Job) -> dict[str, Summary]:
    """Sort two series at once where there are cores: more would multiply the memory."""
    names, work = gathered.shapes, partial(_summarise_series, gathered, job=job)
    if job.sample.count_workers(job.n_workers) == 1:
        return {name: work(name) for name in names}
    with ThreadPoolExecutor(2) as threads:
        return dict(zip(names, threads.map(work, names), strict=True))


def _summarise_series(gathered: Gathered, name: str, job: Job) -> Summary:
    dimensions, width = gathered.shapes[name]
    summary = Summary.of_nothing(width, sorted({*GRID, *job.options.quantiles}))
    for group in gathered.groups(name):
        at, merged = [dimensions[column] for column in group], gathered.merged(name, group)
        if len(overflowing := np.flatnonzero(~np.isfinite(merged.rms))):
            first = overflowing[0]
            raise DataError(
                f"{job.listing.path}: dimension {at[first]} of {name} holds values as large as "
                f"{max(merged.max[first], -merged.min[first]):g}, whose squares overflow.",
                fix="Run `robofeed check` on the dataset to find them.",
            )
        columns = gathered.columns(name, group).in_memory()
        counts = histogram(columns, merged.min, merged.max, HISTOGRAM_BINS)
        summary.enter(at, columns.size, merged, quantiles(columns, list(summary.quantiles)), counts)
        del columns  # So that the next group has their memory.
    return summary


def _describe(job: Job, gathered: Gathered) -> dict[str, Any]:
    listing, lengths = job.listing, Counter(gathered.steps.tolist())
    sampled = job.sample is not listing
    about = {
        "path": str(listing.path),
        "format": listing.format,
        "fingerprint": job.fingerprint,
        "splits": listing.splits,
        **listing.view.record(),
        "options": job.options.record(),
        "sampled_from": listing.episodes if sampled else None,
        "skipped": {id: fault.message for id, fault in gathered.skipped.items()},
        "episode_lengths": {str(length): lengths[length] for length in sorted(lengths)},
    }
    if job.options.images:
        readable = job.sample.where(lambda _, entry: entry.id not in gathered.skipped)
        about["images"] = summarise_images(readable, job.options, job.n_workers)
    return about
