"""One dataset of a profile or a command: where it is, and which of its episodes to take."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from robofeed.data.cautions import warn_of_relabelling, warn_of_unstated_kinds
from robofeed.data.deciding import Decisions, warn_of_undecided
from robofeed.data.selection import (
    EVERY_SPLIT,
    Selection,
    require_episodes,
    select,
    unmatched,
    warn_of_recipe_typos,
    warn_of_unmatched,
)
from robofeed.data.table import EpisodeTable, list_episodes
from robofeed.errors import RobofeedError, UsageError, suggest
from robofeed.formats.detect import DetectedDataset, find_dataset
from robofeed.profile import DatasetSettings, Profile
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.columns import texts


@dataclass(frozen=True)
class DatasetSpec:
    """A dataset's settings. Its files are listed on first use, and again after `forget`."""

    name: str
    path: Path
    settings: DatasetSettings
    space: str | None = None
    val_fraction: float = 0
    settle: float | None = None
    nested: bool = True
    """Whether the files in the folders below `path` belong to it."""
    links: Mapping[str, str] | None = field(default=None, repr=False)
    """The links that the search of the whole root found."""
    detected: list[DetectedDataset] = field(default_factory=list, compare=False, repr=False)
    """What that search saw, which saves the first listing a second search."""
    lister: Callable[[], EpisodeTable] | None = field(default=None, compare=False, repr=False)
    """Lists the episodes in place of a scan of `path`, as for a profile's store."""
    on_forget: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    frozen: pa.Table | None = field(default=None, compare=False, repr=False)
    """Its rows in a run's list of episodes."""
    failed: pa.Table | None = field(default=None, compare=False, repr=False)
    """Its episodes that failed `ingest.check`."""
    profile: Profile | None = field(default=None, compare=False, repr=False)
    """Gives the decisions, tags and rate, which hold for what is delivered and not for a store."""

    @classmethod
    def of(cls, table: EpisodeTable) -> "DatasetSpec":
        """Stand for episodes that are already selected. Those that were dropped are excluded."""
        dropped = tuple(texts(table["id"].filter(~table.kept)))
        settings = DatasetSettings(
            path=str(table.path), recipe=table.options.recipe, split=EVERY_SPLIT
        )
        settings = settings.model_copy(update={"exclude": dropped, "include": ("*",)})
        return cls(table.name, table.path, settings, lister=lambda: table)

    @property
    def recipe(self) -> Recipe | None:
        return None if self.settings.recipe is None else load_recipe(self.settings.recipe)

    @property
    def selection(self) -> Selection:
        """The filters that hold for every split."""
        settings = self.settings
        length = settings.length.min, settings.length.max
        chosen = Selection(settings.include, settings.exclude, self.settle, length=length)
        return replace(chosen, frozen=self.frozen, failed=self.failed)

    @cached_property
    def table(self) -> EpisodeTable:
        """Every episode, after `selection`. Perhaps none is kept."""
        return select(self.lister() if self.lister else self.scan(), self.selection)

    def scan(self) -> EpisodeTable:
        recipe, space = self.recipe, load_space(self.space)
        if self.detected:
            found = self.detected.pop()
        else:
            found = find_dataset(self.path, self.settings.format, nested=self.nested)
        links = found.links if self.links is None else self.links
        table = list_episodes(replace(found, name=self.name, links=links), recipe, space)
        if recipe:
            warn_of_recipe_typos(table)
            warn_of_relabelling(table)
        return table

    def forget(self) -> None:
        vars(self).pop("table", None)
        self.on_forget()

    def everything(self) -> EpisodeTable:
        """Select the episodes of every split, held out or not."""
        return require_episodes(self.table, "`include` and `exclude` leave")

    def training(self) -> EpisodeTable:
        """Select the `train` split if there is one, less the episodes that are held out."""
        table = require_episodes(select(self.everything(), self.split()), "`val_fraction` leaves")
        if self.profile and not vars(self).get("warned"):
            vars(self)["warned"] = True
            warn_of_unstated_kinds(table, self.profile.sample.action_stride)
        return table

    def held_out(self) -> EpisodeTable:
        """Select the validation episodes: by `val_fraction`, or else a validation split's."""
        return select(self.everything(), replace(self.split(), held_out=True))

    def split(self) -> Selection:
        """Give the filters that lead from `table` to what a trainer gets."""
        chosen = replace(self.curation(), split=self.settings.split, val_fraction=self.val_fraction)
        sample = self.profile.sample if self.profile else None
        return replace(chosen, rate=sample.rate, extras=sample.extras) if sample else chosen

    def curation(self) -> Selection:
        tags = self.settings.tags or (self.profile.tags if self.profile else None)
        wanted = (tags.include, tags.exclude) if tags else ((), ())
        return Selection(decisions=list(map(Decisions.load, self.decision_files)), tags=wanted)

    @property
    def decision_files(self) -> list[str]:
        """The profile's file, and then the dataset's own, which overrules it."""
        files = self.profile.decisions if self.profile else None, self.settings.decisions
        return list(dict.fromkeys(filter(None, files)))

    def decided(self) -> EpisodeTable:
        """Select the episodes of every split, with their decisions, at the recorded rate."""
        return require_episodes(select(self.everything(), self.curation()), "the decisions leave")


def named(specs: Sequence[DatasetSpec], names: Sequence[str] | None) -> list[DatasetSpec]:
    """Keep the datasets with these names, or all if there are none."""
    known = [spec.name for spec in specs]
    for name in names or ():
        if name not in known:
            raise UsageError(f"There is no dataset '{name}'.", fix=suggest(name, known))
    return [spec for spec in specs if not names or spec.name in names]


def warn_of_typos(specs: Sequence[DatasetSpec]) -> None:
    """Warn of the `exclude` patterns and decisions that match no episode of these datasets."""
    for file in dict.fromkeys(file for spec in specs for file in spec.decision_files):
        decisions = Decisions.load(file)
        with suppress(RobofeedError):  # It cannot be told, and the stage itself reports the fault.
            warn_of_undecided(decisions, [s.table for s in specs if file in s.decision_files])
    left = {pattern for spec in specs for pattern in spec.settings.exclude}
    for spec in specs:
        try:
            left = unmatched(spec.table, left) if left else left
        except RobofeedError:
            return  # It cannot be told, and the stage itself reports the fault.
    warn_of_unmatched(left)
