"""Per-episode moments in float64, and an order-independent merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robofeed.images.frames import Array

TINY = 1e-8
"""RDT's threshold for zero. Values above it are counted separately."""

MOMENTS = 7
"""Rows of `episode_moments`: first value, mean minus first value, sum of squared deviations,
minimum, maximum, non-zero count, and count above `TINY`."""

_BLOCK_VALUES = 1 << 14


class Merged(NamedTuple):
    """The moments of some dimensions, each as [D]."""

    mean: Array
    std: Array
    min: Array
    max: Array
    rms: Array
    nonzero: Array
    above_tiny: Array


@np.errstate(over="ignore", invalid="ignore")  # Overflow is reported after the merge.
def episode_moments(columns: Array, rows: Array) -> Array:
    """Reduce concatenated episodes [D, N] to moments [D, MOMENTS, episodes]."""
    # Flat, so that an episode is summed in the same way whatever lies beside it.
    values, sizes = columns.ravel(), np.tile(rows, len(columns))
    starts = np.cumsum(sizes) - sizes
    # Sums start from the episode's first value, so a joint at 1000 ± 0.001 loses no digit.
    origins, means, squares = values[starts].astype(np.float64), *np.empty((2, len(sizes)))
    lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    step = len(rows) * max(1, _BLOCK_VALUES // columns.shape[1])
    counts = np.array([sizes, sizes])
    for first in range(0, len(sizes), step):
        these = slice(first, first + step)
        own, within = sizes[these], starts[these] - starts[first]
        block = values[starts[first] :][: within[-1] + own[-1]]
        if not np.abs(block).min() > TINY:
            counts[:, these] = _counts((block != 0, np.abs(block) > TINY), within)
        deviations = origins[these].repeat(own)
        np.subtract(block, deviations, out=deviations)
        means[these] = np.add.reduceat(deviations, within) / own
        deviations -= means[these].repeat(own)
        squares[these] = np.add.reduceat(np.square(deviations, out=deviations), within)
    found = np.reshape((origins, means, squares, lows, highs, *counts), (MOMENTS, len(columns), -1))
    return np.ascontiguousarray(found.swapaxes(0, 1))


def _counts(flags: tuple[Array, ...], starts: Array) -> tuple[Array, ...]:
    return tuple(np.add.reduceat(each, starts, dtype=np.int64) for each in flags)


@np.errstate(over="ignore", invalid="ignore")
def merge(moments: Array, rows: Array) -> Merged:
    """Merge [D, MOMENTS, episodes]. A constant gets its exact value and a std of 0."""
    origins, means, squares, lows, highs, nonzero, above_tiny = moments.swapaxes(0, 1)
    count, low, high = int(rows.sum()), lows.min(axis=1), highs.max(axis=1)
    centre = np.clip(_total(rows * (origins + means)) / count, low, high)
    offsets = (origins - centre[:, None]) + means
    correction = _total(rows * offsets) / count
    variance = (_total(squares) + _total(rows * (offsets - correction[:, None]) ** 2)) / count
    mean, std = centre + correction, np.sqrt(variance)
    counts = nonzero.sum(axis=1), above_tiny.sum(axis=1)
    return Merged(mean + 0.0, std, low + 0.0, high + 0.0, np.hypot(mean, std), *counts)


@np.errstate(over="ignore", invalid="ignore")
def merge_equal(parts: Sequence[Merged]) -> Merged:
    """Merge parts that have equally many values."""
    mean, std, low, high, _, nonzero, above_tiny = np.moveaxis(np.array(parts), 0, -1)
    moments = np.stack([mean, np.zeros_like(mean), std**2, low, high, nonzero, above_tiny], axis=1)
    return merge(moments, np.ones(len(parts)))


def is_flat(centre: Array, spread: Array) -> Array:
    """Whether each spread is within float32 rounding error of zero."""
    return np.asarray(spread <= TINY + 2.0**-23 * np.abs(centre))


def _total(terms: Array) -> Array:
    ordered = np.array(terms, order="C")
    ordered.sort()  # So that the rounding is the same in any order of episodes.
    return np.asarray(ordered.sum(axis=1))
