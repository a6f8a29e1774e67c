"""`camera_lag`: a camera's pictures trail or lead the joints."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.peers import FEWEST_PEERS, Demonstration, Peers
from robofeed.checks.curation.series import median, ranked, robust_sd
from robofeed.checks.curation.timing import LAGS, LONGEST, Clip, PoseModel, SpeedModel
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

SHORTEST = 2
_USUAL_SECONDS, _USUAL_STEPS = 0.08, 3
"""A lag that all episodes share is a camera's ordinary delay below this; in steps, with no rate."""
_FEWEST_STEPS = 16
_FITTED_EPISODES = 48
_TRIED_EPISODES = 6
_FIRST_GUESSES = (0, 3, -3, 6, -6, 10, -10, 16)
"""Of a lag that all episodes share. A fit bends to its guess, so several are tried."""
_WIDEST = 48
_POSE_FLOOR = 0.003
_LEAST_MATCHES = 0.4, 0.75
"""By speed, and by pose."""
_CLOSE_MATCH = 0.85
"""Below this the models fit the camera only roughly, and a lag needs far more gain."""
_CHANCE_MATCH = 3.2
"""Over the root of a clip's steps: what its best lag can reach by chance."""
_LEAST_GAIN = 0.2
"""In the logarithm of the share of the pictures that the joints do not explain."""
_BRISK_STEPS = 120
"""In a longer episode a step shows less movement, so a lag gains less."""


class _Timing(NamedTuple):
    """Each [episodes, lags]."""

    matches: list[Array]
    """By speed, and by pose where that works."""
    misfits: Array
    usual: int
    shared: bool
    """The usual lag is sure, and no artefact of the fit."""


def find_lags(episodes: list[Demonstration], name: str, peers: Peers) -> Iterator[Finding]:
    columns = np.flatnonzero(peers.active)[:_WIDEST]
    changes = ((episode, episode.cameras[name].change) for episode in episodes)
    episodes = [e for e, change in changes if len(change) >= _FEWEST_STEPS and np.ptp(change)]
    if not episodes or not len(columns):
        return
    matches, misfits, usual, shared = _time(episodes, name, columns, peers.scale)
    lengths = np.array([len(episode.cameras[name].change) for episode in episodes])
    chance = _CHANCE_MATCH / np.sqrt(lengths) * (1 if len(episodes) > 2 else 1.25)
    shows = [
        own.max(axis=1) > np.maximum(least, chance)
        for own, least in zip(matches, _LEAST_MATCHES, strict=False)
    ]
    if (matched := np.any(shows, axis=0)).mean() <= 0.5:
        return  # This camera does not show the joints move.
    lags, least = _best(misfits, usual), misfits.min(axis=1)
    # Judged by the nearer episodes, since a large minority may lag.
    scatter = 2 * np.quantile(np.abs(lags[matched] - usual), 0.4) if matched.sum() > 3 else 0.5
    gains = misfits[:, LONGEST + usual] - misfits[np.arange(len(lags)), LONGEST + lags]
    # Where no lag matches as well as in the other episodes, the fault is another.
    matched &= least < median(least) + 3 * robust_sd(least) + 1 + gains
    rate = episodes[0].control_hz
    shared &= abs(usual) >= (_USUAL_SECONDS * rate if rate else _USUAL_STEPS)
    shared &= shows[0].mean() > 0.5 and not episodes[0].movement.commanded  # Pictures trail those.
    for at, (episode, lag) in enumerate(zip(episodes, lags.tolist(), strict=True)):
        gain, steps = gains[at], lengths[at]
        needed = _LEAST_GAIN * (min(1, _BRISK_STEPS / steps) + 10 * abs(lag - usual) / steps)
        needed *= 1.5 if abs(lag - usual) == SHORTEST else 1  # Chance often gives so much.
        needed *= 1 if max(own[at, LONGEST + lag] for own in matches) > _CLOSE_MATCH else 3
        own = (
            matched[at]
            and abs(lag - usual) >= max(SHORTEST, steps / 160, 2.5 * scatter)
            and gain > needed
        )
        if own and abs(lag) >= SHORTEST:
            yield _finding(episode, name, lag, matches[0][at], gain / needed)
        elif shared and not own:
            yield _finding(episode, name, usual, matches[0][at], 1, ", as in most episodes")


def _time(episodes: list[Demonstration], name: str, columns: Array, scale: Array) -> _Timing:
    """Fit the models and the lags in turns on some episodes, and then time them all."""

    def clip(episode: Demonstration) -> Clip:
        movement, footage = episode.movement, episode.cameras[name]
        units = (movement.reach[columns] / scale[columns]).astype("f4")
        return Clip(footage.change, movement.velocity[:, columns] * units, footage.glimpses)

    every = len(episodes) // _FITTED_EPISODES + 1
    fitted = list(map(clip, episodes[::every]))
    tried = fitted[:: len(fitted) // _TRIED_EPISODES + 1]
    usual = min(_FIRST_GUESSES, key=lambda n: float(median(_refitted(tried, n))) + 0.15 * bool(n))
    lags = np.full(len(fitted), usual)
    for _ in range(3):
        by_speed = SpeedModel(fitted, lags)
        misfits = _misfit(speeds := np.array([by_speed.match(c, n) for n, c in enumerate(fitted)]))
        usual = _usual(misfits, usual)
        if np.array_equal(lags, lags := _clear_lags(misfits, usual)):
            break
    if shared := abs(usual) >= SHORTEST and _is_shared(fitted, misfits, usual):
        near = range(max(usual - 2, -LONGEST), min(usual + 2, LONGEST) + 1)
        usual = min(near, key=lambda lag: float(median(_refitted(fitted, lag))))
        lags = _clear_lags(misfits, usual)
    if every > 1:
        speeds = np.array([by_speed.match(clip(episode), 0) for episode in episodes])
    if len(fitted) < FEWEST_PEERS:
        return _Timing([speeds], _misfit(speeds), usual, shared)
    by_pose = PoseModel(fitted, lags)
    poses = np.array([by_pose.match(own, n) for n, own in enumerate(fitted)])
    if (
        better := _clear_lags(misfits + _misfit(poses, _POSE_FLOOR), usual)
    ).tolist() != lags.tolist():
        by_pose = PoseModel(fitted, better)
    poses = np.array([by_pose.match(clip(e), n // every) for n, e in enumerate(episodes)])
    return _Timing([speeds, poses], _misfit(speeds) + _misfit(poses, _POSE_FLOOR), usual, shared)


def _misfit(matches: Array, floor: float = 0.02) -> Array:
    return np.asarray(np.log(1 + floor - matches))


def _best(misfits: Array, usual: int) -> Array:
    """Choose each lag. Repeated movements also match a period away, so the nearer one wins."""
    return np.asarray(LAGS[(misfits + 0.01 * (np.abs(LAGS - usual) - 6).clip(0)).argmin(axis=1)])


def _usual(misfits: Array, guess: int) -> int:
    """Give the lag near which most episodes lie. On a near tie, the one nearer to none."""
    best = _best(misfits, guess)
    votes = np.exp(-np.square(best[:, None] - LAGS) / 4.5).sum(axis=0)
    near = best[np.abs(best - LAGS[(votes * np.where(abs(LAGS) <= 1, 1.5, 1)).argmax()]) <= 2]
    return int(median(near)) if len(near) else 0


def _clear_lags(misfits: Array, usual: int) -> Array:
    clear = misfits[:, LONGEST + usual] - misfits.min(axis=1) > 1.5 * _LEAST_GAIN
    return np.where(clear, _best(misfits, usual), usual)


def _refitted(clips: list[Clip], lag: int) -> Array:
    """Give each clip's misfit at one lag, by a model that is fitted to that lag."""
    model = SpeedModel(clips, np.full(len(clips), lag), held_out=False)
    return _misfit(np.array([model.match(clip, 0)[LONGEST + lag] for clip in clips]))


def _is_shared(clips: list[Clip], misfits: Array, usual: int) -> bool:
    gains = _refitted(clips, 0) - _refitted(clips, usual)
    agreed = median(np.abs(_best(misfits, usual) - usual)) <= abs(usual) / 4 + 0.5
    return bool(agreed and median(gains) > 0.12 + 0.4 / len(gains) and (gains > 0).mean() > 0.7)


def _finding(
    episode: Demonstration, name: str, lag: int, matches: Array, excess: float, more: str = ""
) -> Finding:
    footage, (then, now) = episode.cameras[name], matches[[LONGEST + lag, LONGEST]]
    evidence = (
        f"their changes correlate with the joints' speed by {then:.2f} at that offset, "
        f"and by {now:.2f} at none"
        if then > now + 0.05
        else "at that offset they show the joints as the other episodes' pictures do"
    )
    verb, delay = "trail" if lag > 0 else "lead", episode.duration(abs(lag))
    message = f"the pictures of {name} {verb} the joints by {delay}{more}: {evidence}"
    proposal = {"lag": {name: footage.decided_lag + lag}}
    score = ranked(excess, 0.45, 0.8)
    return episode.finding("camera_lag", message, score, key=footage.key, proposal=proposal)
