"""`camera_lag`: a camera's pictures trail or lead the joints.

How much a picture changes in a step depends on how fast the joints move. That relation is fitted
over many episodes, and each episode's lag is the offset at which it predicts the picture best.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.peers import Demonstration, Peers
from robofeed.checks.curation.series import TINY, median, ranked, robust_sd, smoothed, softened
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

LONGEST = 30
SHORTEST = 2
_USUAL_SECONDS, _USUAL_STEPS = 0.08, 3
"""A lag that all episodes share is a camera's ordinary delay below this; in steps, with no rate."""
_FEWEST_STEPS = 16
_FITTED_EPISODES = 30
_WIDEST = 48
_LEAST_MATCH = 0.45
_LEAST_GAIN = 0.22
"""In the logarithm of the share of the picture's changes that the joints do not explain."""


class _Clip(NamedTuple):
    episode: Demonstration
    change: Array
    velocity: Array


def find_lags(episodes: list[Demonstration], name: str, peers: Peers) -> Iterator[Finding]:
    columns = np.flatnonzero(peers.active)[:_WIDEST]
    clips = [clip for e in episodes if (clip := _clip(e, name, columns, peers.scale))]
    if not clips or not len(columns):
        return
    weights, usual = _fit_aligned(clips[:: len(clips) // _FITTED_EPISODES + 1])
    misfits = np.array([_misfit(clip, weights) for clip in clips])
    lags, least = _best(misfits, usual), misfits.min(axis=1)
    matched = least < np.log(1.02 - _LEAST_MATCH)
    if matched.mean() <= 0.5:
        return  # This camera does not show the joints move.
    scatter = float(robust_sd(lags[matched] - usual)) if matched.sum() > 3 else 0.5
    worst = median(least) + 3 * robust_sd(least) + 0.3
    shared = _is_shared(misfits[matched], usual, scatter, clips[0].episode)
    for clip, misfit, lag, good in zip(clips, misfits, lags.tolist(), matched, strict=True):
        gain = misfit[LONGEST + usual] - misfit[LONGEST + lag]
        needed = _LEAST_GAIN * (1 + 8 * abs(lag - usual) / len(clip.change))
        own = abs(lag - usual) >= max(SHORTEST, 2.5 * scatter) and gain > needed
        own = own and good and misfit.min() < worst
        if own and abs(lag) >= SHORTEST:
            yield _finding(clip.episode, name, lag, misfit, gain / needed)
        elif shared and not own:
            yield _finding(clip.episode, name, usual, misfit, 1, ", as in most episodes")


def _clip(episode: Demonstration, name: str, columns: Array, scale: Array) -> _Clip | None:
    """Take the picture's changes beyond its noise. They grow more slowly than the speed."""
    change, movement = (
        softened(np.square(episode.cameras[name].change, dtype="f4")),
        episode.movement,
    )
    if len(change) < _FEWEST_STEPS or not np.ptp(change):
        return None
    change = (change - np.sort(change)[len(change) // 33]).clip(0)
    units = (movement.reach[columns] / scale[columns]).astype("f4")
    velocity = movement.velocity[:, columns] * units
    return _Clip(episode, (change / (change.mean() + TINY) + 0.03) ** 1.5, velocity)


def _features(velocity: Array) -> Array:
    """Square each joint's velocity, and its sum and difference with the next two joints'."""
    pairs = [(velocity[:, apart:], velocity[:, :-apart]) for apart in (1, 2)]
    mixed = [part for one, other in pairs for part in (one + other, one - other)]
    squares = softened(np.square(np.hstack([velocity, *mixed])))
    return np.hstack([squares, np.ones((len(squares), 1), "f4")])


def _fit_aligned(clips: list[_Clip]) -> tuple[Array, int]:
    """Fit the relation and the lags in turns. Gives its weights, and the usual lag."""
    lags, usual = np.zeros(len(clips), int), 0
    features = np.concatenate([_features(clip.velocity) for clip in clips])
    sizes = features.mean(axis=0) + np.float32(TINY)
    features /= sizes
    for _ in range(4):
        changes = [_later(c.change, np.array([lag]))[0] for c, lag in zip(clips, lags, strict=True)]
        weights = _fit(features, np.concatenate(changes)) / sizes
        misfits = np.array([_misfit(clip, weights) for clip in clips])
        best = _best(misfits, usual)
        # The median, so that the lag of a large minority does not pass for everyone's.
        usual = int(np.sort(best)[(len(best) - (median(best) > 0)) // 2])
        clear = misfits[:, LONGEST + usual] - misfits.min(axis=1) > _LEAST_GAIN
        if np.array_equal(lags, lags := np.where(clear, best, usual)):
            break
    return weights, usual


def _fit(features: Array, change: Array) -> Array:
    """Fit positive weights for the least relative error, as the slow moments tell the most."""
    weights = np.full(features.shape[1], 1 / features.shape[1], "f4")
    for _ in range(30):  # The multiplicative update for the Itakura-Saito divergence.
        inverse = 1 / (features @ weights + np.float32(1e-6))
        weights *= ((change * inverse**2) @ features) / (inverse @ features + np.float32(TINY))
    return weights


def _later(values: Array, lags: Array) -> Array:
    return values.take(np.arange(len(values)) + lags[:, None], mode="clip")


def _misfit(clip: _Clip, weights: Array) -> Array:
    """Give log(1 − correlation) at each lag from −LONGEST on. Slow trends are taken out first."""
    both = np.log(np.array([clip.change, _features(clip.velocity) @ weights + 1e-6], "f8").T)
    steps, lags = len(both), np.arange(-LONGEST, LONGEST + 1)
    seen, expected = (both - smoothed(both, steps // 6 * 2 + 1)).T
    seen, expected = _later(seen, lags), expected - expected.mean()
    spreads = np.sqrt(seen.var(axis=1) * expected.var() + TINY)
    matches = np.where(np.abs(lags) <= steps // 4, seen @ expected / steps / spreads, -1)
    return np.asarray(np.log(1.02 - matches))


def _best(misfits: Array, usual: int) -> Array:
    """Choose each lag. Repeated movements also match a period away, so the nearer one wins."""
    lags = np.arange(-LONGEST, LONGEST + 1)
    return np.asarray(lags[(misfits + 0.006 * np.abs(lags - usual)).argmin(axis=1)])


def _is_shared(misfits: Array, usual: int, scatter: float, episode: Demonstration) -> bool:
    """Tell whether the usual lag is itself a fault. Pictures always trail a mere command."""
    rate = episode.control_hz
    least = max(SHORTEST, _USUAL_SECONDS * rate if rate else _USUAL_STEPS, 2 * scatter)
    gain = float(median(misfits[:, LONGEST] - misfits[:, LONGEST + usual]))
    needed = _LEAST_GAIN * (1 + 1 / len(misfits))
    return abs(usual) >= least and gain > needed and not episode.movement.commanded


def _finding(
    episode: Demonstration, name: str, lag: int, misfit: Array, excess: float, more: str = ""
) -> Finding:
    footage = episode.cameras[name]
    then, now = 1.02 - np.exp(misfit[[LONGEST + lag, LONGEST]])
    message = (
        f"the pictures of {name} {'trail' if lag > 0 else 'lead'} the joints by "
        f"{episode.duration(abs(lag))}{more}: their changes correlate with the joints' speed by "
        f"{then:.2f} at that offset, and by {now:.2f} at none"
    )
    proposal = {"lag": {name: footage.decided_lag + lag}}
    score = ranked(excess, 0.45, 0.8)
    return episode.finding("camera_lag", message, score, key=footage.key, proposal=proposal)
