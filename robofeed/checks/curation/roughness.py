"""`jerky`: motion that is much rougher than in the other episodes."""

from collections.abc import Iterator

import numpy as np

from robofeed.checks.curation.peers import FEWEST_PEERS, Peers
from robofeed.checks.curation.series import TINY, median, ranked, robust_sd
from robofeed.checks.findings import Finding
from robofeed.images.frames import Array

_TIMES = 2.5
_TIMES_ALONE = 6
"""For a single column, among many that are smooth."""
_DEVIATIONS = 4
_OF_RANGE = 5e-4
"""A jerk below this share of a column's range is none, however smooth the others are."""


def find_jerky(peers: Peers) -> Iterator[Finding]:
    if len(peers) < FEWEST_PEERS:
        return
    roughness, reach, moving = (peers.stack(field) for field in ("roughness", "reach", "moving"))
    everyone, width = np.arange(len(peers)), len(peers.scale)
    groups = [own for own, _ in peers.by_task() if len(own) >= 2 * FEWEST_PEERS]
    others = np.setdiff1d(everyone, np.concatenate([everyone[:0], *groups]))
    for judged, among in [*zip(groups, groups, strict=True), (others, everyone)]:
        usual_reach = median(reach[among]) + TINY
        floor = _OF_RANGE * usual_reach * np.array([[1], [4]])
        logs = np.log((roughness[among] + floor) / (median(roughness[among]) + floor))
        # A wider or a quicker movement has more jerk, and is no rougher for it.
        logs -= np.log(np.maximum(reach[among] / usual_reach, 1))[:, None] * _wide(width, reach)
        logs -= np.log(np.maximum(median(moving[among]) / moving[among], 1))[:, None, None]
        smooth = (median(roughness[among])[0] < 0.5 * usual_reach) & (usual_reach > 10 * TINY)
        smooth[:width] &= peers.active
        if len(smooth) == 2 * width:
            smooth[width:] &= peers.active
        if (smooth & ~peers.switches).any():  # A gripper's jerk only counts its strokes.
            smooth &= ~peers.switches
        tests = [_test(logs, np.flatnonzero(smooth[:width]))]
        tests.append(_test(logs, width + np.flatnonzero(smooth[width:])))
        excess = np.array(tests)
        for at in np.flatnonzero((excess.max(axis=0) > 1) & np.isin(among, judged)):
            episode, field = peers.episodes[among[at]], int(excess[:, at].argmax())
            ratios = np.exp(logs[at].max(axis=0)) * smooth
            own = ratios[width:] if field else ratios[:width]
            rough = np.flatnonzero(own > own.max() / 2)
            what = "the action" if field else peers.name(rough)
            start, stop = episode.movement.roughest
            message = (
                f"the jerk of {what} is {np.median(own[rough]):.1f} times that of most episodes, "
                f"at steps {start}–{stop - 1}"
            )
            score = ranked(excess[field, at] ** 2, 0.4, 0.8)
            place = {"step": start, "stop": stop, "key": None if field else episode.movement.key}
            yield episode.finding("jerky", message, score, proposal={"drop": True}, **place)


def _wide(width: int, reach: Array) -> Array:
    """Weigh the columns' ranges. An action may be a velocity, whose range jerk itself widens."""
    return np.where(np.arange(reach.shape[1]) < width, 1, 0.3)


def _test(logs: Array, columns: Array) -> Array:
    """Give each episode's roughness as a multiple of the threshold, on a logarithmic scale."""
    if not len(columns):
        return np.zeros(len(logs))
    own, excess = logs[:, :, columns], []
    for values, times in (
        (np.quantile(own, 0.65, axis=2), _TIMES),
        (own.max(axis=2), _TIMES_ALONE),
    ):
        limit = np.maximum(np.log(times), median(values) + _DEVIATIONS * robust_sd(values))
        excess.append((values / limit).max(axis=1))
    return np.asarray(np.maximum(*excess))
