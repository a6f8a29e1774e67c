"""`camera_swap`: two cameras have changed places.

For a pair of cameras, each episode gives the difference between their descriptions: what they
see, its colours, where it changes and with which joints. A swap turns that difference round.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from robofeed.checks.curation.footage import SIDE, Footage
from robofeed.checks.curation.peers import Demonstration
from robofeed.checks.curation.series import TINY, median, ranked, robust_sd
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

FEWEST_EPISODES = 3
_CLARITY = 3.0
"""The deviations by which the usual difference must lie from none, for a pair to be told apart."""
_TURNED = 0.4
_FIRST_RUN = 0.25
"""If this share comes first and all later episodes are the other way, the first are right."""


def find_swaps(
    episodes: list[Demonstration], names: Sequence[str]
) -> Iterator[tuple[int, str, str, Finding]]:
    """Yield the position of each episode with a swap, the two cameras and the finding."""
    if len(episodes) < FEWEST_EPISODES:
        return
    described = {name: _describe([e.cameras[name] for e in episodes]) for name in names}
    suspects: dict[int, list[tuple[float, str, str, float, int]]] = {}
    for one, other in combinations(names, 2):
        sides, clarity = _sides(
            [a - b for a, b in zip(described[one], described[other], strict=True)]
        )
        turned = sides < -_TURNED
        for at in np.flatnonzero(turned & (clarity > _CLARITY)).tolist():
            gain = _gain(described[one], described[other], at, ~turned)
            suspects.setdefault(at, []).append((gain, one, other, clarity, int((~turned).sum())))
    for at, pairs in sorted(suspects.items()):
        episode, cameras, taken = episodes[at], episodes[at].cameras, set[str]()
        for gain, one, other, clarity, usual in sorted(pairs, reverse=True):
            if gain > 0 and taken.isdisjoint((one, other)):
                taken |= {one, other}
                message = (
                    f"{one} shows what {other} does in {usual:,} other episodes, "
                    f"and {other} what {one} does"
                )
                score, key = ranked(clarity / _CLARITY, 0.7, 0.95), cameras[one].key
                proposal = {"cameras": {one: cameras[other].source, other: cameras[one].source}}
                found = episode.finding("camera_swap", message, score, key=key, proposal=proposal)
                yield at, one, other, found


def _describe(footage: list[Footage]) -> list[Array]:
    """Give several descriptions, each [episodes, features], none of which follows the light."""
    views = np.array([own.views for own in footage], np.float32)
    views = views.reshape(len(footage), 2, SIDE // 2, 2, SIDE // 2, 2).mean(axis=(3, 5))
    views -= views.mean(axis=(2, 3), keepdims=True)
    views /= views.std(axis=(2, 3), keepdims=True) + 1
    colours = np.array([own.colours for own in footage], np.float32)
    colours /= colours.mean(axis=(1, 2, 3), keepdims=True) + 1
    activity = np.log(np.array([own.activity for own in footage], np.float32) + 1e-3)
    follows = np.array([own.follows for own in footage], np.float32)
    parts = views[:, 0], views[:, 1], colours, activity, follows
    return [part.reshape(len(footage), -1) for part in parts]


def _sides(differences: list[Array]) -> tuple[Array, float]:
    """Place each episode between +1, the usual way round, and −1. Also give how clear that is."""
    unit = np.hstack([d / (np.sqrt(np.square(d).sum(axis=1).mean()) + TINY) for d in differences])
    sample = unit[:: len(unit) // 100 + 1]
    sides = unit @ np.linalg.svd(sample, full_matrices=False)[2][0]
    for _ in range(2):
        signs = np.where(sides < 0, -1, 1)
        # Each episode is compared with the others, and so does not vouch for itself.
        votes = np.array(
            [(d * (signs @ d - signs[:, None] * d)).sum(axis=1) for d in differences]
        ).T
        usual = median(votes * signs[:, None])
        votes /= np.abs(usual) + TINY
        weights = (usual > 0) / (np.square(votes * signs[:, None] - 1).mean(axis=0) + 0.02)
        sides = votes @ weights / (weights.sum() + TINY)
    agreed = sides * signs
    spread = max(float(robust_sd(agreed)), float(np.abs(agreed - 1).mean()))
    turned = sides < 0
    first_run = int(np.argmax(turned != turned[0]))
    lasting = (
        first_run >= max(2, _FIRST_RUN * len(sides))
        and (turned[first_run:] != turned[0]).mean() > 0.9
    )
    backwards = turned[0] if lasting or 2 * turned.sum() == len(turned) else turned.mean() > 0.5
    return -sides if backwards else sides, float(median(agreed)) / (spread + 0.02)


def _gain(one: list[Array], other: list[Array], at: int, sound: Array) -> float:
    """Tell how much nearer both cameras come to their usual looks if they change places.

    It is the lesser gain of the two, so that a third camera is not drawn into a swap.
    """
    chosen = np.flatnonzero(sound)
    chosen = (
        chosen[np.argsort(np.abs(chosen - at))[:20]]
        if len(chosen) < 200
        else chosen[:: len(chosen) // 20]
    )
    gains = np.zeros(2)
    for first, second in zip(one, other, strict=True):
        usual = np.array([first[chosen].mean(axis=0), second[chosen].mean(axis=0)])
        own = np.array([first[at], second[at]])
        spread = first[chosen].var(axis=0).sum() + second[chosen].var(axis=0).sum()
        spread += np.square(usual[0] - usual[1]).sum() + TINY
        gains += (np.square(own - usual) - np.square(own - usual[::-1])).sum(axis=1) / spread
    return float(gains.min() + 0.25 * gains.max())
