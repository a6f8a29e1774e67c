"""Find the episodes and key names of a step-keyed LMDB."""

from bisect import bisect_right
from dataclasses import dataclass

from robofeed.errors import DataError
from robofeed.formats.faults import Malformed
from robofeed.formats.step_lmdb.database import Database, opened
from robofeed.support.handles import Handle
from robofeed.support.sources import File

_BOOKKEEPING = ("cur_episode", "episode_start", "episode_end")


@dataclass(frozen=True)
class KeyNames:
    """The names that are followed by a step's number, and by an episode's."""

    of_steps: tuple[str, ...]
    of_episodes: tuple[str, ...]
    bounded: bool
    """Whether the database also says where each episode starts and ends."""


def may_be_step_keyed(file: File) -> bool:
    """Whether the LMDB has `cur_step`. A damaged file counts, so that reading it reports why."""
    try:
        with opened(Handle.shared(file, Database)) as database:
            return database.has("cur_step")
    except DataError:
        return True


def find_episodes(database: Database) -> dict[int, range]:
    """Return the steps of each episode, reading only a few keys of each."""

    def episode_of(step: int) -> int:
        return database.integer(f"cur_episode_{step}")

    steps = range(database.integer("cur_step") + 1)  # It is the last index, not a count.
    episodes: dict[int, range] = {}
    start, previous = 0, -1
    while start < len(steps):
        number, reach = episode_of(start), 16
        if number <= previous:
            raise Malformed(f"'cur_episode_{start}' goes back to episode {number}")
        while start + reach < len(steps) and episode_of(start + reach) <= number:
            reach *= 2
        stop = bisect_right(
            steps, number, start + 1, min(start + reach, len(steps)), key=episode_of
        )
        episodes[number], start, previous = range(start, stop), stop, number
    return episodes


def find_names(database: Database, episodes: dict[int, range]) -> tuple[KeyNames, list[str]]:
    """Classify key names as per-step or per-episode, and return the other keys too."""
    names, others = _sort_names(database, episodes, every_key=False)
    per_step, per_episode = len(names.of_steps) + 1, len(names.of_episodes) + 2 * names.bounded
    explained = per_step * sum(map(len, episodes.values())) + per_episode * len(episodes)
    if database.key_count > explained + len(others) + 1:
        return _sort_names(database, episodes, every_key=True)
    return names, others


def _sort_names(
    database: Database, episodes: dict[int, range], *, every_key: bool
) -> tuple[KeyNames, list[str]]:
    numbered, others = database.names(every_key=every_key)
    last = max(episodes)
    final_step = episodes[last][-1]

    def counts_steps(name: str) -> bool:
        if name == "inst" or name.startswith("inst_"):
            return False
        # Probe two step numbers above every episode number, in case one key is missing.
        return any(database.has(f"{name}_{n}") for n in (final_step, (last + final_step) // 2 + 1))

    values = [name for name in numbered if name not in _BOOKKEEPING]
    of_steps = tuple(filter(counts_steps, values))
    of_episodes = tuple(name for name in values if name not in of_steps)
    names = KeyNames(of_steps, of_episodes, bounded="episode_end" in numbered)
    return names, [key for key in others if key != "cur_step"]
