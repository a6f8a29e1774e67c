"""Run every rule over a dataset's demonstrations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from robofeed.checks.curation.lags import find_lags
from robofeed.checks.curation.peers import Demonstration, Peers
from robofeed.checks.curation.rests import find_idling
from robofeed.checks.curation.roughness import find_jerky
from robofeed.checks.curation.shifts import find_shifts
from robofeed.checks.curation.swaps import find_swaps
from robofeed.checks.curation.twins import find_twins
from robofeed.checks.curation.unusual import find_unusual
from robofeed.checks.curation.views import find_moved_cameras
from robofeed.checks.findings import Finding


def curate(episodes: Iterable[Demonstration]) -> Iterator[Finding]:
    """Compare the episodes, which come in the order of their recording, robot by robot."""
    robots: dict[object, list[Demonstration]] = defaultdict(list)
    for episode in episodes:
        movement = episode.movement
        robots[movement.key, len(movement.noise), len(movement.reach)].append(episode)
    for group in robots.values():
        peers = Peers(group)
        shifts, marks = find_shifts(peers)
        twins, rough = list(find_twins(peers)), list(find_jerky(peers))
        copies, jerky = ({finding.episode for finding in found} for found in (twins, rough))
        yield from (*find_unusual(peers, marks, jerky), *twins)
        yield from (f for f in rough if f.episode not in copies)  # A copy's noise is no news.
        yield from _cameras(peers)
        yield from shifts
        yield from find_idling(peers, jerky)


def _cameras(peers: Peers) -> Iterator[Finding]:
    """Swaps are undone first, so that they do not pass for other faults."""
    episodes, rigs = list(peers.episodes), defaultdict(list)
    for number, episode in enumerate(episodes):
        rigs[tuple(sorted(episode.cameras))].append(number)
    for names, numbers in rigs.items():
        for at, one, other, finding in find_swaps([episodes[n] for n in numbers], names):
            yield finding
            own = (episode := episodes[numbers[at]]).cameras
            swapped = {a: own[b]._replace(key=own[a].key) for a, b in ((one, other), (other, one))}
            episodes[numbers[at]] = episode._replace(cameras=own | swapped)
    for name in sorted({name for names in rigs for name in names}):
        filmed = [episode for episode in episodes if name in episode.cameras]
        yield from find_lags(filmed, name, peers)
        yield from find_moved_cameras(filmed, name)
