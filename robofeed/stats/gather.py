"""Read each episode's values into the cache, unless they are there already."""

import os
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from robofeed.data.loop import Batch, run_batches, small_batches, workers_for
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, RobofeedError, combine_faults
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.images.frames import Array
from robofeed.stats.cached import CachedSeries
from robofeed.stats.chunks import Chunks, Extracted
from robofeed.stats.extract import Extraction
from robofeed.stats.segments import SUFFIX, Segment, read_segment, write_segment
from robofeed.support.files import digest, hash_text
from robofeed.support.workers import Progress

_SEGMENT_BYTES = 2 << 20

Faults = dict[str, RobofeedError]
"""By the episode's id."""


@dataclass(frozen=True)
class Gathered:
    """A dataset's values: segments, each with a mask of its episodes that count."""

    segments: Sequence[tuple[Segment, Array]]
    skipped: Faults
    linked: bool
    """Whether some episodes link to other files, so that the table's hint does not cover them."""
    order: Array
    """Sorts the segments' episodes that count into the table's order."""

    @property
    def steps(self) -> Array:
        return np.concatenate([segment.steps[chosen] for segment, chosen in self.segments])

    @cached_property
    def series(self) -> dict[str, CachedSeries]:
        return {
            name: CachedSeries(self.segments, name, own.dimensions, own.width, own.positions)
            for name, own in self.segments[0][0].series.items()
        }


def gather(
    table: EpisodeTable,
    extract: Extraction,
    folder: Path,
    *,
    skip_faults: bool,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Gathered:
    """Find each episode in the folder's segments, and add segments for those that are not."""
    wanted = _Wanted(table)
    segments: list[tuple[Segment, Array]] = []

    def take(segment: Segment) -> bool:
        chosen = wanted.claim(segment.keys)
        if chosen.any() and segment.series:
            segments.append((segment, chosen))
        return bool(chosen.any())

    for file in sorted(folder.glob(f"*{SUFFIX}")):
        with suppress(FileNotFoundError):  # Another run found it damaged first.
            if (segment := read_segment(file, verify=True)) is None:
                file.unlink()
            elif take(segment):
                os.utime(file)

    missing = table.only(wanted.unclaimed())
    workers, linked = workers_for(missing, n_workers), False
    batches = (
        Batch([ref._replace(extra=int(wanted.keys[ref.row])) for ref in refs])
        for refs in small_batches(missing, workers)
    )
    faults: dict[int, RobofeedError] = {}
    job = partial(_gather_batch, extract, folder)
    for _, result in run_batches(job, batches, len(missing), workers, progress):
        if result.faults and not skip_faults:
            raise combine_faults(result.faults.values())
        faults |= result.faults
        files, new_keys = result.value
        wanted.rekey(new_keys)
        linked |= bool(new_keys)
        for file in files:
            if segment := read_segment(file, verify=False):
                take(segment)
    skipped = {ref.entry.id: faults[ref.row] for ref in table.refs(np.array(list(faults), int))}
    if not segments:
        nothing = DataError(f"{table.path}: no episode is left.", fix="Check the selection.")
        raise combine_faults([nothing, *skipped.values()])
    alike, odd = _part_by_shape(table, wanted.keys, segments)
    if odd and not skip_faults:
        raise combine_faults(odd.values())
    rows = wanted.rows(np.concatenate([segment.keys[chosen] for segment, chosen in alike]))
    return Gathered(alike, dict(sorted((skipped | odd).items())), linked, rows.argsort())


class _Wanted:
    """The cache key of each episode of a table, and whether a segment has been found for it."""

    def __init__(self, table: EpisodeTable) -> None:
        self.keys = np.zeros(len(table.kept), np.uint64)
        """By row."""
        self._left = table.kept.copy()
        for row, part, entry, options, _ in table:
            # A list of episodes may mix datasets and recipes, and hold an episode twice.
            listed = (
                f"{row} {part.file.path} {digest(options.record())}" if table.own_options else ""
            )
            effects = options.decision.effects() if options.decision else None
            decided = digest(effects) if effects else ""
            self.keys[row] = hash_text(f"{part.hint}\n{entry.id}{listed}{decided}")
        self._order = self.keys.argsort()

    def rows(self, keys: Array) -> Array:
        at = self.keys.searchsorted(keys, sorter=self._order).clip(max=len(self.keys) - 1)
        return np.asarray(self._order[at])

    def claim(self, keys: Array) -> Array:
        """Tell which of these episodes were still wanted."""
        rows = self.rows(keys)
        chosen: Array = (self.keys[rows] == keys) & self._left[rows]
        self._left[rows[chosen]] = False
        return chosen

    def rekey(self, keys: dict[int, int]) -> None:
        if keys:
            self.keys[list(keys)] = np.array(list(keys.values()), np.uint64)
            self._order = self.keys.argsort()

    def unclaimed(self) -> Array:
        return np.flatnonzero(self._left)


def _shapes(segment: Segment) -> dict[str, tuple[tuple[int, ...], int]]:
    return {name: (series.dimensions, series.width) for name, series in segment.series.items()}


def _part_by_shape(
    table: EpisodeTable, keys: Array, segments: list[tuple[Segment, Array]]
) -> tuple[list[tuple[Segment, Array]], Faults]:
    """Keep the episodes of the commonest widths, and name the others."""
    tally: Counter[tuple[object, ...]] = Counter()
    for segment, chosen in segments:
        tally[tuple(_shapes(segment).items())] += int(chosen.sum())
    if len(tally) == 1:
        return segments, {}
    usual = max(sorted(tally), key=lambda shapes: tally[shapes])
    alike = [pair for pair in segments if tuple(_shapes(pair[0]).items()) == usual]
    expected = _shapes(alike[0][0])
    causes: dict[int, str] = {}
    for segment, chosen in segments:
        for name, (dimensions, _) in _shapes(segment).items():
            if dimensions != expected[name][0]:
                cause = (
                    f"its {name.removeprefix('arrays/')} has {len(dimensions)} dimensions, "
                    f"where most episodes have {len(expected[name][0])}"
                )
                causes |= dict.fromkeys(segment.keys[chosen].tolist(), cause)
    odd: Faults = {
        ref.entry.id: DataError(f"{ref.open().recording.origin}: {causes[key]}.", fix=EXCLUDE_FIX)
        for ref in table
        if (key := int(keys[ref.row])) in causes
    }
    return alike, odd


def _form(series: Extracted) -> object:
    """Give what the episodes of one segment must share."""
    if isinstance(series, Chunks):
        return series.dimensions, series.transform, series.state.shape[1]
    return series.dimensions


def _gather_batch(
    extract: Extraction, folder: Path, batch: Batch
) -> tuple[list[Path], dict[int, int]]:
    """Write segments. Also give the one-time keys of the rows that link to other files."""
    files: list[Path] = []
    by_shape: dict[tuple[object, ...], list[tuple[int, int, dict[str, Extracted]]]] = {}
    size, new_keys = 0, {}

    def read(episode: EpisodeReader, _: int) -> tuple[dict[str, Extracted], int, bool]:
        return extract(episode), len(episode), bool(episode.recording.linked_files())

    for ref, (series, steps, linked) in batch.map(read):
        if linked:  # Its hint would miss a change in those files, so it is read again next time.
            new_keys[ref.row] = secrets.randbits(64)
        extracted = new_keys.get(ref.row, ref.extra), steps, series
        by_shape.setdefault(tuple(map(_form, series.values())), []).append(extracted)
        size += sum(vectors.values.nbytes for vectors in series.values())
        if size > _SEGMENT_BYTES:
            files += [write_segment(folder, episodes) for episodes in by_shape.values()]
            by_shape, size = {}, 0
    if batch.dropped:  # Noted with no values, so that they are not opened again.
        by_shape[()] = [(ref.extra, 0, {}) for ref in batch.refs if ref.row in batch.dropped]
    return files + [write_segment(folder, episodes) for episodes in by_shape.values()], new_keys
