"""`camera_lag`: a camera's pictures trail or lead the joints."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.peers import FEWEST_PEERS, Demonstration, Peers
from robofeed.checks.curation.series import median, ranked
from robofeed.checks.curation.timing import LAGS, LONGEST, Clip, FlowModel, PoseModel, SpeedModel
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

SHORTEST = 2
_USUAL_SECONDS, _USUAL_STEPS = 0.08, 3
"""A lag that all episodes share is a camera's ordinary delay below this; in steps, with no rate."""
_FEWEST_STEPS = 16
_FITTED_EPISODES = 48
_TRIED_EPISODES = 8
_WIDEST = 48
_LEAST_MATCH = 0.6
_CHANCE_MATCH = 3.2
"""Over the root of a clip's steps: what its best lag can reach by chance."""
_BRISK_STEPS = 200
"""In a longer episode a step shows less movement, so a lag gains less."""

_Model = FlowModel | PoseModel | SpeedModel


class _Method(NamedTuple):
    model: type[FlowModel | SpeedModel]
    """It finds a lag that all episodes share, and has the most say in the others."""
    aids: dict[type[_Model], float]
    """The models that join it among enough episodes, with their weights."""
    fewest_episodes: int
    least_gain: float
    """Of a lag over the usual one, in `_misfit`."""
    guesses: tuple[int, ...]
    """Where the search for a lag that all episodes share starts."""

    def needed(self, steps: Array) -> Array:
        return np.asarray(self.least_gain * np.minimum(1, _BRISK_STEPS / steps))


_METHODS = (
    _Method(FlowModel, {PoseModel: 0.5, SpeedModel: 0.2}, FEWEST_PEERS, 0.22, (0, 3, -3)),
    _Method(SpeedModel, {PoseModel: 0.5}, 1, 0.6, (0, 3, -3, 6, -6, 10, -10, 16)),
)
"""The first whose model fits the camera is used."""


def find_lags(episodes: list[Demonstration], name: str, peers: Peers) -> Iterator[Finding]:
    columns = np.flatnonzero(peers.active)[:_WIDEST]
    changes = ((episode, episode.cameras[name].change) for episode in episodes)
    episodes = [e for e, change in changes if len(change) >= _FEWEST_STEPS and np.ptp(change)]
    if not len(columns):
        return
    lengths = np.array([len(episode.cameras[name].change) for episode in episodes])
    chance = _CHANCE_MATCH / np.sqrt(lengths)
    for method in _METHODS:
        if len(episodes) >= method.fewest_episodes:
            usual, matches, misfits = _time(method, episodes, name, columns, peers.scale[columns])
            matched = matches.max(axis=1) > np.maximum(_LEAST_MATCH, chance)
            # Two of three short episodes can match at one lag by chance.
            if matched.all() if len(episodes) < FEWEST_PEERS else matched.mean() > 0.5:
                break
    else:
        return  # This camera does not show the joints move.
    lags, gains = _best(misfits, usual)
    # Judged by the nearer episodes, since a large minority may lag.
    scatter = 2 * np.quantile(np.abs(lags[matched] - usual), 0.4) if matched.sum() > 3 else 0.5
    if scatter > 1 + median(lengths) / 60:
        return  # The episodes disagree too much for any of their lags to be trusted.
    rate = episodes[0].control_hz
    shared = (
        abs(usual) >= max(SHORTEST, _USUAL_SECONDS * rate if rate else _USUAL_STEPS, 2.5 * scatter)
        and not episodes[0].movement.commanded  # Pictures trail those.
    )
    excess = gains / method.needed(lengths)
    own = matched & (excess > 1) & (np.abs(lags - usual) >= max(SHORTEST, 2.5 * scatter))
    for at, (episode, lag) in enumerate(zip(episodes, lags.tolist(), strict=True)):
        if own[at] and abs(lag) >= SHORTEST:
            yield _finding(episode, name, lag, matches[at], excess[at])
        elif shared and not own[at]:
            yield _finding(episode, name, usual, matches[at], 1, ", as in most episodes")


def _time(
    method: _Method, episodes: list[Demonstration], name: str, columns: Array, scale: Array
) -> tuple[int, Array, Array]:
    """Fit the models and the lags in turns on some episodes, and then time them all.

    Gives the usual lag, and then what `_match` does.
    """

    def clip(episode: Demonstration) -> Clip:
        movement, footage = episode.movement, episode.cameras[name]
        start = movement.track.take(movement.timed[0] // movement.stride, axis=0, mode="clip")
        start, units = ((each[columns] / scale).astype("f4") for each in (start, movement.reach))
        velocity = movement.velocity[:, columns] * units
        return Clip(footage.change, footage.flow, footage.glimpses, start, velocity)

    every = len(episodes) // _FITTED_EPISODES + 1
    fitted = list(map(clip, episodes[::every]))
    usual = _shared_lag(method, fitted)
    lags = np.full(len(fitted), usual)
    needed = method.needed(np.array([len(own.change) for own in fitted]))
    weights = {method.model: 1, **(method.aids if len(fitted) >= FEWEST_PEERS else {})}
    for _ in range(3):
        models = {kind(fitted, lags): weight for kind, weight in weights.items()}
        matches, misfits = _match(models, fitted, 1)
        # Where many episodes lag, the fit lies between them and the rest, and all seem to lag.
        ordered = np.sort(_best(misfits, usual)[0])
        middle = int(np.clip(usual, ordered[(len(fitted) - 1) // 2], ordered[len(fitted) // 2]))
        best, gains = _best(misfits, middle)
        if np.array_equal(lags, lags := usual + (best - middle) * (gains > needed)):
            break
    return usual, *(_match(models, map(clip, episodes), every) if every > 1 else (matches, misfits))


def _match(models: dict[_Model, float], clips: Iterable[Clip], every: int) -> tuple[Array, Array]:
    """Give the better match of the first two models, and the weighted misfit of all.

    Each is [clips, lags]. The models were fitted on one in `every` of the clips.
    """
    each = [[model.match(clip, n // every) for model in models] for n, clip in enumerate(clips)]
    matches: Array = np.array(each).transpose(1, 0, 2)
    misfits = [models[model] * _misfit(model, m) for model, m in zip(models, matches, strict=True)]
    return matches[:2].max(axis=0), np.sum(misfits, axis=0)


def _misfit(model: _Model, matches: Array) -> Array:
    """Give the logarithm of the share of the pictures that the joints do not explain."""
    floor = 0.003 if isinstance(model, PoseModel) else 0.02  # Poses match well even when late.
    return np.asarray(np.log(1 + floor - matches))


def _best(misfits: Array, usual: int) -> tuple[Array, Array]:
    """Choose each episode's lag, and give its gain over the usual one.

    Repeated movements also match a period away, so the nearer dip wins a near tie. Only the dips
    compete, or that preference would pull a long lag towards the usual one.
    """
    around = np.pad(misfits, ((0, 0), (1, 1)), constant_values=np.inf)
    dips = np.where(misfits <= np.minimum(around[:, :-2], around[:, 2:]), misfits, np.inf)
    best = (dips + 0.01 * np.abs(LAGS - usual)).argmin(axis=1)
    return LAGS[best], misfits[:, LONGEST + usual] - misfits[np.arange(len(best)), best]


def _shared_lag(method: _Method, clips: list[Clip]) -> int:
    """Give the lag at which a model fits most episodes clearly better than at none, or 0.

    A fit bends to the lag that it is given, so each lag that is tried needs a fit of its own.
    """

    @cache
    def misfits(lag: int, every: int) -> Array:
        tried = clips[::every]
        model = method.model(tried, np.full(len(tried), lag))
        matches = [model.match(clip, n)[LONGEST + lag] for n, clip in enumerate(tried)]
        return _misfit(model, np.array(matches))

    def gain(lag: int, every: int = 1) -> float:
        return float(median(misfits(0, every) - misfits(lag, every)))

    lag = max(method.guesses, key=lambda guess: gain(guess, -(-len(clips) // _TRIED_EPISODES)))
    for step in (4, 2, 1):
        while 0 < abs(lag) <= LONGEST - step:
            if lag == (lag := max(lag, lag - step, lag + step, key=gain)):
                break
    spare = len(clips) - method.fewest_episodes
    return lag if lag and gain(lag) > 0.1 + 0.4 / (1 + spare) else 0


def _finding(
    episode: Demonstration, name: str, lag: int, matches: Array, excess: float, more: str = ""
) -> Finding:
    footage, (then, now) = episode.cameras[name], matches[[LONGEST + lag, LONGEST]]
    evidence = (
        f"their changes correlate with the joints' movement by {then:.2f} at that offset, "
        f"and by {now:.2f} at none"
        if then > now + 0.05
        else "at that offset they show the joints as the other episodes' pictures do"
    )
    verb, delay = "trail" if lag > 0 else "lead", episode.duration(abs(lag))
    message = f"the pictures of {name} {verb} the joints by {delay}{more}: {evidence}"
    proposal = {"lag": {name: footage.decided_lag + lag}}
    score = ranked(excess, 0.45, 0.8)
    return episode.finding("camera_lag", message, score, key=footage.key, proposal=proposal)
