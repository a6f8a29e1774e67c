"""An episode's action chunks, made a few positions at a time so that they are never all held."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.vectors import Vectors
from robofeed.images.frames import Array
from robofeed.transforms.actions import ActionChunks

_BLOCK_VALUES = 1 << 20


class Chunks(NamedTuple):
    """The chunk at each step of an episode. The first three members are the action's."""

    values: Array
    dimensions: tuple[int, ...]
    width: int
    transform: ActionChunks
    state: Array
    left: Array
    """For each step, the number of steps from it to the next cut or the end."""


Extracted = Vectors | Chunks


def positions_of(series: Extracted) -> int:
    """Give the rows of a chunk, or 0 for a series that is not cut into chunks."""
    return series.transform.length if isinstance(series, Chunks) else 0


def stored_type(episodes: Sequence[Extracted]) -> np.dtype[Any]:
    first = episodes[0]
    computed = isinstance(first, Chunks) and (first.transform.relative or first.transform.deltas)
    narrow = all(np.can_cast(kind, np.float32) for kind in {e.values.dtype for e in episodes})
    return np.dtype("<f4" if narrow and not computed else "<f8")


def column_blocks(episodes: Sequence[Extracted]) -> Iterator[Array]:
    """Yield the joined episodes' columns, as [some, N]: of chunks, all D for each position in turn.

    The episodes' chunks must share one transform.
    """
    first, dtype = episodes[0], stored_type(episodes)
    columns = np.empty((len(first.dimensions), sum(len(e.values) for e in episodes)), dtype)
    np.concatenate([episode.values for episode in episodes], out=columns.T)
    if not isinstance(first, Chunks):
        yield columns
        return
    action, steps = np.ascontiguousarray(columns.T), np.arange(columns.shape[1])
    state = np.concatenate([e.state for e in episodes if isinstance(e, Chunks)], dtype=np.float64)
    stops = steps + np.concatenate([e.left for e in episodes if isinstance(e, Chunks)])
    length, at_once = first.transform.length, max(1, _BLOCK_VALUES // action.size)
    for start in range(0, length, at_once):
        positions = range(start, min(start + at_once, length))
        chunks = first.transform.apply(action, state, steps, stops, positions)
        yield np.ascontiguousarray(chunks.reshape(len(steps), -1).T)
