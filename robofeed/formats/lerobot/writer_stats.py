"""The per-episode and dataset-wide statistics in a LeRobot dataset's `meta` folder."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from robofeed.images.frames import Array

Stats = dict[str, Any]
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
SAMPLED_FRAMES = 16
"""Frames sampled per episode for the image statistics."""
MOST_QUANTILE_VALUES = 32_000_000
"""A larger column's quantiles come from a seeded sample of this size."""

_LEVELS = 256
_SAMPLED_SIDE = 120


def of_values(values: Array) -> Stats:
    """Summarise rows. A scalar column counts as a vector of width 1."""
    rows = values[:, None] if values.ndim == 1 else values
    return moments(rows) | quantiles(rows)


def moments(rows: Array) -> Stats:
    rows = rows.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        found = {name: getattr(rows, name)(axis=0) for name in ("min", "max", "mean", "std")}
    return {**{k: v.tolist() for k, v in found.items()}, "count": [len(rows)]}


def quantiles(rows: Array) -> Stats:
    with np.errstate(invalid="ignore"):
        found = np.quantile(rows.astype(np.float64), list(QUANTILES.values()), axis=0)
    return dict(zip(QUANTILES, found.tolist(), strict=True))


def quantiles_of_pieces(pieces: Sequence[Array]) -> Stats:
    """Return the quantiles over all pieces, concatenating one column at a time to save memory."""
    shape = pieces[0].shape[1:]
    columns = [
        quantiles(np.concatenate([piece[(slice(None), *index)] for piece in pieces]))
        for index in np.ndindex(shape)
    ]
    return {name: np.reshape([c[name] for c in columns], shape).tolist() for name in QUANTILES}


def pooled(episodes: Sequence[Stats]) -> Stats:
    """Merge episodes' statistics, except quantiles, which cannot be merged."""
    low, high, means, stds = (
        np.array([e[k] for e in episodes]) for k in ("min", "max", "mean", "std")
    )
    counts = [episode["count"][0] for episode in episodes]
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.average(means, axis=0, weights=counts)
        variance = np.average(stds**2 + (means - mean) ** 2, axis=0, weights=counts)
    found = {"min": low.min(0), "max": high.max(0), "mean": mean, "std": np.sqrt(variance)}
    return {**{name: value.tolist() for name, value in found.items()}, "count": [sum(counts)]}


def sampled_steps(steps: int) -> set[int]:
    return set(np.linspace(0, steps - 1, min(steps, SAMPLED_FRAMES)).round().astype(int).tolist())


def of_depth(frames: Iterable[Array], unit: float) -> Stats:
    """Summarise the finite values of depth frames, times `unit`, in the shape [1, 1, 1]."""
    pieces = [_thinned(frame).ravel() for frame in frames]
    values = np.concatenate(pieces).astype(np.float64) * unit
    finite = values[np.isfinite(values)]
    found = of_values(finite if len(finite) else np.zeros(1))
    return {**{name: [[value]] for name, value in found.items()}, "count": [len(pieces)]}


def _thinned(frame: Array) -> Array:
    stride = max(1, min(frame.shape[:2]) // _SAMPLED_SIDE)
    return frame[::stride, ::stride]


def colour_shares(frames: Iterable[Array]) -> Array:
    """Return each channel's normalised histogram."""
    counts = np.zeros((3, _LEVELS))
    for frame in frames:
        for channel in range(3):
            levels = _thinned(frame)[..., channel].ravel()
            counts[channel] += np.bincount(levels, minlength=_LEVELS)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def of_colours(weights: Array, count: int) -> Stats:
    """Turn channel histograms into statistics of shape [3, 1, 1], scaled to 0–1."""
    shares, levels = weights / weights.sum(axis=1, keepdims=True), np.linspace(0, 1, _LEVELS)
    mean, seen = shares @ levels, np.where(shares > 0, levels, np.nan)
    found = {
        "min": np.nanmin(seen, axis=1),
        "max": np.nanmax(seen, axis=1),
        "mean": mean,
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
        **{
            name: levels[(shares.cumsum(axis=1) >= q).argmax(axis=1)]
            for name, q in QUANTILES.items()
        },
    }
    return {**{name: v.reshape(3, 1, 1).tolist() for name, v in found.items()}, "count": [count]}
