"""Small numerical helpers for series whose first axis is time or episodes."""

import numpy as np

from robofeed.images.frames import Array

TINY = 1e-12
MAD_TO_SD = 1.4826


def smoothed(values: Array, width: int) -> Array:
    """Average over a centred window of an odd width, which narrows at both ends."""
    sums = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values - values[0], axis=0)])
    steps = np.arange(len(values))
    starts, stops = (steps - width // 2).clip(0), (steps + width // 2 + 1).clip(max=len(values))
    counts = (stops - starts).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[0] + (sums[stops] - sums[starts]) / counts)


def softened(values: Array) -> Array:
    """Average each row with its neighbours, which count half as much."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    return np.asarray((padded[:-2] + padded[2:]) / 4 + values / 2)


def median(values: Array) -> Array:
    """Give the median along the first axis, several times as fast as NumPy on small arrays."""
    ordered = np.sort(values, axis=0)
    return np.asarray((ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2)


def robust_sd(values: Array) -> Array:
    """Estimate the standard deviation along the first axis, whatever a few outliers hold."""
    return MAD_TO_SD * median(np.abs(values - median(values)))


def runs(mask: Array) -> list[tuple[int, int]]:
    """Give the start and the stop of each run of true values."""
    padded = np.concatenate([[False], mask, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1]).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def figure(value: float | Array) -> str:
    """Write three significant digits, or a whole number in full."""
    return f"{value:.0f}" if 100 <= abs(float(value)) < 1e9 else f"{value:.3g}"


def ranked(excess: float, least: float, most: float) -> float:
    """Turn a multiple of a rule's threshold into a score: `least` at 1, and rising to `most`."""
    return round(float(least + (most - least) * (1 - 1 / max(excess, 1))), 3)
