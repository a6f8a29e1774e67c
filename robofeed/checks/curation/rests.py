"""`idle_start`, `idle_end` and `pause`: the rests that are too long to be part of the task."""

from collections.abc import Collection, Iterator

import numpy as np

from robofeed.checks.curation.peers import FEWEST_PEERS, Demonstration, Peers
from robofeed.checks.curation.series import median, ranked, robust_sd
from robofeed.checks.findings import Finding, Kind
from robofeed.images.frames import Array

SHORTEST_SECONDS = 0.45
SHORTEST_STEPS = 9
SHORTEST_SHARE = 0.08
"""Of the usual movement's length."""
ALWAYS_SECONDS = 2.0
"""A rest of this length is reported even if every episode has one."""
_MARGIN_SECONDS = 0.1
"""A proposal keeps this much of a rest, where a movement too slow to see begins or ends."""
_WORDS: dict[Kind, str] = {
    "idle_start": "the robot stands still for the first {}",
    "idle_end": "the robot stands still for the last {}",
    "pause": "the robot stands still for {} from step {}",
}


def find_idling(peers: Peers, jerky: Collection[str | None]) -> Iterator[Finding]:
    """In a `jerky` episode, slow movement hides in the noise, so it is passed over."""
    longest = {kind: np.zeros(len(peers)) for kind in _WORDS}
    for number, episode in enumerate(peers.episodes):
        for kind, _, _, steps in _rests(episode):
            longest[kind][number] = max(longest[kind][number], steps / peers.second(episode))
    limits = {kind: _limit(seconds) for kind, seconds in longest.items()}
    share = SHORTEST_SHARE * float(median(peers.stack("moving")))
    for episode in (episode for episode in peers.episodes if episode.id not in jerky):
        second = peers.second(episode)
        for kind, start, stop, steps in _rests(episode):
            if steps >= max(limits[kind] * second, min(max(share, SHORTEST_STEPS), 1.1 * second)):
                yield _finding(episode, kind, start, stop, steps, second)


def _limit(seconds: Array) -> float:
    """Give the shortest rest to report, which is longer where most episodes have one."""
    if len(seconds) < FEWEST_PEERS:
        return 1
    usual = median(seconds) * 1.5 + 3 * robust_sd(seconds)
    # A rest of a few steps is not seen at all, so a common one may be missing from most.
    brief = seconds[(seconds > 0) & (seconds < 2 * SHORTEST_SECONDS)]
    common = 2 * median(brief) if len(brief) > max(2, len(seconds) / 5) else 0
    return float(np.clip(max(usual, common), SHORTEST_SECONDS, ALWAYS_SECONDS))


def _rests(episode: Demonstration) -> Iterator[tuple[Kind, int, int, int]]:
    first, last = episode.movement.span
    for start, stop, steps in episode.movement.rests.tolist():
        kind: Kind = "idle_start" if start == first else "idle_end" if stop == last else "pause"
        yield kind, start, stop, steps


def _finding(
    episode: Demonstration, kind: Kind, start: int, stop: int, steps: int, second: float
) -> Finding:
    margin, end = max(1, round(_MARGIN_SECONDS * second)), episode.movement.span[1]
    before = [] if kind == "idle_start" else [[0, start + margin]]
    after = [] if kind == "idle_end" else [[max(stop - margin, start + margin), end]]
    share = steps / episode.movement.steps
    message = f"{_WORDS[kind].format(episode.duration(steps), start)}, {share:.0%} of the episode"
    score = ranked(steps / second / SHORTEST_SECONDS, 0.2, 0.6 if kind == "pause" else 0.5)
    proposal = {"keep": before + after}
    return episode.finding(kind, message, score, step=start, stop=stop, proposal=proposal)
