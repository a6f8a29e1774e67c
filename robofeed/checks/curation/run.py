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
        yield from find_unusual(peers, marks)
        yield from find_twins(peers)
        yield from find_jerky(peers)
        yield from _cameras(peers)
        yield from shifts
        yield from find_idling(peers)


def _cameras(peers: Peers) -> Iterator[Finding]:
    """Swaps are undone first, so that they do not pass for other faults."""
    rigs: dict[tuple[str, ...], list[Demonstration]] = defaultdict(list)
    for episode in peers.episodes:
        rigs[tuple(sorted(episode.cameras))].append(episode)
    for names, episodes in rigs.items():
        for at, one, other, finding in list(find_swaps(episodes, names)):
            yield finding
            own, swapped = episodes[at].cameras, {one: other, other: one}
            cameras = {n: own[swapped.get(n, n)]._replace(key=own[n].key) for n in names}
            episodes[at] = episodes[at]._replace(cameras=cameras)
        for name in names:
            yield from find_lags(episodes, name, peers)
            yield from find_moved_cameras(episodes, name)
