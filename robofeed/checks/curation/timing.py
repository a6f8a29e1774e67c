"""Three ways to time a camera against the joints. Each gives a match for every lag.

By flow: a regression learns from other episodes which way the picture moves as the joints turn.
By pose: another learns to read the joints from the picture. Their errors differ, so together they
are sharper than either. By speed: a picture changes more when the joints move faster. That is
rough, but it holds in any scene and needs no other episode.
"""

from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.flow import flow_stride
from robofeed.checks.curation.footage import glimpse_steps
from robofeed.checks.curation.series import TINY, median, smoothed, softened
from robofeed.images.frames import Array

LONGEST = 30
LAGS = np.arange(-LONGEST, LONGEST + 1)
FOLDS = 6
_FEW = 10
_POSE_RIDGE, _FLOW_RIDGE = 0.1, 0.003
_CENTRES = 128
_KERNEL_WIDTH = 2.2
"""In standard deviations of the pose."""
_DIRECTIONS = 16


class Clip(NamedTuple):
    """One camera in one episode."""

    change: Array
    """Of the picture, from each step to the next."""
    flow: Array
    glimpses: Array
    start: Array
    velocity: Array
    """These two are of the joints, in units of their usual ranges."""


class SpeedModel:
    """Predicts how much a picture changes from the squares of the joints' velocities."""

    def __init__(self, clips: list[Clip], lags: Array) -> None:
        features = [_squares(clip.velocity) for clip in clips]
        seen = [_later(_excess(clip), lags[[n]])[0] for n, clip in enumerate(clips)]
        # Among few episodes, one would bend the fit to itself, and so each is left out of its own.
        everyone = range(len(clips))
        few = 2 < len(clips) <= _FEW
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


class FlowModel:
    """Predicts the flow from the joints' velocities, by a linear map that varies with the pose.

    It is a kernel ridge regression. No episode is judged by a fit that has seen it.
    """

    def __init__(self, clips: list[Clip], lags: Array) -> None:
        paths = list(map(_path, clips))
        poses, velocities = map(np.concatenate, zip(*paths, strict=True))
        chosen = np.linspace(0, len(poses) - 1, _CENTRES).astype(int)
        self._middle = poses.mean(axis=0)
        self._width = _KERNEL_WIDTH * np.sqrt(poses.var(axis=0).sum()) + TINY
        self._centres = (poses[chosen] - self._middle) / self._width
        self._headings = velocities[chosen] / np.sqrt(_squared(velocities[chosen]) + TINY)
        # An episode that shakes or jumps counts no more than the others.
        sizes = np.array([np.linalg.norm(clip.velocity) for clip in clips]) + TINY
        shares = np.minimum(1, median(sizes) / sizes).astype("f4")
        width = _CENTRES + poses.shape[1]
        grams = np.zeros((min(FOLDS, len(clips)), *[width + clips[0].flow.shape[1]] * 2))
        for n, (clip, (pose, velocity)) in enumerate(zip(clips, paths, strict=True)):
            steps = _flow_steps(clip, lags[n])
            rows = shares[n] * np.hstack([self._features(pose[steps], velocity[steps]), clip.flow])
            grams[n % FOLDS] += rows.T @ rows
        self._fits = [_fit_flow(others, width) for others in grams.sum(axis=0) - grams]

    def match(self, clip: Clip, fold: int) -> Array:
        predictor, weights = self._fits[fold % len(self._fits)]
        expected = _tamed(self._features(*_path(clip)) @ predictor)
        by_lag = expected[_flow_steps(clip, LAGS[:, None])]
        return _correlations(by_lag, _tamed(clip.flow @ weights), len(clip.change))

    def _features(self, poses: Array, velocities: Array) -> Array:
        poses = (poses - self._middle) / self._width
        apart = _squared(poses) + _squared(self._centres).T - 2 * poses @ self._centres.T
        return np.hstack([velocities @ self._headings.T * np.exp(-apart), velocities])


class PoseModel:
    """Reads the joints from small pictures. No episode is judged by a fit that has seen it."""

    def __init__(self, clips: list[Clip], lags: Array) -> None:
        pictures = np.array([_pictures(clip) for clip in clips])
        poses = np.array([_poses(clip, lags[[n]])[0] for n, clip in enumerate(clips)])
        folds, self._readers = np.arange(len(clips)) % FOLDS, []
        for fold in range(min(FOLDS, len(clips))):
            x, y = (np.concatenate(each[folds != fold]) for each in (pictures, poses))
            gram = _ridged(x.T @ x, _POSE_RIDGE)
            self._readers.append(np.linalg.solve(gram, x.T @ y).astype("f4"))
        read = np.concatenate(
            [own @ self._readers[f] for own, f in zip(pictures, folds, strict=True)]
        )
        # A camera shows some joints better than others: weigh each direction by its error.
        shown = np.linalg.lstsq(true := np.concatenate(poses), read, rcond=0.01)[0]
        errors = read - true @ shown
        spread = _ridged(errors.T @ errors / len(errors), _POSE_RIDGE)
        self._weights = np.linalg.inv(np.linalg.cholesky(spread)).T
        self._shown = shown @ self._weights

    def match(self, clip: Clip, fold: int) -> Array:
        read = _pictures(clip) @ self._readers[fold % len(self._readers)] @ self._weights
        return _correlations(_poses(clip, LAGS) @ self._shown, read, len(clip.change))


def _fit_flow(gram: Array, width: int) -> tuple[Array, Array]:
    """Map the features, and the flow, to the directions in which the flow is predicted best.

    `gram` is that of `width` features beside the flow.
    """
    xx, xy, yy = gram[:width, :width], gram[:width, width:], gram[width:, width:]
    predictor = np.linalg.solve(_ridged(xx, _FLOW_RIDGE), xy)
    signal, explained = predictor.T @ xx @ predictor, predictor.T @ xy
    noise = _ridged(yy - explained - explained.T + signal, 1)
    whitening = np.linalg.inv(np.linalg.cholesky(noise)).T
    ratios, directions = np.linalg.eigh(whitening.T @ signal @ whitening)
    ratios, directions = ratios[-_DIRECTIONS:].clip(0), directions[:, -_DIRECTIONS:]
    weights = whitening @ directions * np.sqrt(ratios / (ratios + 3) * noise.trace())
    return (predictor @ weights).astype("f4"), weights.astype("f4")


def _ridged(gram: Array, share: float) -> Array:
    return np.asarray(gram + np.eye(len(gram)) * (share * gram.trace() / len(gram) + 1e-9))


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
    return values.take(np.arange(len(values)) + lags[:, None], axis=0, mode="clip")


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


def _path(clip: Clip) -> tuple[Array, Array]:
    """Give the pose at each step, and its change over a stride, blurred as the flow is."""
    stride = flow_stride(len(clip.change) + 1)
    box, softening = np.ones(stride), np.zeros(2 * stride + 1)
    softening[::stride] = 0.25, 0.5, 0.25
    window = (np.convolve(np.convolve(box, box), softening) / stride).astype("f4")
    around = _later(clip.velocity, np.arange(len(window)) - len(window) // 2)
    return clip.start + np.cumsum(clip.velocity, axis=0), np.tensordot(window, around, 1)


def _flow_steps(clip: Clip, lags: Array) -> Array:
    """Give the step of the joints that each row of the flow shows, at some lags."""
    steps = np.arange(1, len(clip.flow) + 1) * flow_stride(len(clip.change) + 1) - 1
    return np.asarray((steps - lags).clip(0, len(clip.velocity) - 1))


def _squared(rows: Array) -> Array:
    return np.asarray(np.square(rows).sum(axis=1, keepdims=True))


def _tamed(rows: Array) -> Array:
    """Shrink the largest rows, so that one jolt of the picture does not decide the match."""
    squares = _squared(rows)
    return np.asarray(rows / np.sqrt(squares + squares.mean() + TINY))
