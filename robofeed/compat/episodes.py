"""The episodes of a folder by number, as the older interfaces address them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robofeed.data.dataset import Dataset, Exclude, excluding
from robofeed.data.episode import Episode
from robofeed.data.listing import list_dataset
from robofeed.errors import DataError
from robofeed.feed.recent import RecentEpisodes
from robofeed.formats.detect import find_dataset
from robofeed.recipes.model import load_recipe
from robofeed.support.workers import retry_part

__all__: list[str] = []

RecipeChoice = str | Path | dict[str, Any] | None
Result = TypeVar("Result")

_NUMBERED = re.compile(r"episode_([0-9]+)(\.\w+)?")


class NumberedEpisodes:
    """Episode N is the one named `episode_N`; where none is so named, it is the Nth, from 0."""

    def __init__(
        self, path: str | Path, recipe: RecipeChoice = None, *, by_name: bool = True
    ) -> None:
        """Without `by_name` it is always the Nth, so that those of other names are not left out."""
        self.path = path
        has_own_files = any(Path(path).expanduser().glob("episode_*.hdf5"))
        found = find_dataset(path, nested=not has_own_files)
        listing = list_dataset(found, None if recipe is None else load_recipe(recipe))
        self._dataset = Dataset(listing)
        ids = [entry.id for part in self._dataset._parts for entry in part.entries]
        matches = ((_NUMBERED.fullmatch(id), index) for index, id in enumerate(ids))
        named = [(int(match[1]), index) for match, index in matches if match and by_name]
        self._indices = dict(sorted(named)) or {index: index for index in range(len(ids))}
        if len(self._indices) < len(named):
            twin = next(i for number, i in named if self._indices[number] != i)
            raise DataError(
                f"{path}: {ids[twin]} has the number of another episode.", fix="Rename it."
            )
        self._recent: RecentEpisodes[Episode] = RecentEpisodes()

    @property
    def numbers(self) -> list[int]:
        return list(self._indices)

    def excluded(self, exclude: Exclude) -> set[int]:
        """Give the numbers of the episodes that an `exclude` matches."""
        kept = {entry.id for _, entry in excluding(self._dataset._listing, exclude).places()}
        return {n for n, index in self._indices.items() if self._dataset[index].id not in kept}

    def open(self, number: int) -> Episode:
        if number not in self._indices:
            numbers = self.numbers
            span = f", numbered from {numbers[0]} to {numbers[-1]}" if numbers else ""
            raise DataError(
                f"{self.path}: there is no episode {number}.",
                fix=f"Ask only for those that are there: it has {len(numbers)}{span}.",
            )
        return self._dataset[self._indices[number]]

    def read(self, number: int, work: Callable[[Episode], Result]) -> Result:
        """Do work on an episode, which stays open for a while, and outlast a brief fault."""
        return retry_part(partial(self._read, number, work))

    def _read(self, number: int, work: Callable[[Episode], Result]) -> Result:
        return work(self._recent.get(number, lambda: (episode := self.open(number), episode)))
