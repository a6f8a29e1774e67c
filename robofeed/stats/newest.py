"""Find a change that only a dataset's newest episodes show, which its totals would hide."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robofeed.images.frames import Array
from robofeed.stats.cached import CachedSeries

MEASURES = ("mean", "first value", "minimum", "maximum")
"""What is compared of each episode."""

LEAST_SHARE = 0.05
"""The smallest change that counts, as a share of the dimension's range."""

_FEWEST_NEW = 3
_FEWEST_EARLIER = 5
_Z = 4.9  # One test in a million passes this by chance.


class Step(NamedTuple):
    """One of `MEASURES` is higher `by` this much in the last `episodes`."""

    measure: str
    episodes: int
    by: float


def episode_measures(series: CachedSeries, order: Array) -> Iterator[tuple[int, Array]]:
    """Yield each dimension with its [MEASURES, episodes], the episodes in `order`."""
    for group, dimensions in series.groups():
        total = np.zeros((len(group), len(MEASURES), len(order)))
        for moments in series.moments(group):
            first, above_first, _, low, high = moments.swapaxes(0, 1)[:5]
            total += np.stack([first + above_first, first, low, high], axis=1)
        yield from zip(dimensions, total[:, :, order] / max(series.positions, 1), strict=True)


def find_step(measures: Array, most: int, extent: float) -> Step | None:
    """Give the clearest difference between the last episodes, `most` at most, and the others.

    Every split gets a two-sample t-test. The medians must differ too, by `LEAST_SHARE` of the
    dimension's `extent`, so that one odd episode is no change.
    """
    count = measures.shape[1]
    sizes = np.arange(_FEWEST_NEW, min(most, count - _FEWEST_EARLIER) + 1)
    if not len(sizes):
        return None
    centred = measures[:, ::-1] - measures.mean(axis=1, keepdims=True)
    between = centred.cumsum(axis=1)[:, sizes - 1] ** 2 * count / (sizes * (count - sizes))
    squares = np.square(centred).sum(axis=1, keepdims=True)
    explained = np.divide(between, squares, out=np.zeros_like(between), where=squares > 0)
    # Wallace's approximation: t, with its n - 2 degrees of freedom, is then as rare as z.
    needed = -np.expm1(-(_Z**2) / (count - 2.5))
    for row in np.argsort(-explained.max(axis=1), kind="stable"):
        size = int(sizes[explained[row].argmax()])
        newest, earlier = measures[row, -size:], measures[row, :-size]
        by = float(np.median(newest) - np.median(earlier))
        least = max(LEAST_SHARE * extent, abs(newest.mean() - earlier.mean()) / 2)
        if explained[row].max() >= needed and abs(by) > least:
            return Step(MEASURES[row], size, by)
    return None
