"""Find where a sequence of episodes changes for good."""

from collections.abc import Callable

import numpy as np

from robofeed.images.frames import Array

SHORTEST_RUN = 2


def best_split(values: Array) -> int:
    """Give the position that parts [N, F] into the two runs whose means differ most surely."""
    count = len(values)
    sizes = np.arange(SHORTEST_RUN, count - SHORTEST_RUN + 1)
    sums = np.cumsum(values - values.mean(axis=0), axis=0)[sizes - 1]
    return int(sizes[(np.einsum("ij,ij->i", sums, sums) / (sizes * (count - sizes))).argmax()])


def segment(count: int, split: Callable[[slice], int | None], most: int = 32) -> list[slice]:
    """Part `count` episodes into runs, for as long as `split(run)` gives a position within one.

    A change that is later undone hides in the whole, so the parts of a run are tried too.
    """
    edges, waiting = [0, count], [slice(0, count)]
    while waiting and len(edges) <= most:
        run = waiting.pop(0)
        third = (run.stop - run.start) // 3
        parts = [run, slice(run.start, run.stop - third), slice(run.start + third, run.stop)]
        for part in parts[: 3 if third > 2 * SHORTEST_RUN else 1]:
            if part.stop - part.start > 2 * SHORTEST_RUN and (at := split(part)) is not None:
                edges.append(edge := part.start + at)
                waiting += [slice(run.start, edge), slice(edge, run.stop)]
                break
    edges.sort()
    return list(map(slice, edges, edges[1:]))
