"""The stores of a mixture: which there are, what they feed, and what they will once up to date."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from robofeed.data.changes import Comparison, Status, compare, find_moves
from robofeed.data.discovery import (
    is_claimed,
    match_settings,
    name_of,
    search_root,
    still_arriving,
    without_links,
)
from robofeed.data.selection import is_link
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable, forget_lengths, list_episodes, read_options
from robofeed.data.update import StoreUpdate, like_source, plan_update
from robofeed.errors import DataError, NoRecordings, UsageError
from robofeed.formats.detect import DetectedDataset, find_dataset
from robofeed.formats.listing import Listing
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import MANIFEST, Manifest
from robofeed.images.recoding import Frames
from robofeed.profile import Profile
from robofeed.recipes.model import Recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.columns import text_column, texts
from robofeed.support.remote.paths import as_path, is_inside

_log = logging.getLogger(__name__)


class Stores:
    """A store for each dataset. A dataset whose recordings are gone lives on in its store."""

    ONLY_STORED = "only the store has it: its recording is gone"

    def __init__(
        self,
        specs: Sequence[DatasetSpec],
        folders: Mapping[str, Path],
        *,
        gone: Sequence[str] = (),
        relocated: Sequence[str] = (),
        n_workers: int | None = None,
    ) -> None:
        self.folders = folders
        self.relocated = relocated
        """The datasets that have moved together with the root, and so have another path."""
        self._gone = gone
        self._n_workers = n_workers
        self._comparisons: dict[str, Comparison] = {}
        self._updates: dict[str, StoreUpdate] = {}
        self.specs = [
            replace(s, lister=partial(self._scan, s), on_forget=partial(self._forget, s.name))
            for s in specs
        ]
        """The recordings. Where those are gone and a store has them, the table is empty."""
        self.sources = {spec.name: spec for spec in self.specs}

    @classmethod
    def of(
        cls, profile: Profile, folder: Path, n_workers: int | None = None, *, strict: bool = True
    ) -> "Stores":
        """Find the datasets of a profile whose stores are, or will be, `folder/NAME`.

        Unless `strict`, the stores also stand for a root that cannot be read, as on a GPU node.
        """
        stored = {
            manifest.parent.name: as_path(Manifest.read(manifest.parent).source)
            for manifest in sorted(folder.glob(f"*/{MANIFEST}"))
        }
        try:
            found = search_root(profile)
        except DataError as fault:
            deleted = isinstance(fault, NoRecordings)
            if not stored or (strict and not deleted):
                raise
            if not deleted:
                _log.warning("%s The stores stand for the recordings.", fault.message)
            found = []
        below = _below_root(profile, stored, found)
        taken = {dataset.name for dataset in found} | {
            entry.name or name_of(as_path(entry.path)) for entry in profile.datasets if entry.path
        }
        asked = {
            entry.name: stored[entry.name] for entry in profile.datasets if entry.name in stored
        }
        gone = {name: path for name, path in (asked | below).items() if name not in taken}
        for name in sorted(stored.keys() - taken - gone.keys()):
            if not (profile.only_named or profile.stands_for_path or _has_recordings(stored[name])):
                _log.warning(
                    "Passed over the store %s, whose recordings were not below the root but in %s. "
                    "To train on it, add `{name: %s}` to `datasets`.",
                    *(folder / name, stored[name], name),
                )
        every = match_settings(profile, found, gone)
        # A store may still hold what a dataset had before it became links.
        specs = [spec for spec in every if spec.name in stored]
        new = without_links(spec for spec in every if spec.name not in stored)
        specs += [spec for spec in new if not still_arriving(spec)]
        specs = sorted(specs or new, key=lambda spec: spec.name)
        relocated = [s.name for s in specs if below.get(s.name) == s.path != stored[s.name]]
        folders = {spec.name: folder / spec.name for spec in specs}
        return cls(specs, folders, gone=list(gone), relocated=relocated, n_workers=n_workers)

    def in_turn(self) -> list[DatasetSpec]:
        """Order the conversions, so that a store is pruned after its episodes have moved out."""
        return sorted(self.specs, key=lambda spec: spec.name in self._gone)

    def has(self, name: str) -> bool:
        return (self.folders[name] / MANIFEST).exists()

    def stored(self, *, partly: bool = False) -> list[DatasetSpec]:
        """Give the datasets as their stores hold them now, which is what a loader reads."""
        absent = [name for name in self.sources if not self.has(name)]
        if absent and not partly:
            raise DataError(
                f"{self.folders[absent[0]].parent}: there is no store of {', '.join(absent)}.",
                fix="Run `robofeed convert` with this profile.",
            )
        return [
            self._reading(name, self._list_store) for name in self.sources if name not in absent
        ]

    def current(self) -> list[DatasetSpec]:
        """Give the datasets as their stores will hold them after the next conversion."""
        return [
            self._reading(name, self._list_updated) if self.has(name) else spec
            for name, spec in self.sources.items()
        ]

    def update(self, name: str, *, replace_all: bool = False) -> StoreUpdate:
        """Plan the next conversion of a dataset."""
        if name not in self._updates or replace_all:
            found = self._comparison(name)
            moves = find_moves(found, partial(self._others, name))
            self._updates[name] = plan_update(
                found, moves, self.sources[name], replace_all=replace_all
            )
        return self._updates[name]

    def behind(self) -> list[str]:
        """Name the datasets whose stores do not hold the episodes that they should."""
        return [n for n in self.sources if not self.has(n) or self.update(n).changes_episodes]

    def due(self) -> list[str]:
        """Name the datasets for which a conversion has anything to do."""
        behind = self.behind()
        return [
            s.name
            for s in self.specs
            if s.name in behind or self.update(s.name).is_due(s.selection)
        ]

    def compare_with(self, name: str, manifest: Manifest, index: StoreIndex) -> None:
        """Plan from this state of a store, which its writer has locked."""
        known = self._comparisons.get(name)
        if known is None or known.manifest != manifest:
            self._forget(name)
            source = self.sources[name].table
            self._comparisons[name] = compare(source, deepcopy(manifest), index, self._n_workers)

    def remarks(self, name: str) -> dict[str, str]:
        """Say by id which episodes only the store has, and which it does not have yet."""
        update = self.update(name)
        found, ids = update.comparison, update.ids()
        alone = np.flatnonzero((found.status >= Status.DISPLACED) & update.stays)
        waiting = texts(found.source["id"].filter(update.new))
        return {
            **{ids[row]: self.ONLY_STORED for row in alone},
            **dict.fromkeys(waiting, "not in the store yet: `convert` and `train` add it"),
        }

    def changed(self, *names: str) -> None:
        """Note that these stores have been written to."""
        for name in names:
            self._forget(name)

    def _forget(self, name: str) -> None:
        self._comparisons.pop(name, None)
        self._updates.clear()

    def _scan(self, spec: DatasetSpec) -> EpisodeTable:
        try:
            if spec.name not in self._gone:
                return spec.lister() if spec.lister else spec.scan()
        except NoRecordings:
            if not self.has(spec.name):
                raise
        options = read_options(spec.name, spec.recipe or Recipe(), load_space(spec.space))
        format = Manifest.read(self.folders[spec.name]).format
        return EpisodeTable(spec.name, spec.path, format, Listing.of(()), options)

    def _comparison(self, name: str) -> Comparison:
        if name not in self._comparisons:
            folder, source = self.folders[name], self.sources[name].table
            blank = Manifest(str(source.path), {}, source.format, Frames().record())
            manifest = Manifest.read(folder, unpublished=True) if self.has(name) else blank
            self.compare_with(name, manifest, StoreIndex.read(folder, manifest))
        return self._comparisons[name]

    def _others(self, name: str) -> Iterator[Comparison]:
        for other in self.sources:
            with suppress(DataError, UsageError):  # That dataset's own turn reports its fault.
                if other != name and self.has(other):
                    yield self._comparison(other)

    def _reading(self, name: str, lister: Callable[[DatasetSpec], EpisodeTable]) -> DatasetSpec:
        spec = self.sources[name]
        return replace(
            spec, path=self.folders[name], lister=partial(lister, spec), on_forget=spec.forget
        )

    def without_spent(self, specs: list[DatasetSpec]) -> list[DatasetSpec]:
        """Leave out the stores with no recordings whose episodes have all moved or are excluded."""

        def is_spent(spec: DatasetSpec) -> bool:
            try:
                source = self.sources[spec.name]
                return not len(spec.table) and bool(is_link(source.table).all())
            except DataError:  # The stage meets it again, and reports it.
                return False

        return [spec for spec in specs if not (self.has(spec.name) and is_spent(spec))] or specs

    def _list_store(self, spec: DatasetSpec) -> EpisodeTable:
        found = replace(find_dataset(self.folders[spec.name], "store"), name=spec.name)
        # The profile's recipe and patterns hold, not those that the store was last converted with.
        table = list_episodes(found, spec.recipe or Recipe(), load_space(spec.space), empty=True)
        assert table.source is not None
        table = replace(table, source=(spec.path, table.source[1]))
        return like_source(table.with_column("reason", pa.nulls(len(table.kept), pa.string())))

    def _list_updated(self, spec: DatasetSpec) -> EpisodeTable:
        update = self.update(spec.name)
        found, stays = update.comparison, update.stays
        if found.manifest.linked:  # It has nothing that its source lacks.
            return spec.table if update.changes_episodes else self._list_store(spec)
        for other in self.sources if (found.status >= Status.DISPLACED).any() else ():
            with suppress(DataError, UsageError):  # That dataset's own turn reports its fault.
                moves = self.update(other).moves.values()
                stays[[move.row for move in moves if move.donor is found]] = False
        stored = like_source(replace(found.stored, options=spec.table.options))
        stored = stored.with_column("id", text_column(update.ids())) if update.retained else stored
        listing = forget_lengths(stored).listing.where(stays)
        represented = found.sources_of(stays & ~update.retired)
        if (unstored := update.new | ~represented).any() or update.retained:
            listing = listing.joined(spec.table.listing.where(unstored))
        return replace(stored, listing=listing)


def _below_root(
    profile: Profile, stored: Mapping[str, Path], found: Sequence[DetectedDataset]
) -> dict[str, Path]:
    """Find the stores that were made from below the root, and where their recordings would be now.

    The root may have moved since. A former root is one that has this one's name, or that held a
    dataset which this one holds now.
    """
    if not profile.root:
        return {}
    root, names = as_path(profile.root), {dataset.name for dataset in found}
    roots = {name: _root_of(source, name) for name, source in stored.items()}
    former = {
        old for name, old in roots.items() if old and (name in names or old.name == root.name)
    }
    below = {}
    for name, source in stored.items():
        if is_inside(source, root):
            below[name] = source
        elif (old := roots[name]) and old in former and not _has_recordings(source):
            below[name] = root / source.relative_to(old).as_posix()
        elif name == root.name and not _has_recordings(source):  # The root is the dataset.
            below[name] = root
    # The store of a dataset that an entry has since given another name would count it twice.
    entries = [as_path(entry.path) for entry in profile.datasets if entry.path]
    return {n: path for n, path in below.items() if not any(is_claimed(path, e) for e in entries)}


def _root_of(source: Path, name: str) -> Path | None:
    """Give the root below which a dataset at this path has this name."""
    folder, below = source.parent if name_of(source) != source.name else source, ""
    while len(below) < len(name) and folder.name:
        folder, below = folder.parent, f"{folder.name}-{below}".removesuffix("-")
    return folder if below == name else None


def _has_recordings(path: Path) -> bool:
    try:
        return bool(find_dataset(path))
    except (DataError, UsageError) as error:
        return not isinstance(error, NoRecordings)
