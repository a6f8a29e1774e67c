"""`robofeed bench --loading`: build each feed from a sample of episodes, and load from it."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from robofeed.bench import page_cache
from robofeed.bench.cost import Cost, cost_of
from robofeed.bench.feed_results import FeedComparison, FeedRow
from robofeed.bench.feed_sample import FeedSample, take_feed_sample
from robofeed.bench.settings import Settings
from robofeed.convert.store import update_store
from robofeed.data.discovery import find_recordings, profile_for_path
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Result, Runner
from robofeed.data.spec import named, warn_of_typos
from robofeed.errors import RobofeedError, RunFailed, UsageError, explain_os_error
from robofeed.feed.buffer.producer import steps_per_read
from robofeed.feed.buffer.refill import Refill
from robofeed.feed.loader import Loader
from robofeed.feed.prepared import prepare_feed
from robofeed.feed.prepared_size import memory_bytes
from robofeed.profile import PreparedSettings, Profile
from robofeed.support.remote.paths import is_inside, is_url
from robofeed.support.text import counted
from robofeed.support.workers import count_workers

_MOST_WORKERS = 8
_BUFFER_BYTES = 1 << 30
_FEWEST_CHUNKS, _MOST_CHUNKS = 4, 256
_MOST_EVICTED_BYTES = 4 << 30
"""Larger recordings would take too long to read back, and another job may be using them."""
_STILL_CACHED = 0.02
_MOST_WARM_UPS = 6
_STILL_CLIMBING = 1.25
_log = logging.getLogger(__name__)


def compare_feeds(given: Mapping[str, Any], runner: Runner) -> FeedComparison:
    """Measure every feed of a profile. `given` are the flags of `robofeed bench`."""
    settings = Settings.of(given)
    if settings.path is None:
        profile = runner.open_profile(given["profile"], given["root"])
    else:
        profile = profile_for_path(settings.path, given["recipe"], format=given["format"])
    warn_of_typos(found := find_recordings(profile))
    specs = named(found, given["dataset_names"])
    place = Path(given["out"] or profile.output).expanduser().absolute()
    place = next(folder for folder in (place, *place.parents) if folder.is_dir())
    for spec in specs:
        if is_inside(place.resolve(), spec.path.resolve()):
            raise UsageError(
                f"{place}: the trial feeds would be built inside the recordings, {spec.path}.",
                fix="Choose another folder with --out, on the disk that is to hold the feed.",
            )
    with tempfile.TemporaryDirectory(prefix=".robofeed-bench-", dir=place) as scratch:
        sample = take_feed_sample(profile, specs, settings, Path(scratch, "out"))
        trials = _Trials(sample, settings)
        _log.info("Building each feed from %s, in %s.", counted(sample.episodes, "episode"), place)
        rows = list(trials.rows())
    sources = sample.whole.sources
    return FeedComparison(
        profile=profile.name,
        rows=rows,
        sampled=(sample.episodes, sample.steps),
        whole=(sum(len(s.lengths) for s in sources), sum(int(s.lengths.sum()) for s in sources)),
        recorded_bytes=sample.recorded_bytes,
        batch_size=settings.batch_size,
        n_workers=trials.n_workers,
        memory=memory_bytes(),
        free=shutil.disk_usage(place).free,
    )


class _Trials:
    """Builds one feed at a time, measures it and deletes it."""

    def __init__(self, sample: FeedSample, settings: Settings) -> None:
        self._sample, self._settings = sample, settings
        self.n_workers = settings.n_workers or min(_MOST_WORKERS, count_workers(None))

    def rows(self) -> Iterator[FeedRow]:
        """A fault in the recordings is raised. Any other feed's fault is only its row's reason."""
        with self._trial("source"):
            source = self._source()
        yield source
        has_frames = bool(self._sample.whole.shape.blanks)
        trials: dict[FeedRow, Callable[[FeedRow], FeedRow]] = {FeedRow("store"): self._store}
        for frames in ("raw", "lossless", "jpeg") if has_frames else (None,):
            trials[FeedRow("prepared", frames)] = self._prepared
        trials[FeedRow("buffer")] = self._buffer
        for row, measure in trials.items():
            try:
                with self._trial(row.label):
                    measured = measure(row)
            except (OSError, RobofeedError) as error:
                fault = explain_os_error(error) if isinstance(error, OSError) else error
                cause = fault.causes[0] if isinstance(fault, RunFailed) and fault.causes else fault
                measured = replace(row, reason=cause.message)
            yield measured

    @contextmanager
    def _trial(self, label: str) -> Iterator[None]:
        """Silence the stages, which would repeat each warning and name scratch folders."""
        _log.info("Measuring %s.", label)
        logger, output = logging.getLogger("robofeed"), Path(self._sample.profile.output)
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        output.mkdir()
        try:
            yield
        finally:
            logger.setLevel(level)
            shutil.rmtree(output)

    def _profile(self, feed: str, **changes: Any) -> Profile:
        return self._sample.profile.model_copy(update={"feed": feed, **changes})

    def _source(self) -> FeedRow:
        """Read every episode, as the rate depends on how many of them can stay open."""
        sample, files = self._sample, set[str]()
        if sample.recorded_bytes <= _MOST_EVICTED_BYTES:
            parts = (ref.part for table in sample.whole.tables for ref in table)
            files = {file.path for part in parts for file in (part.file, *part.companions)}
        profile = self._profile("source", datasets=sample.whole_entries)
        return self._load(FeedRow("source"), profile, sorted(files))

    def _store(self, row: FeedRow) -> FeedRow:
        profile, cost, size = self._profile("store"), Cost(), 0.0
        stores = Mixture(profile).stores
        for spec in stores.specs:
            spec.everything()  # Listing the whole dataset is no cost of the sample's.
            scale = self._sample.store_scales[spec.name]
            spent = cost_of(partial(update_store, stores, spec.name, n_workers=1))
            cost = cost.plus(spent.times(scale))
            size += scale * _disk_bytes(_files(profile.store_folder(spec.name)))
        row = replace(row, preparing=cost, size=size)
        return self._load(row, profile, _files(profile.stores_folder))

    def _prepared(self, row: FeedRow) -> FeedRow:
        own = self._sample.profile.prepared
        kept = own if row.frames in (None, own.frames) else PreparedSettings(frames=row.frames)
        profile, timer = self._profile("prepared", prepared=kept), _Timer()
        cost, size = Cost(), 0.0
        prepare_feed(Mixture(profile), timer, n_workers=1)
        for name, scale in self._sample.prepared_scales.items():
            cost = cost.plus(timer.costs[f"prepare {name}"].times(scale))
            size += scale * _disk_bytes(_files(profile.prepared_folder / name))
        row = replace(row, preparing=cost, size=size)
        return self._load(row, profile, _files(profile.prepared_folder))

    def _buffer(self, row: FeedRow) -> FeedRow:
        """Fill a small buffer, draw all of it, and fill it again with the workers now running."""
        real, batch = self._sample.profile.buffer, self._settings.batch_size
        chunks = min(self._sample.steps, _BUFFER_BYTES / self._sample.whole.sample_bytes) // batch
        small = {
            "num_chunks": int(min(max(chunks, _FEWEST_CHUNKS), _MOST_CHUNKS)),
            "chunk_size": batch,
            "min_fill": 0,
            "reuse": True,
            "steps_per_episode": steps_per_read(real),
        }
        profile = self._profile("buffer", buffer=real.model_copy(update=small))
        slots, folder = profile.buffer.slots, profile.buffer_folder
        with Refill(profile, n_workers=self.n_workers) as refill:
            for spec in find_recordings(profile):
                refill.add(spec)
            refill.open()
            refill.round(one_pass=True)
            with Loader(profile, batch, 0, normalize=False) as loader:
                batches = iter(loader)
                drawing = cost_of(partial(_take, batches, slots // batch)).times(1 / slots)
            filling = cost_of(partial(refill.round, one_pass=True)).times(1 / slots)
        slot_files = [file for chunk in folder.glob("chunk_*") for file in _files(chunk)]
        return replace(
            row,
            size=_disk_bytes(slot_files) * real.slots / slots,
            preparing=filling.times(real.slots),
            sample=Cost(drawing.cpu + filling.cpu, drawing.wall + filling.cpu),
            with_workers=self._with_workers(profile) + filling.wall,
        )

    def _load(self, row: FeedRow, profile: Profile, files: Sequence[str]) -> FeedRow:
        local = [file for file in files if not is_url(file) and Path(file).is_file()]
        with Loader(profile, self._settings.batch_size, 0, normalize=False) as loader:
            _take(batches := iter(loader), 1)
            cold = self._cold(batches, local) if local else None
            warm = self._median(batches, 1)
        return replace(row, sample=warm, cold=cold, with_workers=self._with_workers(profile))

    def _with_workers(self, profile: Profile) -> float:
        with Loader(profile, self._settings.batch_size, self.n_workers, normalize=False) as loader:
            _take(batches := iter(loader), self.n_workers)
            return self._median(batches, self.n_workers).wall

    def _cold(self, batches: Iterator[Any], files: Sequence[str]) -> float | None:
        """Time batches that start with no file in the page cache; None if eviction fails."""
        walls = []
        for _ in range(self._settings.repeats):
            left = page_cache.evict(files)
            if left is None or left >= _STILL_CACHED:
                return None
            walls.append(cost_of(partial(_take, batches, 1)).wall)
        if page_cache.fits_in_memory(_disk_bytes(files)):
            page_cache.warm(files)
        return median(walls) / self._settings.batch_size

    def _median(self, batches: Iterator[Any], together: int) -> Cost:
        """Warm up while the rate climbs, as each process opens episodes and fills its caches."""
        turns = [self._turn(batches, together)]
        for _ in range(_MOST_WARM_UPS):
            before, turns = turns[0], [self._turn(batches, together)]
            if turns[0].wall * _STILL_CLIMBING > before.wall:
                break
        turns += [self._turn(batches, together) for _ in range(self._settings.repeats - 1)]
        return Cost(*map(median, zip(*turns, strict=True)))

    def _turn(self, batches: Iterator[Any], together: int) -> Cost:
        """Give a sample's cost. Workers finish `together` batches at about the same time."""
        count = 0

        def take() -> None:
            nonlocal count
            end = time.perf_counter() + self._settings.seconds
            while not count or time.perf_counter() < end:
                _take(batches, together)
                count += together * self._settings.batch_size

        return cost_of(take).times(1 / count)


class _Timer(Runner):
    """Keeps the cost of each step, by its name."""

    def __init__(self) -> None:
        super().__init__()
        self.costs: dict[str, Cost] = {}

    def step(self, name: str, work: Callable[[], Result], *, retry: bool = True) -> Result:
        results: list[Result] = []
        self.costs[name] = cost_of(lambda: results.append(work()))
        return results[0]


def _take(batches: Iterator[Any], count: int) -> None:
    for _ in islice(batches, count):
        pass


def _files(folder: Path) -> list[str]:
    return [str(path) for path in folder.rglob("*") if path.is_file()]


def _disk_bytes(files: Sequence[str]) -> int:
    return sum(512 * Path(file).stat().st_blocks for file in files)
