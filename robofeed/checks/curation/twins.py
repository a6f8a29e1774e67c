"""`near_duplicate`: the same demonstration again, with noise or a trim.

A KD-tree of short stretches of every episode names each one's nearest others, so the time grows
about linearly. Two of those are twins if, aligned in time, they are far nearer than is usual.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.movement import START, Movement
from robofeed.checks.curation.peers import Demonstration, Peers
from robofeed.checks.curation.series import median, ranked
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_STRETCHES = 40
"""Of each episode, in the tree."""
_POINTS = np.linspace(-0.2, 0.2, 5)
"""Of a stretch, as shares of the usual length."""
_DIMENSIONS = 10
_CANDIDATES = 3
_OVERLAP = 0.7
_FARTHEST = 0.03
"""The most that twins differ, as a share of the range of motion, noise aside."""
_OF_USUAL = 0.25
_ALONE = 0.004
"""The limit where there are too few episodes to tell what is usual."""
_BOX = 6


class _Match(NamedTuple):
    distance: float
    other: int
    offset: int
    """Step t shows the other's step t + offset."""
    overlap: int


def find_twins(peers: Peers) -> Iterator[Finding]:
    if len(peers) < 2 or not peers.active.any():
        return
    movements, scale = [episode.movement for episode in peers.episodes], peers.scale
    nearest = [
        sorted(_align(own, movements[other], other, offset, peers) for other, offset in candidates)
        for own, candidates in zip(movements, _candidates(peers), strict=True)
    ]
    seconds = [found[1].distance for found in nearest if len(found) > 1]
    usual = float(median(np.array(seconds))) if seconds else np.inf
    limit = min(_FARTHEST, _OF_USUAL * usual) if np.isfinite(usual) else _ALONE
    copies: dict[int, _Match] = {}
    enough = _OVERLAP * float(median(peers.stack("moving")))
    for number, found in enumerate(nearest):
        # Brief stretches agree more easily, such as the first moves from one starting pose.
        for match in (m for m in found if m.distance < limit * min(1, m.overlap / enough) ** 2):
            copy = number
            if _is_original(number, match.other, movements, scale):
                copy, match = match.other, match._replace(other=number, offset=-match.offset)
            copies[copy] = min(match, copies.get(copy, match))
    for copy, match in sorted(copies.items()):
        yield _finding(peers.episodes[copy], peers.episodes[match.other], match, usual, limit)


def _is_original(one: int, other: int, movements: list[Movement], scale: Array) -> bool:
    """Of two twins, keep the longer, then the one with clearly less noise, then the earlier."""
    first, second = movements[one], movements[other]
    if first.steps != second.steps:
        return first.steps > second.steps
    noise = [float(np.median(each.noise / scale)) for each in (first, second)]
    return noise[0] < noise[1] if max(noise) > 1.3 * min(noise) else one < other


def _at(movement: Movement, steps: Array) -> Array:
    """Interpolate a track at steps of any shape."""
    last = len(movement.track) - 1
    places = np.minimum(np.maximum((steps - (movement.stride - 1) / 2) / movement.stride, 0), last)
    below = np.minimum(places.astype(int), last - 1)
    low, part = movement.track[below], (places - below).astype(np.float32)[..., None]
    return np.asarray(low + (movement.track[below + 1] - low) * part)


def _candidates(peers: Peers) -> Iterator[list[tuple[int, int]]]:
    """Yield for each episode the others that pass nearest to its middle, with their offsets."""
    from scipy.spatial import KDTree

    movements = [episode.movement for episode in peers.episodes]
    around = _POINTS * median(peers.stack("moving"))
    weights = peers.active / (peers.scale + 10 * median(peers.stack("noise")))
    steps = np.linspace(0.1, 0.9, _STRETCHES + 1) * peers.stack("steps")[:, None]

    centre = median(peers.marks[:, START])

    def stretches(number: int) -> Array:
        points = _at(movements[number], steps[number][:, None] + around) - centre
        return np.asarray((points * weights).clip(-10, 10).reshape(len(points), -1))

    sample = np.concatenate([stretches(n) for n in range(0, len(peers), len(peers) // 50 + 1)])
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:_DIMENSIONS].T
    points = np.array([stretches(number) @ axes for number in range(len(peers))])
    count = min((_CANDIDATES + 1) * _STRETCHES, len(peers) * (_STRETCHES + 1))
    tree = KDTree(points.reshape(-1, points.shape[2]), balanced_tree=False)
    for number, middle in enumerate(points[:, _STRETCHES // 2]):
        found: dict[int, int] = {}
        for index in tree.query(middle, count, eps=1)[1].tolist():
            other, place = divmod(index, _STRETCHES + 1)
            if other != number and other not in found and len(found) < _CANDIDATES:
                found[other] = round(steps[other, place] - steps[number, _STRETCHES // 2])
        yield list(found.items())


def _align(own: Movement, other: Movement, number: int, offset: int, peers: Peers) -> _Match:
    """Refine an offset, and measure what differs beyond the noise."""
    weights = peers.active / (peers.scale + 10 * (own.noise + other.noise))
    steps = np.arange(len(own.track)) * own.stride + (own.stride - 1) / 2
    sparse, gap = slice(None, None, len(steps) // 32 + 1), other.steps // 50 + 1
    # The stretch may lie in a rest, where any offset fits. A copy often shares an end.
    offsets = np.append(offset + gap * np.arange(-3, 4), [0, other.steps - own.steps])
    while True:
        there = steps[sparse] + offsets[:, None]
        errors = np.square((_at(other, there) - own.track[sparse]) * weights).sum(axis=2)
        inside = (there >= 0) & (there < other.steps)
        counts = inside.sum(axis=1)
        means = np.where(counts > 2, (errors * inside).sum(axis=1) / counts.clip(1), np.inf)
        offset = int(offsets[means.argmin()])
        if gap == 1:
            break
        gap = -(-gap // 4)
        offsets = offset + gap * np.arange(-3, 4)
    inside = (steps + offset >= other.stride / 2 - 0.5) & (
        steps + offset <= other.steps - other.stride
    )
    overlap = min(own.steps, other.steps - offset) - max(0, -offset)
    if overlap < _OVERLAP * min(own.steps, other.steps) or inside.sum() < _BOX:
        return _Match(np.inf, number, offset, overlap)
    apart = (_at(other, steps[inside] + offset) - own.track[inside]) * weights
    slow = apart[: len(apart) // _BOX * _BOX].reshape(-1, _BOX, apart.shape[1]).mean(axis=1)
    noise = np.square(np.diff(apart, 2, axis=0)).mean(axis=0).sum() / 6 / _BOX
    squared = np.square(slow).mean(axis=0).sum()
    # Part of the noise stays, so that it alone cannot make two episodes the same.
    distance = np.sqrt(max(squared - noise, squared / 4) / peers.active.sum())
    return _Match(float(distance), number, offset, overlap)


def _finding(
    copy: Demonstration, twin: Demonstration, match: _Match, usual: float, limit: float
) -> Finding:
    apart = bool(twin.splits) and twin.splits != copy.splits
    first, skipped = copy.movement.span[0], max(0, -match.offset)
    offset = match.offset + twin.movement.span[0] - first
    start = first + skipped
    split = f", which is of the split {', '.join(twin.splits)}" if apart else ""
    message = (
        f"steps {start}–{start + match.overlap - 1} repeat {twin.id} from its step {start + offset}"
        f"{split}: they differ by {match.distance:.2%} of the range of motion"
    )
    if np.isfinite(usual):
        message += f", and other similar episodes by {usual:.1%}"
    score = ranked(limit / max(match.distance, 1e-6), *((0.8, 0.9) if apart else (0.4, 0.6)))
    place = {"step": start, "stop": start + match.overlap, "twin": twin.id, "twin_offset": offset}
    return copy.finding("near_duplicate", message, score, proposal={"drop": True}, **place)
