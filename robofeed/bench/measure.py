"""Compare the formats on one dataset."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from robofeed.bench import page_cache
from robofeed.bench.copies import Copy, find_copy, write_copy
from robofeed.bench.formats import OURS, BenchFormat
from robofeed.bench.loss import Loss, Reference, loss_from_sample
from robofeed.bench.process import CannotRun, NotInstalled, run_trial
from robofeed.bench.results import Comparison, Row
from robofeed.bench.sample import take_sample
from robofeed.bench.settings import Settings
from robofeed.bench.trial import Trial, TrialSpec
from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError, RobofeedError, explain_os_error
from robofeed.support.text import byte_size, counted
from robofeed.support.workers import Progress

_REFERENCES = ("rlds", "store", "hdf5", "ffv1")
"""The reference for pixel errors is the first of these folders that exists."""
_OF_OTHER_ENVIRONMENTS = ("TFDS", "LeRobot", "Robo-DM")
_WRITE_RATE = 50e6
"""Bytes of pixels that a core encodes in a second, over all formats. It only sets expectations."""
_log = logging.getLogger(__name__)


def compare_formats(
    spec: DatasetSpec, settings: Settings, scratch: Path, progress: Progress | None = None
) -> Comparison:
    """Measure a dataset, or with `exp_dir` the folders prepared under its name."""
    folder = scratch / spec.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        bench = _Bench(spec.name, settings, folder)
        about = bench.find(spec.path) if settings.exp_dir else bench.write(spec)
        return bench.time(about, progress)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Bench:
    def __init__(self, name: str, settings: Settings, scratch: Path) -> None:
        self._name = name
        self._settings = settings
        self._scratch = scratch
        self._copies: dict[BenchFormat, Copy] = {}
        self._notes: list[str] = []
        self._pythons: dict[str, list[str | None]] = {}
        self._rows = [
            Row(contender, reader)
            for contender in settings.contenders
            for reader in (OURS, contender.library)
            if reader == OURS or (reader and settings.readers == "all")
        ]

    def write(self, spec: DatasetSpec) -> str:
        everything, settings = spec.everything(), self._settings
        sample = take_sample(everything, settings)
        cut = f", cut to {settings.max_steps:,} steps at most" if settings.max_steps else ""
        about = (
            f"{len(sample.table):,} of {counted(len(everything), 'episode')}{cut}: "
            f"{counted(sample.steps, 'step')}, {byte_size(sample.pixel_bytes)} of pixels"
        )
        seconds = len(settings.contenders) * (settings.repeats + sample.pixel_bytes / _WRITE_RATE)
        _log.info("%s: Sampled %s. Writing takes roughly %.0f s.", self._name, about, seconds)
        for contender in settings.contenders:
            with self._trying(contender):
                _log.info("%s: Writing %s.", self._name, contender.name)
                folder = self._scratch / contender.folder / "sample"
                copy = write_copy(contender, sample.table, folder, settings)
                self._enter(copy, partial(loss_from_sample, sample.table))
                self._notes += [f"{contender.name}: {note}" for note in copy.notes]
        return about

    def find(self, exp_dir: Path) -> str:
        for contender in self._settings.contenders:
            with self._trying(contender):
                copy = find_copy(contender, exp_dir / contender.folder / self._name)
                self._enter(copy, lambda _: Loss("not compared"))
        by_folder = {contender.folder: copy for contender, copy in self._copies.items()}
        if original := next((by_folder[name] for name in _REFERENCES if name in by_folder), None):
            with self._trying(original.contender):
                reference = Reference(original, self._shared_arrays())
                self._notes.append(f"Pixels are compared with those of {original.contender.name}.")
                for copy in by_folder.values():
                    with self._trying(copy.contender):
                        self._enter(copy, reference.loss)
        return f"the folders prepared in {exp_dir}"

    @contextmanager
    def _trying(self, contender: BenchFormat) -> Iterator[None]:
        """Catch an error, and show it in that format's rows of the results."""
        try:
            yield
        except (RobofeedError, OSError) as error:
            fault = explain_os_error(error) if isinstance(error, OSError) else error
            self._copies.pop(contender, None)
            for row in self._rows:
                if row.contender == contender:
                    row.reason = fault.message

    def _enter(self, copy: Copy, find_loss: Callable[[Copy], Loss]) -> None:
        if not copy.cameras and not copy.arrays:
            raise DataError("It holds no camera and no array of numbers.")
        loss, self._copies[copy.contender] = find_loss(copy), copy
        for row in self._rows:
            if row.contender == copy.contender:
                row.episodes, row.size = len(copy.episodes), copy.size
                row.write_seconds, row.loss = copy.write_seconds, loss

    def _shared_arrays(self) -> list[str]:
        """Leave out what only some formats hold, such as their own counters and flags."""
        counts = Counter(name for copy in self._copies.values() for name in copy.arrays)
        return sorted(name for name, count in counts.items() if count == len(self._copies))

    def time(self, about: str, progress: Progress | None) -> Comparison:
        settings, arrays, orders = self._settings, self._shared_arrays(), {}
        for contender, copy in list(self._copies.items()):
            with self._trying(contender):
                orders[contender] = self._order(copy, arrays)
        _log.info("%s: %s", self._name, self._cost())
        # Taking turns spreads whatever else the machine does over all formats.
        turns = [row for _ in range(settings.repeats) for row in self._rows]
        for done, row in enumerate(turns, 1):
            if not row.reason:
                try:
                    row.trials.append(self._trial(row, orders[row.contender]))
                except CannotRun as fault:
                    row.reason = str(fault)
            if progress:
                progress(done, len(turns))
        if all(row.reason for row in self._rows):
            reasons = (f"{r.contender.name}: {r.reason}" for r in self._rows if r.reader == OURS)
            raise DataError(
                "\n".join([f"{self._name}: no format could be measured.", *reasons]),
                fix="Run `robofeed check` on the dataset.",
            )
        self._check_same_work()
        return Comparison(self._name, about, settings.batch_size, self._rows, self._notes)

    def _order(self, copy: Copy, arrays: Sequence[str]) -> TrialSpec:
        settings = self._settings
        if not arrays and not copy.cameras:
            raise DataError("It has no camera, and no array that all the other formats have.")
        if not page_cache.fits_in_memory(copy.size):
            self._notes.append(f"{copy.contender.name} is too large to be read from memory alone.")
        return TrialSpec(
            OURS,
            copy.layout(arrays),
            [str(file) for file in copy.files],
            list(copy.episodes),
            copy.windows(settings.seed),
            settings.seed,
            settings.batches,
            settings.batch_size,
            settings.batch_seconds,
            settings.seconds,
            settings.least_seconds,
            settings.log_every,
        )

    def _cost(self) -> str:
        settings, readers = self._settings, sum(not row.reason for row in self._rows)
        turns = (
            f"Timing up to {counted(readers, 'reader')}, {counted(settings.repeats, 'time')} each"
        )
        if settings.batch_seconds is None:
            loads = settings.batches * settings.batch_size
            return f"{turns}, on {loads:,} trajectories a turn. --max_seconds ends a turn sooner."
        seconds = readers * settings.repeats * (settings.batch_seconds + 2 * settings.seconds + 1)
        return f"{turns}: up to {seconds:,.0f} s, more if libraries or episodes are slow to load."

    def _trial(self, row: Row, order: TrialSpec) -> Trial:
        def log(done: int, seconds: float) -> None:
            said = f"{done:,} of {order.batches:,} batches, {seconds / done:.4f} s each"
            _log.info("%s, %s: %s.", self._name, row.label, said)

        others = self._settings.reader_python if row.reader in _OF_OTHER_ENVIRONMENTS else ()
        pythons = self._pythons.setdefault(row.reader, [*others, None])
        while True:
            try:
                return run_trial(order._replace(reader=row.reader), pythons[0], self._scratch, log)
            except NotInstalled:
                if not pythons[1:]:
                    raise
                del pythons[0]

    def _check_same_work(self) -> None:
        """Disqualify a format with smaller or fewer frames, which would load faster unfairly."""
        rows = [row for row in self._rows if not row.reason]
        copies = [self._copies[contender] for contender in dict.fromkeys(r.contender for r in rows)]
        pixels = {c.contender: sum(h * w for h, w in c.cameras.values()) for c in copies}
        most = max(pixels.values())
        for row in rows:
            row.same_work = pixels[row.contender] == most
        self._notes += [
            f"{contender.name} has {count:,} pixels a step, not {most:,}, and is not recommended."
            for contender, count in pixels.items()
            if count != most
        ]
        if len({len(copy.episodes) for copy in copies}) > 1:
            counts = ", ".join(f"{c.contender.name} {len(c.episodes):,}" for c in copies)
            self._notes.append(f"The folders hold different numbers of episodes: {counts}.")
