"""A dataset as it was listed: its parts, and the recipe that they are read through."""

import heapq
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from robofeed.data.episode import Episode
from robofeed.errors import DataError, RobofeedError, UsageError, detached, suggest
from robofeed.formats.base import Entry, Part
from robofeed.formats.detect import Found
from robofeed.formats.parts import Parts
from robofeed.recipes import timeline
from robofeed.recipes.model import Recipe
from robofeed.recipes.spaces import Space
from robofeed.support.config import check_settings
from robofeed.support.files import digest, hash_text
from robofeed.support.patterns import is_wild, matcher, unmatched, within
from robofeed.support.remote.paths import is_url
from robofeed.support.workers import batched, count_workers, map_batches, retry_part

PART_BYTES = 256 << 20
"""A file with many episodes is cut into parts of about this size."""

_BATCH_EPISODES = 250
_SECONDS_AN_EPISODE = 0.0005
_SECONDS_AN_EPISODE_IN_A_BUCKET = 0.05

Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Is told how much is done, and how much there is in all."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    """How a dataset's recordings become episodes. It is small, and travels to the workers."""

    recipe: Recipe
    space: Space | None = None
    lengths: tuple[int, int | None] = (0, None)
    """The fewest and the most steps that an episode may have."""

    @property
    def drops_episodes(self) -> bool:
        return timeline.drops_episodes(self.recipe) or self.lengths != (0, None)

    def record(self) -> dict[str, Any]:
        space = self.space.model_dump(mode="json") if self.space else None
        return {"recipe": self.recipe.record(), "space": space, "length": list(self.lengths)}

    def episode(self, part: Part, entry: Entry) -> Episode:
        return Episode(part.read(entry), self.recipe, self.space)

    def keeps(self, episode: Episode) -> bool:
        if not timeline.keeps(episode._recording, self.recipe):
            return False
        least, most = self.lengths
        return least <= len(episode) <= (most or len(episode))


@dataclass(frozen=True)
class Listing:
    """The episodes of one dataset that are selected for some work."""

    name: str
    path: Path
    format: str
    parts: Parts
    view: View

    @property
    def episodes(self) -> int:
        return self.parts.episodes

    @property
    def splits(self) -> list[str]:
        return sorted(self.parts.splits)

    def places(self) -> Iterator[tuple[Part, Entry]]:
        return ((part, entry) for part in self.parts for entry in part.entries)

    def fingerprint(self) -> str:
        """Changes with any file, the choice of episodes, the recipe or the space."""
        hashed = xxhash.xxh3_128(digest(self.view.record()).encode())
        for part in self.parts:
            text = "\n".join([part.fingerprint, *(entry.id for entry in part.entries), ""])
            hashed.update(text.encode(errors="surrogatepass"))
        return hashed.hexdigest()

    def where(self, keep: Callable[[Part, Entry], bool]) -> "Listing":
        return replace(self, parts=self.parts.where(keep))

    def in_split(self, split: str | None) -> "Listing":
        if split is None:
            return self
        if split not in self.splits:
            raise UsageError(
                f"{self.path}: there is no split '{split}'.", fix=suggest(split, self.splits)
            )
        return self.where(lambda _, entry: split in entry.splits)

    def matching(self, include: Sequence[str], exclude: Sequence[str]) -> "Listing":
        """Select by patterns, which match an episode's id, or its file's path."""
        if not include and not exclude:
            return self
        chosen = self.chooser(include, exclude)
        return self.where(lambda part, entry: chosen(part.name, entry.id))

    def chooser(self, include: Sequence[str], exclude: Sequence[str]) -> Callable[[str, str], bool]:
        """Give the test of `matching`, which takes a file's name and an episode's id."""
        included, excluded = matcher(tuple(include or ["*"])), matcher(tuple(exclude))

        def chosen(file: str, id: str) -> bool:
            names = self._names(file, id)
            return any(map(included, names)) and not any(map(excluded, names))

        return chosen

    def without(self, patterns: Sequence[str]) -> "Listing":
        """Leave out the episodes that match, and warn of the patterns that match none."""
        own = within(self.path, patterns)
        warn_of_unmatched(self.unmatched(own))
        return self.matching((), own)

    def unmatched(self, patterns: Iterable[str]) -> set[str]:
        """Give the patterns that match no episode."""
        names = (self._names(part.name, entry.id) for part, entry in self.places())
        return unmatched(patterns, chain.from_iterable(names))

    def _names(self, file: str, id: str) -> tuple[str, ...]:
        return id, file, f"{self.name}/{id}", f"{self.name}/{file}"

    def sampled(self, count: int, seed: int) -> "Listing":
        """Take a seeded sample, which changes little when episodes are added."""
        ids = (entry.id for _, entry in self.places())
        chosen = set(heapq.nsmallest(count, ids, key=lambda id: hash_text(id, seed)))
        return self.where(lambda _, entry: entry.id in chosen)

    def count_workers(self, n_workers: int | None) -> int:
        each = _SECONDS_AN_EPISODE_IN_A_BUCKET if is_url(self.path) else _SECONDS_AN_EPISODE
        return count_workers(n_workers, seconds=self.episodes * each)

    def batches(self, n_workers: int | None) -> tuple[Sequence[list[Part]], int]:
        """Cut the parts into batches for light work, and say how many workers should take them."""
        total, workers = self.episodes, self.count_workers(n_workers)
        limit = min(_BATCH_EPISODES, max(1, total // (4 * workers)) if workers > 1 else total)
        return batched(self.parts, self.parts.counts(), limit), workers

    def visit(
        self,
        work: Callable[[Episode], Result],
        n_workers: int | None = None,
        progress: Progress | None = None,
    ) -> Iterator[tuple[Part, Entry, Result | RobofeedError]]:
        """Do light work on every episode, on all cores, and yield each result or fault in order.

        Episodes that the view drops are passed over. `work` must pickle. A passing fault that
        outlasts its retries is raised.
        """
        total, done = self.episodes, 0
        batches, workers = self.batches(n_workers)
        early: dict[int, list[Result | RobofeedError | _Dropped]] = {}
        turn = 0
        for index, outcomes in map_batches(partial(_visit, work, self.view), batches, workers):
            early[index] = outcomes
            done += len(outcomes)
            if progress:
                progress(done, total)
            while turn in early:
                places = ((part, entry) for part in batches[turn] for entry in part.entries)
                for (part, entry), outcome in zip(places, early.pop(turn), strict=True):
                    if not isinstance(outcome, _Dropped):
                        yield part, entry, outcome
                turn += 1


class _Dropped:
    """The outcome for an episode that the view does not keep."""


def _visit(
    work: Callable[[Episode], Result], view: View, parts: Sequence[Part]
) -> list[Result | RobofeedError | _Dropped]:
    outcomes: list[Result | RobofeedError | _Dropped] = []
    for part in parts:
        outcomes += retry_part(partial(_visit_part, work, view, part))
    return outcomes


def _visit_part(
    work: Callable[[Episode], Result], view: View, part: Part
) -> list[Result | RobofeedError | _Dropped]:
    outcomes: list[Result | RobofeedError | _Dropped] = []
    for entry in part.entries:
        try:
            episode = view.episode(part, entry)  # Named, so that the file stays open for the next.
            outcomes.append(work(episode) if view.keeps(episode) else _Dropped())
        except DataError as fault:
            outcomes.append(detached(fault))
    return outcomes


def warn_of_unmatched(patterns: Collection[str]) -> None:
    """A pattern of `exclude` that matches nothing lets in what it was to keep out."""
    if patterns:
        more = f" and {len(patterns) - 3} more" if len(patterns) > 3 else ""
        named = ", ".join(map(repr, sorted(patterns)[:3]))
        _log.warning("`exclude` matches no episode with %s%s.", named, more)


def list_dataset(
    found: Found,
    recipe: Recipe | None = None,
    space: Space | None = None,
    *,
    allow_incomplete: bool = False,
) -> Listing:
    """Scan a dataset. Without a recipe it is read through its own, if it carries one."""
    contents = found.scan(recipe.episodes if recipe else None)
    if contents.unfinished and not allow_incomplete:
        raise contents.unfinished
    for note in (*found.notes, *contents.notes):
        _log.warning("%s: %s", found.name, note)
    if not contents.parts and not contents.unfinished:
        raise DataError(f"{found.path}: the dataset has no episodes.", fix="Check the path.")
    given = recipe is not None
    if recipe is None:
        recipe = check_settings(Recipe, contents.recipe or {}, f"{found.path}, its recipe")
    parts = Parts.of(contents.parts)
    if parts.episodes > len(parts):
        parts = Parts(piece for part in parts for piece in _cut(part))
    # A recipe matches ids and files' names. An exclude list has the dataset's name before those.
    own = within(found.name, recipe.exclude)
    view = View(recipe.model_copy(update={"exclude": own}) if own else recipe, space)
    listing = Listing(found.name, found.path, found.format.name, parts, view)
    if given:  # Wildcards may stand for episodes that only some copies of a public dataset have.
        warn_of_unmatched(listing.unmatched(p for p in own if not is_wild(p)))
    return listing


def _cut(part: Part) -> list[Part]:
    step = min(_BATCH_EPISODES, max(1, PART_BYTES // max(part.episode_bytes, 1)))
    if len(part.entries) <= step:
        return [part]
    starts = range(0, len(part.entries), step)
    return [part._replace(entries=part.entries[start : start + step]) for start in starts]
