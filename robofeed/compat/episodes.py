"""The episodes of a folder by number, as the older interfaces address them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robofeed.data.dataset import Patterns, excluding
from robofeed.data.loop import measure, raise_faults
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import require_episodes, select
from robofeed.data.table import list_episodes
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
        self._table = select(list_episodes(found, None if recipe is None else load_recipe(recipe)))
        if self._table.options.tests_content:
            self._table, faults = measure(self._table)
            raise_faults(faults)
        ids = list(require_episodes(self._table, "the recipe leaves").ids())
        matches = ((_NUMBERED.fullmatch(id), index) for index, id in enumerate(ids))
        named = [(int(match[1]), index) for match, index in matches if match and by_name]
        self._indices = dict(sorted(named)) or {index: index for index in range(len(ids))}
        if len(self._indices) < len(named):
            twin = next(i for number, i in named if self._indices[number] != i)
            raise DataError(
                f"{path}: {ids[twin]} has the number of another episode.", fix="Rename it."
            )
        self._recent: RecentEpisodes[EpisodeReader] = RecentEpisodes()

    @property
    def numbers(self) -> list[int]:
        return list(self._indices)

    def excluded(self, exclude: Patterns) -> set[int]:
        """Give the numbers of the episodes that an `exclude` matches."""
        kept = excluding(self._table, exclude).kept[self._table.rows]
        return {number for number, index in self._indices.items() if not kept[index]}

    def open(self, number: int) -> EpisodeReader:
        if number not in self._indices:
            numbers = self.numbers
            span = f", numbered from {numbers[0]} to {numbers[-1]}" if numbers else ""
            raise DataError(
                f"{self.path}: there is no episode {number}.",
                fix=f"Ask only for those that are there: it has {len(numbers)}{span}.",
            )
        return self._table.ref(self._indices[number]).open()

    def read(self, number: int, work: Callable[[EpisodeReader], Result]) -> Result:
        """Run `work` on an episode from the cache of open ones, retrying after an I/O error."""
        return retry_part(partial(self._read, number, work))

    def _read(self, number: int, work: Callable[[EpisodeReader], Result]) -> Result:
        return work(self._recent.get(number, lambda: (episode := self.open(number), episode)))
