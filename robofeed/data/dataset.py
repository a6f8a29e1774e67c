"""`Dataset`, the public view of a table of episodes, and the functions that open one."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.cautions import warn_of_relabelling
from robofeed.data.deciding import Decisions, warn_of_undecided
from robofeed.data.episode import Episode, reader_of
from robofeed.data.loop import measure, raise_faults
from robofeed.data.selection import (
    EVERY_SPLIT,
    Selection,
    select,
    unmatched,
    warn_of_recipe_typos,
    warn_of_unmatched,
)
from robofeed.data.table import EpisodeTable, ReadOptions, list_episodes
from robofeed.errors import DataError, UsageError, suggest
from robofeed.formats.detect import find_dataset
from robofeed.formats.listing import SPLIT_SEPARATOR, Listing
from robofeed.recipes.model import RecipeSource, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.columns import positions, text_column
from robofeed.support.remote.paths import as_path

if TYPE_CHECKING:
    from robofeed.profile import ProfileSource

Patterns = str | Path | Sequence[str | Path]
_MOST_SUGGESTED = 5000


class Dataset(Sequence[Episode]):
    """The episodes that were there when it was opened, in natural order.

    Datasets come from `open_dataset` and `open_mixture`; the constructor is private.
    """

    def __init__(self, table: EpisodeTable) -> None:
        self._table = table

    @property
    def name(self) -> str:
        return self._table.name

    @property
    def format(self) -> str:
        return self._table.format

    def __len__(self) -> int:
        return len(self._filtered)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} episodes, {self.format}>"

    @overload
    def __getitem__(self, index: int | str) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | str | slice) -> Episode | list[Episode]:
        """Give an episode by its position or its id, or a list of them for a slice."""
        table = self._filtered
        if isinstance(index, slice):
            return [Episode(ref.open()) for ref in table.refs(table.rows[index])]
        if isinstance(index, str):
            return Episode(next(table.refs(np.array([self._row_of(index)]))).open())
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.name} has {len(self)} episodes, and so no episode {index}")
        return Episode(table.ref(operator.index(index)).open())

    def __iter__(self) -> Iterator[Episode]:
        return (Episode(ref.open()) for ref in self._filtered)

    def __contains__(self, episode: object) -> bool:
        """Tell whether it has an episode of this id."""
        id = episode.id if isinstance(episode, Episode) else episode
        return isinstance(id, str) and self._find(id) >= 0 and self._filtered.kept[self._find(id)]

    def table(self, *, dropped: bool = False) -> pa.Table:
        """Give a row for each episode: `id`, `steps`, `split`, `splits`, `file` and `reason`.

        Except in a store, this opens every episode, and `steps` is null for one that is damaged.
        With `dropped`, the episodes that were left out are there too, each with its `reason`.
        """
        return public_table(measure(self._filtered)[0], dropped=dropped)

    def select(
        self,
        include: Patterns | None = None,
        exclude: Patterns | None = None,
        split: str | None = None,
        length: Mapping[str, int | None] | tuple[int | None, int | None] | None = None,
        where: Callable[[Episode], bool] | None = None,
    ) -> "Dataset":
        """Give the episodes that pass all of these filters.

        Args:
            include: Shell-style patterns for the ids or files to take.
            exclude: Patterns to leave out, or a file from `robofeed check --exclude-list`.
            split: A split's name.
            length: The fewest and the most steps, as `(min, max)` or `{"min": …, "max": …}`.
            where: Is given each episode that is left, and returns whether to keep it.
        """
        if isinstance(length, Mapping) and (unknown := length.keys() - {"min", "max"}):
            raise UsageError(f"`length` has no '{min(unknown)}'.", fix="Give `min` or `max`.")
        bounds = (length.get("min"), length.get("max")) if isinstance(length, Mapping) else length
        least, most = bounds or (0, None)
        selection = Selection(
            as_patterns(include),
            _expanded(exclude, self._table),
            split=split or EVERY_SPLIT,
            length=(least or 0, most),
            where=(lambda reader: where(Episode(reader))) if where else None,
        )
        return Dataset(select(self._table, selection))

    @cached_property
    def _filtered(self) -> EpisodeTable:
        if not self._table.options.tests_content:
            return self._table
        table, faults = measure(self._table)
        raise_faults(faults)
        return table

    def _find(self, id: str) -> int:
        return int(pc.index(self._filtered["id"], text_column([id])[0]).as_py())

    def _row_of(self, id: str) -> int:
        table, row = self._filtered, self._find(id)
        if row < 0:
            near = suggest(id, table.ids()) if len(table) <= _MOST_SUGGESTED else ""
            raise KeyError(f"{self.name} has no episode '{id}'. {near}".strip())
        if not table.kept[row]:
            raise KeyError(f"{self.name} leaves out '{id}': {table['reason'][row].as_py()}.")
        return row


def open_dataset(
    path: str | Path,
    recipe: RecipeSource | None = None,
    space: str | Path | None = None,
    split: str | None = None,
    *,
    format: str | None = None,
    exclude: Patterns = (),
    allow_incomplete: bool = False,
    decisions: str | Path | None = None,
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
        decisions: A file of decisions, such as `robofeed review` writes.
    """
    chosen = None if recipe is None else load_recipe(recipe)
    found = find_dataset(path, format)
    table = list_episodes(found, chosen, load_space(space), allow_incomplete=allow_incomplete)
    if chosen:
        warn_of_recipe_typos(table)
        warn_of_relabelling(table)
    table = excluding(table, exclude)
    files = [] if decisions is None else [Decisions.load(decisions)]
    for file in files:
        warn_of_undecided(file, [table])
    if split is not None or files:
        table = select(
            table, Selection(split=EVERY_SPLIT if split is None else split, decisions=files)
        )
    return Dataset(table)


def open_mixture(profile: "ProfileSource") -> dict[str, Dataset]:
    """Open the training episodes of a profile, by dataset. A profile is a name, file or dict."""
    from robofeed.data.mixture import Mixture  # Slow to import, and not needed otherwise.
    from robofeed.profile import load_profile

    return {spec.name: Dataset(spec.training()) for spec in Mixture(load_profile(profile)).datasets}


def excluding(table: EpisodeTable, exclude: Patterns) -> EpisodeTable:
    """Apply an `exclude` that a Python caller gave, and refuse one that leaves nothing."""
    kept = select(table, Selection(exclude=_expanded(exclude, table)))
    if exclude and not len(kept):
        raise DataError(f"{table.path}: `exclude` leaves no episode.", fix="Correct it.")
    return kept


def table_of(episodes: Sequence[Episode]) -> EpisodeTable:
    """Give the table behind a `Dataset`, or make one of any episodes."""
    if isinstance(episodes, Dataset):
        return episodes._table
    if isinstance(episodes, str) or not all(isinstance(each, Episode) for each in episodes):
        raise UsageError("These are not episodes.", fix="Give what `open_dataset` returns.")
    if not (readers := [reader_of(episode) for episode in episodes]):
        raise UsageError("There is no episode.", fix="Give one or more.")
    parts = [reader.recording.part for reader in readers]
    options = {
        row: ReadOptions(r.recipe, r.space, rate=r.rate, extras=r.extras, decision=r.decision)
        for row, r in enumerate(readers)
    }
    path = as_path(parts[0].file.path).parent
    return EpisodeTable("episodes", path, "", Listing.of(parts), options[0], own_options=options)


def public_table(table: EpisodeTable, *, dropped: bool) -> pa.Table:
    rows = table.listing.rows.select(["id", "steps", "splits", "file", "reason"])
    rows = rows if dropped else rows.filter(table.kept)
    kinds = rows["splits"].unique()
    splits: list[list[str]] = [
        text.split(SPLIT_SEPARATOR) if text else [] for text in kinds.to_pylist()
    ]
    main = ["train" if "train" in own else next(iter(own), None) for own in splits]
    which = positions(rows["splits"], kinds)
    columns = {name: rows[name] for name in ("id", "steps")}
    columns["split"] = pa.array(main, pa.string()).take(which)
    columns["splits"] = pa.array(splits, pa.list_(pa.string())).take(which)
    return pa.table(columns | {name: rows[name] for name in ("file", "reason")})


def as_patterns(patterns: Patterns | None) -> list[str]:
    return [str(patterns)] if isinstance(patterns, str | Path) else list(map(str, patterns or ()))


def _expanded(exclude: Patterns | None, table: EpisodeTable) -> Sequence[str]:
    """Read the exclude lists among some patterns, and warn of patterns that match nothing."""
    if not exclude:
        return ()
    from robofeed.profile import expand_exclude  # Slow to import, and not needed otherwise.

    patterns = expand_exclude(as_patterns(exclude), as_path)
    warn_of_unmatched(unmatched(table, patterns))
    return patterns
