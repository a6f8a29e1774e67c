"""A coarse optical flow: which way each part of a camera's picture moves, and how far."""

import numpy as np

from robofeed.checks.curation.series import TINY, softened
from robofeed.images.frames import Array

_CELLS = 6
"""Along each side of the picture."""
_DAMPING = 0.1
"""Of the cells' mean contrast. It keeps a blank cell's flow near zero."""
_UNITS = 64
"""To a pixel of the thumbnail."""


def flow_stride(steps: int) -> int:
    """Give the number of frames to average, since slow motion drowns in a single frame's noise."""
    return min(max(round(steps / 100), 1), 3)


def measure_flow(thumbnails: Array) -> Array:
    """Give the flow from each `flow_stride` of [steps, side, side] to the next, by Lucas-Kanade."""
    stride, side = flow_stride(len(thumbnails)), thumbnails.shape[1]
    whole = thumbnails[: len(thumbnails) // stride * stride]
    pictures = whole.reshape(-1, stride, side * side).sum(axis=1, dtype="f4")
    pictures /= pictures.mean(axis=1, keepdims=True) + 1
    # The edges of a still background would outvote those of the arm.
    pictures = softened(pictures - pictures.mean(axis=0)).reshape(-1, side, side)
    both, dt = pictures[1:] + pictures[:-1], np.diff(pictures, axis=0)[:, 1:-1, 1:-1]
    dx, dy = both[:, 1:-1, 2:] - both[:, 1:-1, :-2], both[:, 2:, 1:-1] - both[:, :-2, 1:-1]
    places = (np.arange(side - 2) + 0.5) * _CELLS / (side - 2) - 0.5
    windows = (1 - np.abs(places - np.arange(_CELLS)[:, None])).clip(0).astype("f4")
    xx, yy, xy, xt, yt = (
        (windows @ (a * b) @ windows.T).reshape(len(dt), -1)
        for a, b in ((dx, dx), (dy, dy), (dx, dy), (dx, dt), (dy, dt))
    )
    damping = _DAMPING * (xx + yy).mean(axis=1, keepdims=True) / 2 + np.float32(TINY)
    xx, yy = xx + damping, yy + damping
    # `dx` and `dy` span two pixels of two pictures, and so are four times the gradient.
    flow = 4 * np.hstack([xy * yt - yy * xt, xy * xt - xx * yt]) / np.tile(xx * yy - xy**2, 2)
    return np.asarray((flow * _UNITS).round().clip(-127, 127), np.int8)
