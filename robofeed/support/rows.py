"""A long list of small rows, in some tens of bytes a row where Python's objects take hundreds.

Even a forked worker would soon have its own copy of such objects, as the collector writes on each.
"""

import heapq
import json
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar, overload

Item = TypeVar("Item")
Row = list[Any]
"""Text, whole numbers, and lists of those."""

BLOCK = 128
_SORTED_AT_ONCE = 16384


def _one(_: Row) -> int:
    return 1


class Rows:
    """Rows in compressed blocks. The last few stay as they are, so a short list costs nothing."""

    def __init__(self, rows: Iterable[Row], weigh: Callable[[Row], int] = _one) -> None:
        self.starts = [0]
        """The index of each block's first row."""
        self._blocks: list[bytes] = []
        self._tail: list[Row] = []
        self._opened: tuple[int, list[Row]] = -1, []
        self._weigh, self._weight = weigh, 0
        self.extend(rows)

    def extend(self, rows: Iterable[Row]) -> None:
        weigh, weight = self._weigh, self._weight
        for row in rows:
            if weight >= BLOCK:
                self._blocks.append(zlib.compress(json.dumps(self._tail, default=int).encode(), 1))
                self.starts.append(self.starts[-1] + len(self._tail))
                self._tail, weight = [], 0
            self._tail.append(row)
            weight += weigh(row)
        self._weight = weight

    def __len__(self) -> int:
        return self.starts[-1] + len(self._tail)

    def __iter__(self) -> Iterator[Row]:
        for number in range(len(self.starts)):
            yield from self.block(number)

    def __getitem__(self, index: int) -> Row:
        index = range(len(self))[index]
        number = bisect_right(self.starts, index) - 1
        return self.block(number)[index - self.starts[number]]

    def block(self, number: int) -> list[Row]:
        if number == len(self._blocks):
            return self._tail
        opened = self._opened  # Taken once, as another thread may open another block.
        if opened[0] != number:
            opened = self._opened = number, json.loads(zlib.decompress(self._blocks[number]))
        return opened[1]


class OnDemand(Sequence[Item]):
    """What `map` gives, as a sequence: each item is made anew when it is asked for."""

    def __init__(self, make: Callable[[Any], Item], sources: Sequence[Any]) -> None:
        self._make = make
        self._sources = sources

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._sources)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return list(map(self._make, self._sources[index]))
        return self._make(self._sources[index])


def in_order(rows: Iterator[Row], key: Callable[[Row], Any]) -> Iterable[Row]:
    """Sort rows, with only so many unpacked at once."""
    runs: list[Iterable[Row]] = []
    while len(run := sorted(islice(rows, _SORTED_AT_ONCE), key=key)) == _SORTED_AT_ONCE:
        runs.append(Rows(run))
        del run
    return heapq.merge(*runs, run, key=key) if runs else run
