"""Bring the values of every episode of a dataset into the cache, reading only what is new."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, Progress, View
from robofeed.errors import DataError, combine_faults, detached
from robofeed.formats.base import EXCLUDE_FIX, Entry, Part
from robofeed.images.frames import Array
from robofeed.recipes.vectors import Vectors
from robofeed.stats import quantiles
from robofeed.stats.extract import Extraction
from robofeed.stats.moments import MOMENTS, Merged, merge
from robofeed.stats.quantiles import Columns
from robofeed.stats.segments import SUFFIX, Segment, read_segment, write_segment
from robofeed.support.files import hash_text
from robofeed.support.workers import map_short_batches, retry_part

_SEGMENT_BYTES = 2 << 20
_BLOCK_VALUES = 1 << 20

Extracted = tuple[int, int, dict[str, Vectors]]
Faults = dict[str, DataError]
"""By the episode's id."""


@dataclass(frozen=True)
class Gathered:
    """A dataset's values: segments, each with a mask of its episodes that count."""

    segments: Sequence[tuple[Segment, Array]]
    skipped: Faults

    @property
    def steps(self) -> Array:
        return np.concatenate([segment.steps[chosen] for segment, chosen in self.segments])

    @property
    def shapes(self) -> dict[str, tuple[tuple[int, ...], int]]:
        """The dimensions and the width of each series."""
        return _shapes(self.segments[0][0])

    def rows(self, name: str) -> Array:
        return np.concatenate([s.series[name].rows[chosen] for s, chosen in self.segments])

    def groups(self, name: str) -> Iterator[range]:
        """Cut a series' columns into runs that fit in memory together, or else are single."""
        rows, total = self.rows(name), len(self.shapes[name][0])
        step = max(1, quantiles.IN_MEMORY_VALUES // int(rows.sum() + MOMENTS * len(rows)))
        return (range(first, min(first + step, total)) for first in range(0, total, step))

    def merged(self, name: str, columns: range) -> Merged:
        rows, start = self.rows(name), 0
        moments = np.empty((len(columns), MOMENTS, len(rows)))
        for segment, chosen in self.segments:
            own = segment.moments(name, columns, chosen)
            moments[:, :, start : start + own.shape[2]] = own
            start += own.shape[2]
        return merge(moments, rows)

    def columns(self, name: str, columns: range) -> Columns:
        def blocks() -> Iterator[Array]:
            for segment, chosen in self.segments:
                values = segment.values(name, columns, chosen)
                for start in range(0, values.shape[1], _BLOCK_VALUES):
                    yield values[:, start : start + _BLOCK_VALUES]

        return Columns(blocks, int(self.rows(name).sum()))


def gather(
    listing: Listing,
    extract: Extraction,
    folder: Path,
    *,
    skip_faults: bool,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Gathered:
    """Find each episode in the folder's segments, and add segments for those that are not."""
    wanted = _Wanted(listing)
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

    missing = wanted.unclaimed()
    batches, workers = missing.batches(n_workers)
    total, done = missing.episodes, 0
    skipped: Faults = {}
    work = partial(_gather_batch, extract, listing.view, folder)
    for index, (files, faults) in map_short_batches(work, batches, workers):
        if faults and not skip_faults:
            raise combine_faults(faults.values())
        skipped |= faults
        for file in files:
            if segment := read_segment(file, verify=False):
                take(segment)
        done += sum(len(part.entries) for part in batches[index])
        if progress:
            progress(done, total)

    if not segments:
        nothing = DataError(f"{listing.path}: no episode is left.", fix="Check the selection.")
        raise combine_faults([nothing, *skipped.values()])
    alike, odd = _part_by_shape(listing, segments)
    if odd and not skip_faults:
        raise combine_faults(odd.values())
    return Gathered(alike, dict(sorted((skipped | odd).items())))


class _Wanted:
    """The episodes of a listing, each until a segment is found to hold it."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        keys = (_key(part, entry) for part, entry in listing.places())
        self._keys = np.fromiter(keys, np.uint64, listing.episodes)
        self._keys.sort()
        self._left = np.ones(len(self._keys), bool)

    def claim(self, keys: Array) -> Array:
        """Tell which of these episodes were still wanted."""
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        at = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        chosen: Array = (self._keys[at] == keys) & self._left[at]
        self._left[at[chosen]] = False
        return chosen

    def unclaimed(self) -> Listing:
        if self._left.all():
            return self._listing
        left = set(self._keys[self._left].tolist())
        return self._listing.where(lambda part, entry: _key(part, entry) in left)


def _key(part: Part, entry: Entry) -> int:
    return hash_text(f"{part.fingerprint}\n{entry.id}")


def _shapes(segment: Segment) -> dict[str, tuple[tuple[int, ...], int]]:
    return {name: (series.dimensions, series.width) for name, series in segment.series.items()}


def _part_by_shape(
    listing: Listing, segments: list[tuple[Segment, Array]]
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
    odd = {
        entry.id: DataError(f"{part.read(entry).origin}: {causes[key]}.", fix=EXCLUDE_FIX)
        for part, entry in listing.places()
        if (key := _key(part, entry)) in causes
    }
    return alike, odd


def _gather_batch(
    extract: Extraction, view: View, folder: Path, parts: Sequence[Part]
) -> tuple[list[Path], Faults]:
    files: list[Path] = []
    faults: Faults = {}
    by_shape: dict[tuple[object, ...], list[Extracted]] = {}
    size = 0
    for part in parts:
        for entry in part.entries:
            episode = view.episode(part, entry)  # Named, so that the file stays open for the next.
            try:
                series = retry_part(partial(_extract, extract, view, episode))
            except DataError as fault:
                faults[entry.id] = detached(fault)
                continue
            extracted = _key(part, entry), len(episode) if series else 0, series
            by_shape.setdefault(tuple(v.dimensions for v in series.values()), []).append(extracted)
            size += sum(vectors.values.nbytes for vectors in series.values())
            if size > _SEGMENT_BYTES:
                files += [write_segment(folder, episodes) for episodes in by_shape.values()]
                by_shape, size = {}, 0
    files += [write_segment(folder, episodes) for episodes in by_shape.values()]
    return files, faults


def _extract(extract: Extraction, view: View, episode: Episode) -> dict[str, Vectors]:
    return extract(episode) if view.keeps(episode) else {}
