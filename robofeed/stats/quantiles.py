"""Exact quantiles of columns of any length, in bounded memory.

A short column is sorted. A long one uses radix selection: each pass counts the next bits of the
remaining candidates, until they are few enough to sort.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robofeed.images.frames import Array

IN_MEMORY_VALUES = 4_000_000

_FIRST_BITS = 18
_LATER_BITS = 11
_FINISH_COST = 8
"""Memory per value in `_finish`, as a multiple of that in a sorted column."""
_SIGN = np.uint64(1 << 63)


class Columns(NamedTuple):
    """Some dimensions of one dataset, re-readable in blocks [D, rows].

    With more than `IN_MEMORY_VALUES` rows, D must be 1. Blocks may be sorted in place.
    """

    blocks: Callable[[], Iterator[Array]]
    size: int

    def in_memory(self) -> "Columns":
        """Read and sort the columns once, if they are short enough."""
        if self.size > IN_MEMORY_VALUES or isinstance(self, _Sorted):
            return self
        values = _joined(self.blocks(), self.size)
        values.sort()
        return _Sorted(lambda: iter([values]), self.size)


class _Sorted(Columns):
    """Columns in one sorted block."""


def _joined(blocks: Iterator[Array], size: int) -> Array:
    """Concatenate blocks, holding one at a time. Some may be float32, and others float64."""
    first = next(blocks)
    if (end := first.shape[1]) == size:
        return first
    values = np.empty((len(first), size), first.dtype)
    values[:, :end] = first
    for block in blocks:
        if block.itemsize > values.itemsize:
            narrow, values = values, np.empty(values.shape, block.dtype)
            values[:, :end] = narrow[:, :end]
        values[:, end : (end := end + block.shape[1])] = block
    return values


def quantiles(columns: Columns, levels: Sequence[float]) -> Array:
    """Return `np.quantile` in float64, as [levels, D]."""
    positions = np.asarray(levels, np.float64) * (columns.size - 1)
    below = np.floor(positions)
    ranks = np.concatenate([below, np.minimum(below + 1, columns.size - 1)])
    if isinstance(columns := columns.in_memory(), _Sorted):
        picked = next(columns.blocks()).T[ranks.astype(np.int64)].astype(np.float64)
    else:
        picked = _select([columns], [1.0], ranks + 1)[:, None]
    low, high = picked[: len(levels)], picked[len(levels) :]
    share = (positions - below)[:, None]
    return (
        np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share)) + 0.0
    )


def weighted_quantiles(
    columns: Sequence[Columns], shares: Sequence[float], levels: Sequence[float]
) -> Array:
    """Return weighted quantiles (`inverted_cdf`) of one dimension over several datasets."""
    weights = [share / column.size for column, share in zip(columns, shares, strict=True)]
    # A hair lower, so that rounding cannot carry a level past a value that meets it exactly.
    targets = np.asarray(levels, np.float64) * sum(shares) * (1 - 1e-12)
    return _select(columns, weights, targets) + 0.0


def histogram(columns: Columns, low: Array, high: Array, bins: int) -> Array:
    """Count the values in equal bins, as [D, bins]; the last bin includes its upper edge."""
    edges = np.arange(1, bins) * ((high - low) / bins)[:, None] + low[:, None]
    below = np.zeros((len(edges), bins + 1), np.int64)
    below[:, -1] = columns.size
    for block in columns.blocks():
        ordered = block if isinstance(columns, _Sorted) else np.sort(block)
        below[:, 1:-1] += [
            column.searchsorted(own) for column, own in zip(ordered, edges, strict=True)
        ]
    return np.diff(below)


def _select(columns: Sequence[Columns], weights: Sequence[float], targets: Array) -> Array:
    """Find the smallest values at which the running weight reaches each target."""
    prefixes, known = np.zeros(len(targets), np.uint64), 0
    targets, left = targets.copy(), sum(column.size for column in columns)
    while left > IN_MEMORY_VALUES // _FINISH_COST and known < 64:
        bits = min(_LATER_BITS if known else _FIRST_BITS, 64 - known)
        groups, group_of = np.unique(prefixes, return_inverse=True)
        counts = np.zeros((len(groups), 1 << bits), np.int64)
        masses = np.zeros(counts.shape)
        for column, weight in zip(columns, weights, strict=True):
            own = np.zeros(counts.size, np.int64)
            for keys, group in _candidates(column, groups, known):
                digits = (keys >> np.uint64(64 - known - bits)).view(np.int64) & ((1 << bits) - 1)
                np.add.at(own, digits + (group << bits), 1)
            counts += own.reshape(counts.shape)
            masses += own.reshape(counts.shape) * weight
        chosen, occupied_in = set(), [np.flatnonzero(row) for row in counts]
        for index, group in enumerate(group_of):
            occupied = occupied_in[group]
            at, targets[index] = _reach(masses[group, occupied], targets[index])
            prefixes[index] = int(prefixes[index]) << bits | int(occupied[at])
            chosen.add((group, occupied[at]))
        known, left = known + bits, sum(int(counts[place]) for place in chosen)
    if known < 64:
        prefixes = _finish(columns, weights, targets, prefixes, known)
    return np.where(prefixes >= _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float64)


def _finish(
    columns: Sequence[Columns],
    weights: Sequence[float],
    targets: Array,
    prefixes: Array,
    known: int,
) -> Array:
    """Sort the remaining candidates, and return the full 64-bit key for each target."""
    groups = np.unique(prefixes)
    tallies = [
        np.unique(
            np.concatenate([keys for keys, _ in _candidates(column, groups, known)]),
            return_counts=True,
        )
        for column in columns
    ]
    keys = np.concatenate([distinct for distinct, _ in tallies])
    masses = np.concatenate([n * w for (_, n), w in zip(tallies, weights, strict=True)])
    order = np.argsort(keys, kind="stable")
    keys, masses = keys[order], masses[order]
    heads = keys >> np.uint64(64 - known) if known else np.zeros(len(keys), np.uint64)
    found = np.empty(len(targets), np.uint64)
    for prefix in groups:
        start, stop = np.searchsorted(heads, prefix), np.searchsorted(heads, prefix, "right")
        wanted = prefixes == prefix
        at = np.searchsorted(np.cumsum(masses[start:stop]), targets[wanted])
        found[wanted] = keys[np.minimum(start + at, stop - 1)]
    return found


def _reach(masses: Array, target: float) -> tuple[int, float]:
    """Return the index where the cumulative sum reaches `target`, and the remainder."""
    running = np.cumsum(masses)
    at = min(int(np.searchsorted(running, target)), len(masses) - 1)
    return at, target - (running[at - 1] if at else 0.0)


def _candidates(column: Columns, groups: Array, known: int) -> Iterator[tuple[Array, Array | int]]:
    """Yield the keys whose first `known` bits are one of `groups`, and which one."""
    wanted = np.zeros(1 << _FIRST_BITS, bool)
    if known:
        wanted[groups >> np.uint64(known - _FIRST_BITS)] = True
    for (block,) in column.blocks():
        # As unsigned integers in this form, floats sort in their own order.
        signed = block.astype(np.float64).view(np.int64)
        keys = (signed ^ (signed >> 63 | np.int64(-(1 << 63)))).view(np.uint64)
        if not known:
            yield keys, 0
            continue
        keys = keys[wanted[(keys >> np.uint64(64 - _FIRST_BITS)).view(np.int64)]]
        heads = keys >> np.uint64(64 - known)
        group = np.minimum(np.searchsorted(groups, heads), len(groups) - 1)
        matches = groups[group] == heads
        yield keys[matches], group[matches]
