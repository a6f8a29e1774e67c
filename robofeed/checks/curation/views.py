"""`shift`: from some episode on, a camera has been moved."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from robofeed.checks.curation.changepoints import best_split, segment
from robofeed.checks.curation.footage import SIDE
from robofeed.checks.curation.peers import Demonstration, number_tasks
from robofeed.checks.curation.series import TINY
from robofeed.checks.curation.shifts import shift_findings
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_LEAST_MOVE, _LEAST_DOUBTFUL_MOVE = 0.012, 0.03
"""Of the picture's size. The second holds for a view that varies anyway, or that changes again."""
_LEAST_CHANGE = 0.04
"""Of the edges' energy."""
_EXPLAINED = 0.45
"""A move must account for this share of the change, which new objects or light do not."""
_NEW_VIEW = 0.5
_FARTHEST = SIDE // 4
_MOST_AVERAGED = 100


def find_moved_cameras(episodes: list[Demonstration], name: str) -> Iterator[Finding]:
    """Compare the backgrounds, and failing that the first frames, which suit a wrist camera."""
    for view in (1, 0):
        edges = _edges(np.array([e.cameras[name].views[view] for e in episodes], np.float32))
        tasks = number_tasks(episodes)
        describe = partial(_describe, edges, tasks, view == 1)
        first, *later = segment(len(episodes), partial(_split, edges, describe))
        moved = [(run, what) for run in later if (what := describe(first, run))]
        for run, what in moved:
            key = episodes[run.start].cameras[name].key
            yield from shift_findings(episodes[run], f"the camera {name} {what}", key=key)
        if moved:
            return


def _edges(pictures: Array) -> Array:
    """Keep what a change of light leaves alone, and let no bright object outweigh the rest."""
    from scipy.ndimage import gaussian_filter

    detail = gaussian_filter(pictures, (0, 0.6, 0.6)) - gaussian_filter(pictures, (0, 2, 2))
    size = np.abs(detail).mean(axis=(1, 2), keepdims=True) + 0.2
    return np.asarray(np.tanh(detail / (2 * size)))


def _split(edges: Array, describe: "partial[str | None]", run: slice) -> int | None:
    at = best_split(edges[run].reshape(run.stop - run.start, -1))
    return (
        at if describe(slice(run.start, run.start + at), slice(run.start + at, run.stop)) else None
    )


def _describe(edges: Array, tasks: Array, fixed: bool, before: slice, after: slice) -> str | None:
    """Say how the view differs between two runs, if it does so by more than within them."""
    old, new = edges[before][-_MOST_AVERAGED:], edges[after][:_MOST_AVERAGED]
    one, other = old.mean(axis=0), new.mean(axis=0)
    within = (old.var(axis=0) * len(old) + new.var(axis=0) * len(new)) / (len(old) + len(new) - 2)
    chance = within * (1 / len(old) + 1 / len(new))
    change = float((np.square(other - one) - chance).mean())
    energy = float((one**2 + other**2 - chance).mean())
    if change < max(_LEAST_CHANGE * energy, 0.5 * within.mean(), 2 * chance.mean(), TINY):
        return None
    steady = 1 / (within + within.mean() + 0.002)  # Where objects come and go, pixels count less.
    (right, down), most, residue = _register(one, other, steady)
    explained = 1 - residue / np.average(np.square(other - one), weights=steady)
    same_task = (np.isin(tasks[after], tasks[before]) & (tasks[after] > 0)).mean() > 0.3
    doubtful = not fixed or within.mean() > 0.1 * energy or after.stop < len(edges)
    least = _LEAST_DOUBTFUL_MOVE if doubtful else _LEAST_MOVE
    # A wrist camera's first view goes with the starting pose, which another task may change.
    if explained > _EXPLAINED and most > least * SIDE and (fixed or same_task):
        if max(abs(right), abs(down)) < most / 2:
            return f"has turned or zoomed: its picture moves by up to {most / SIDE:.0%} of its size"
        across = f"{abs(right) / SIDE:.0%} of its width to the {'right' if right > 0 else 'left'}"
        along = f"{abs(down) / SIDE:.0%} of its height {'down' if down > 0 else 'up'}"
        return f"has moved: its picture lies {across}, and {along}"
    if same_task and fixed and change > max(_NEW_VIEW * energy, 2 * within.mean()):
        return "shows another view, as if it had been moved far or the scene rebuilt"
    return None


def _register(one: Array, other: Array, weights: Array) -> tuple[tuple[float, float], float, float]:
    """Fit an affine motion. Gives its mean shift, its largest, and the mean square that is left."""
    from scipy.ndimage import map_coordinates

    size = (2 * SIDE, 2 * SIDE)
    overlap = np.fft.irfft2(np.fft.rfft2(other, size) * np.fft.rfft2(one, size).conj(), size)
    near = np.roll(overlap, _FARTHEST, (0, 1))[: 2 * _FARTHEST + 1, : 2 * _FARTHEST + 1]
    grid = np.indices(one.shape).reshape(2, -1)
    basis = np.vstack([np.ones(SIDE * SIDE), grid / SIDE - 0.5])
    motion = np.zeros((2, 3))
    motion[:, 0] = np.array(np.unravel_index(near.argmax(), near.shape)) - _FARTHEST
    slopes = np.array(np.gradient(one)).reshape(2, 1, -1)
    design = (slopes * basis).reshape(6, -1)
    for _ in range(8):  # Lucas and Kanade's method.
        places = grid + motion @ basis
        counted = weights.ravel() * ((places >= 0) & (places <= SIDE - 1)).all(axis=0) + TINY
        errors = map_coordinates(other, places, order=1, mode="nearest") - one.ravel()
        normal = (design * counted) @ design.T
        normal += np.eye(6) * (1e-3 * normal.trace() + TINY)
        motion -= np.linalg.solve(normal, design @ (counted * errors)).reshape(2, 3)
    most = float(np.hypot(*(motion @ basis)).max())
    return (motion[1, 0], motion[0, 0]), most, float(np.average(errors**2, weights=counted))
