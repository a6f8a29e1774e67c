"""Read one series of a dataset back from its segments, a few columns at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robofeed.images.frames import Array
from robofeed.stats import quantiles
from robofeed.stats.moments import MOMENTS, Merged, merge, merge_equal
from robofeed.stats.quantiles import Columns
from robofeed.stats.segments import Segment

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class CachedSeries:
    """A series' columns. Of chunks, a column holds the values at all `positions`."""

    segments: Sequence[tuple[Segment, Array]]
    """Each with a mask of its episodes that count."""
    name: str
    dimensions: tuple[int, ...]
    width: int
    positions: int
    """The rows of a chunk, or 0."""

    def by_position(self) -> "CachedSeries":
        """View chunks [H, width] as vectors of H·width dimensions."""
        starts = range(0, self.positions * self.width, self.width)
        dimensions = tuple(start + own for start in starts for own in self.dimensions)
        return replace(self, dimensions=dimensions, width=len(starts) * self.width, positions=0)

    @cached_property
    def rows(self) -> Array:
        """Of each episode."""
        return np.concatenate([s.series[self.name].rows[chosen] for s, chosen in self.segments])

    @property
    def size(self) -> int:
        """The values in a column."""
        return int(self.rows.sum()) * max(self.positions, 1)

    def groups(self) -> Iterator[tuple[range, list[int]]]:
        """Cut the columns into runs that fit in memory, or are single, with their dimensions."""
        step = max(1, quantiles.IN_MEMORY_VALUES // (self.size + MOMENTS * len(self.rows)))
        for first in range(0, len(self.dimensions), step):
            dimensions = list(self.dimensions[first : first + step])
            yield range(first, first + len(dimensions)), dimensions

    def moments(self, columns: range) -> Iterator[Array]:
        """Yield [columns, MOMENTS, episodes], for each position."""
        for run in self._runs(columns):
            moments, start = np.empty((len(run), MOMENTS, len(self.rows))), 0
            for segment, chosen in self.segments:
                own = segment.moments(self.name, run, chosen)
                moments[:, :, start : start + own.shape[2]] = own
                start += own.shape[2]
            yield moments

    def merged(self, columns: range) -> Merged:
        parts = [merge(moments, self.rows) for moments in self.moments(columns)]
        return parts[0] if len(parts) == 1 else merge_equal(parts)

    def columns(self, columns: range) -> Columns:
        runs = self._runs(columns)

        def blocks() -> Iterator[Array]:
            for segment, chosen in self.segments:
                stored = len(columns) * int(segment.series[self.name].rows.sum())
                at_once = max(1, _BLOCK_VALUES // stored)
                for first in range(0, len(runs), at_once):
                    values = segment.values(self.name, runs[first : first + at_once], chosen)
                    for start in range(0, values.shape[1], _BLOCK_VALUES):
                        yield values[:, start : start + _BLOCK_VALUES]

        return Columns(blocks, self.size)

    def _runs(self, columns: range) -> list[range]:
        """Give the stored columns of each position."""
        starts = np.arange(max(self.positions, 1)) * len(self.dimensions)
        return [range(start + columns.start, start + columns.stop) for start in starts]
