"""Two ways to time a camera against the joints. Each gives a match for every lag.

By speed: a picture changes more when the joints move faster. That holds in any scene, and it shows
a lag that all episodes share. By pose: a regression learns from other episodes to read the joints
from the picture. That is sharper where the motion is smooth, but it learns a shared lag too.
"""

from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.footage import glimpse_steps
from robofeed.checks.curation.series import TINY, smoothed, softened
from robofeed.images.frames import Array

LONGEST = 30
LAGS = np.arange(-LONGEST, LONGEST + 1)
FOLDS = 6
_FEW = 10
_RIDGE = 0.1


class Clip(NamedTuple):
    """One camera in one episode."""

    change: Array
    """Of the picture, from each step to the next."""
    velocity: Array
    """Of the joints, in units of their usual ranges."""
    glimpses: Array


class SpeedModel:
    """Predicts how much a picture changes from the squares of the joints' velocities."""

    def __init__(self, clips: list[Clip], lags: Array, *, held_out: bool = True) -> None:
        features = [_squares(clip.velocity) for clip in clips]
        seen = [_later(_excess(clip), lags[[n]])[0] for n, clip in enumerate(clips)]
        # Among few episodes, one would bend the fit to itself, and so each is left out of its own.
        everyone = range(len(clips))
        few = held_out and 2 < len(clips) <= _FEW
        groups = [[n for n in everyone if n != out] for out in everyone] if few else [[*everyone]]
        self._weights = [
            _fit_positive(*(np.concatenate([each[n] for n in group]) for each in (features, seen)))
            for group in groups
        ]

    def match(self, clip: Clip, number: int) -> Array:
        """Give the correlation at each of `LAGS`, slow trends aside."""
        predicted = _squares(clip.velocity) @ self._weights[number % len(self._weights)] + 1e-6
        both = np.log(np.array([_excess(clip), predicted], "f8").T)
        seen, expected = (both - smoothed(both, len(both) // 4 * 2 + 1)).T
        return _correlations(_later(seen, LAGS)[..., None], expected[:, None], len(both))


class PoseModel:
    """Reads the joints from small pictures. No episode is judged by a fit that has seen it."""

    def __init__(self, clips: list[Clip], lags: Array) -> None:
        pictures = np.array([_pictures(clip) for clip in clips])
        poses = np.array([_poses(clip, lags[[n]])[0] for n, clip in enumerate(clips)])
        folds, self._readers = np.arange(len(clips)) % FOLDS, []
        for fold in range(min(FOLDS, len(clips))):
            x, y = (np.concatenate(each[folds != fold]) for each in (pictures, poses))
            gram = x.T @ x
            gram += np.eye(len(gram)) * (_RIDGE * gram.trace() / len(gram) + 1e-9)
            self._readers.append(np.linalg.solve(gram, x.T @ y).astype("f4"))
        read = np.concatenate(
            [own @ self._readers[f] for own, f in zip(pictures, folds, strict=True)]
        )
        # A camera shows some joints better than others: weigh each direction by its error.
        shown = np.linalg.lstsq(true := np.concatenate(poses), read, rcond=0.01)[0]
        errors = read - true @ shown
        spread = errors.T @ errors / len(errors)
        spread += np.eye(len(spread)) * (_RIDGE * spread.trace() / len(spread) + 1e-9)
        self._weights = np.linalg.inv(np.linalg.cholesky(spread)).T
        self._shown = shown @ self._weights

    def match(self, clip: Clip, fold: int) -> Array:
        read = _pictures(clip) @ self._readers[fold % len(self._readers)] @ self._weights
        return _correlations(_poses(clip, LAGS) @ self._shown, read, len(clip.change))


def _fit_positive(features: Array, values: Array) -> Array:
    """Fit positive weights for the least relative error, as the slow moments tell the most."""
    sizes = features.mean(axis=0) + np.float32(TINY)
    features, weights = features / sizes, np.full(len(sizes), 1 / len(sizes), "f4")
    for _ in range(30):  # The multiplicative update for the Itakura-Saito divergence.
        inverse = 1 / (features @ weights + np.float32(1e-6))
        weights *= ((values * inverse**2) @ features) / (inverse @ features + np.float32(TINY))
    return np.asarray(weights / sizes)


def _correlations(by_lag: Array, fixed: Array, steps: int) -> Array:
    """Correlate [lags, N, D] with [N, D]. A lag of over a quarter of the steps is ruled out."""
    by_lag, fixed = by_lag - by_lag.mean(axis=1, keepdims=True), fixed - fixed.mean(axis=0)
    by_lag, fixed = by_lag.reshape(len(LAGS), -1), fixed.ravel()
    sizes = np.sqrt(np.einsum("ij,ij->i", by_lag, by_lag) * (fixed @ fixed) + TINY)
    return np.where(np.abs(LAGS) <= steps // 4, by_lag @ fixed / sizes, -1)


def _later(values: Array, lags: Array) -> Array:
    return values.take(np.arange(len(values)) + lags[:, None], mode="clip")


def _excess(clip: Clip) -> Array:
    """Take the picture's changes beyond its noise. They grow more slowly than the speed."""
    change = softened(np.square(clip.change, dtype="f4"))
    change = (change - np.sort(change)[len(change) // 33]).clip(0)
    return np.asarray((change / (change.mean() + TINY) + 0.03) ** 1.5)


def _squares(velocity: Array) -> Array:
    """Square each joint's velocity, and its sum and difference with the next two joints'."""
    pairs = [(velocity[:, apart:], velocity[:, :-apart]) for apart in (1, 2)]
    mixed = [part for one, other in pairs for part in (one + other, one - other)]
    squares = softened(np.square(np.hstack([velocity, *mixed])))
    return np.hstack([squares, np.ones((len(squares), 1), "f4")])


def _pictures(clip: Clip) -> Array:
    pictures = clip.glimpses.astype("f4")
    pictures /= pictures.mean(axis=1, keepdims=True) + 1
    return np.asarray(pictures - pictures.mean(axis=0))


def _poses(clip: Clip, lags: Array) -> Array:
    """Give the pose that each glimpse shows at each lag, less their mean."""
    path = np.cumsum(np.vstack([np.zeros_like(clip.velocity[0]), clip.velocity]), axis=0)
    poses = path.take(glimpse_steps(len(path)) - lags[:, None], axis=0, mode="clip")
    return np.asarray(poses - poses.mean(axis=1, keepdims=True))
