"""`open_dataset`: the episodes under a path, as a sequence."""

import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, overload

from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, list_dataset
from robofeed.errors import DataError, RobofeedError, combine_faults
from robofeed.formats.base import Part
from robofeed.formats.detect import find_dataset
from robofeed.recipes.model import load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.remote.paths import as_path

Exclude = str | Path | Sequence[str | Path]


class Dataset(Sequence[Episode]):
    """The episodes that were there when it was opened, in natural order.

    Datasets come from `open_dataset`; the constructor is private.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    @property
    def name(self) -> str:
        return self._listing.name

    @property
    def format(self) -> str:
        return self._listing.format

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} episodes, {self.format}>"

    @overload
    def __getitem__(self, index: int) -> Episode: ...

    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...

    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.name} has {len(self)} episodes, and so no episode {index}")
        index %= len(self)
        at = bisect_right(self._starts, index) - 1
        part = self._parts[at]
        return self._listing.view.episode(part, part.entries[index - self._starts[at]])

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def _parts(self) -> Sequence[Part]:
        listing = self._listing
        if not listing.view.drops_episodes:
            return listing.parts
        kept = {entry.id: outcome for _, entry, outcome in listing.visit(len)}
        if faults := [outcome for outcome in kept.values() if isinstance(outcome, RobofeedError)]:
            raise combine_faults(faults)
        return listing.where(lambda _, entry: entry.id in kept).parts

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(part.entries) for part in self._parts)]


def open_dataset(
    path: str | Path,
    recipe: str | Path | dict[str, Any] | None = None,
    space: str | Path | None = None,
    split: str | None = None,
    *,
    format: str | None = None,
    exclude: Exclude = (),
    allow_incomplete: bool = False,
) -> Dataset:
    """Open a file or a folder of recordings, whose format is detected.

    Args:
        path: A dataset, a folder with one dataset below it, or a single file.
        recipe: A catalogue name, a YAML file or a dict. Without one, state and action are the
            format's conventional keys, and a store uses the recipe that it was converted with.
        space: A shipped space such as `rdt128`, or a YAML file.
        split: The split to read; None is every split.
        format: The format to look for, where a folder holds more than one.
        exclude: Patterns of episodes to leave out, or a file from `robofeed check --exclude-list`.
        allow_incomplete: Open a store whose first conversion has not ended.
    """
    chosen = None if recipe is None else load_recipe(recipe)
    found = find_dataset(path, format)
    listing = list_dataset(found, chosen, load_space(space), allow_incomplete=allow_incomplete)
    return Dataset(excluding(listing, exclude).in_split(split))


def excluding(listing: Listing, exclude: Exclude) -> Listing:
    """Apply an `exclude` that a Python caller gave."""
    if not exclude:
        return listing
    from robofeed.profile import expand_exclude  # Slow to import, and not needed otherwise.

    given = [exclude] if isinstance(exclude, str | Path) else exclude
    kept = listing.without(expand_exclude(list(map(str, given)), as_path))
    if not kept.parts:
        raise DataError(f"{listing.path}: `exclude` leaves no episode.", fix="Correct it.")
    return kept
