"""The datasets that a profile names, and which of their episodes are for training."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from robofeed.data.arrivals import NothingSettled, settled
from robofeed.data.listing import Listing, list_dataset, warn_of_unmatched
from robofeed.errors import DataError, RobofeedError, UsageError, suggest
from robofeed.formats.base import Entry, Part
from robofeed.formats.detect import Found, find_dataset, find_datasets
from robofeed.formats.store.manifest import MANIFEST, Manifest
from robofeed.profile import DatasetSettings, Profile, expand_exclude
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.files import hash_text
from robofeed.support.patterns import within
from robofeed.support.remote.paths import as_path, is_inside

_log = logging.getLogger(__name__)

EVERY_SPLIT = "all"
_HELD_OUT_SEED = 0x5EED
"""Fixed for good: another would move episodes between training and validation."""
_HELD_OUT_SPLITS = ("val", "valid", "validation", "test")


@dataclass(frozen=True)
class DatasetSpec:
    """One dataset of a mixture. Nothing is read until it is listed."""

    name: str
    path: Path
    settings: DatasetSettings
    space: str | None = None
    val_fraction: float = 0
    settle: float | None = None
    """Leave out the files that are locked, or changed within this many seconds."""
    nested: bool = True
    found: list[Found] = field(default_factory=list, compare=False, repr=False)
    """What the search that found it saw, which serves for the first listing only."""

    @property
    def recipe(self) -> Recipe | None:
        return None if self.settings.recipe is None else load_recipe(self.settings.recipe)

    def unselected(self) -> Listing:
        recipe, space = self.recipe, load_space(self.space)
        if self.found:
            found = self.found.pop()
        else:
            found = find_dataset(self.path, self.settings.format, nested=self.nested)
        return list_dataset(replace(found, name=self.name), recipe, space)

    def everything(self) -> Listing:
        """List the selected episodes of every split, held out or not."""
        listing, settings = self.unselected(), self.settings
        view = replace(listing.view, lengths=(settings.length.min, settings.length.max))
        selected = replace(listing, view=view).matching(settings.include, settings.exclude)
        selected = self._some(selected, "`include` and `exclude` leave")
        if self.settle is None:
            return selected
        return settled(selected, self.settle)

    def is_arriving(self) -> bool:
        """Tell whether all of its files are still being written."""
        try:
            self.everything()
        except RobofeedError as error:  # Any other fault is met again, and named, in the work.
            return isinstance(error, NothingSettled)
        return False

    def training(self) -> Listing:
        """List the episodes to train on: the `train` split if there is one, less the held out."""
        listing = self.everything()
        listing = listing.in_split(self._split(listing))
        if self.val_fraction:
            listing = listing.where(lambda _, entry: not self._by_chance_held_out(entry))
        return self._some(listing, "`val_fraction` leaves")

    def held_out(self) -> Listing:
        """List the episodes to validate on: by `val_fraction`, or else a validation split's."""
        listing = self.everything()
        split = self._split(listing)
        if self.val_fraction:
            return listing.in_split(split).where(lambda _, entry: self._by_chance_held_out(entry))
        other = next((name for name in _HELD_OUT_SPLITS if name in listing.splits), None)

        def keep(part: Part, entry: Entry) -> bool:
            return split is not None and other in entry.splits and split not in entry.splits

        return listing.where(keep)

    def _split(self, listing: Listing) -> str | None:
        chosen = self.settings.split or ("train" if "train" in listing.splits else None)
        return None if chosen == EVERY_SPLIT else chosen

    def _by_chance_held_out(self, entry: Entry) -> bool:
        # By the id alone, so that an episode keeps its side whatever is added, renamed or seeded.
        return hash_text(entry.id, _HELD_OUT_SEED) / 2**64 < self.val_fraction

    def _some(self, listing: Listing, culprit: str) -> Listing:
        if not listing.parts:
            raise DataError(f"{self.path}: {culprit} no episode.", fix="Correct the profile.")
        return listing


def find_mixture(profile: Profile) -> list[DatasetSpec]:
    """Give every dataset below the profile's root, and every one that it names."""
    found: dict[Path, Found] = {}
    if profile.root and not (profile.only_named and all(d.path for d in profile.datasets)):
        root = as_path(profile.root)
        own = [f for f in (Path(profile.output), profile.results_folder) if not is_inside(root, f)]
        for dataset in find_datasets(root):
            # The profile's own store below its root would count every episode twice.
            if not any(is_inside(dataset.path, folder) for folder in own):
                found[dataset.path] = dataset
        for copy in [d.path for d in found.values() if _is_a_store_of(d, found)]:
            _log.warning("Passed over %s, a store of recordings that are in the mixture.", copy)
            del found[copy]
    by_name = {dataset.name: dataset for dataset in found.values()}

    specs = []
    for settings in profile.datasets:
        if settings.path is not None:
            path = as_path(settings.path)
            specs.append(_spec(profile, settings, settings.name or _name_of(path), path))
            scope = _scope(path)
            found = {p: d for p, d in found.items() if not is_inside(p, scope)}
        elif settings.name in by_name:
            dataset = by_name[settings.name]
            found.pop(dataset.path, None)
            specs.append(_found_spec(profile, settings, dataset))
        else:
            raise UsageError(
                f"The profile adjusts '{settings.name}', but no dataset below {profile.root} "
                "has that name.",
                fix=suggest(str(settings.name), by_name),
            )
    if not profile.only_named:
        specs += [_found_spec(profile, DatasetSettings(name=d.name), d) for d in found.values()]
    if not specs:
        raise DataError(f"{profile.root}: no recordings were found here.", fix="Correct `root`.")
    if profile.ingest:
        specs = [spec for spec in specs if not spec.is_arriving()] or specs
    return _distinct(specs)


def _is_a_store_of(dataset: Found, others: Mapping[Path, Found]) -> bool:
    if dataset.format.name != "store":
        return False
    with suppress(DataError):  # A damaged manifest is named when the store is listed.
        return as_path(Manifest.read(dataset.path).source) in others.keys() - {dataset.path}
    return False


def _distinct(specs: list[DatasetSpec]) -> list[DatasetSpec]:
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            paths = " and ".join(str(spec.path) for spec in specs if spec.name == name)
            raise UsageError(
                f"{paths} are both named '{name}'.", fix="Give one a `name` under `datasets`."
            )
    return sorted(specs, key=lambda spec: spec.name)


def warn_of_idle_patterns(specs: Sequence[DatasetSpec]) -> None:
    """Warn of the `exclude` patterns that match no episode of any dataset."""
    idle = {pattern for spec in specs for pattern in spec.settings.exclude}
    for spec in specs:
        idle -= {pattern for pattern in idle if pattern.startswith(f"{spec.path}/")}
        if idle:
            try:
                idle = spec.unselected().unmatched(idle)
            except RobofeedError:
                return  # It cannot be told, and the work itself names the fault.
    warn_of_unmatched(idle)


def find_at_path(
    path: str,
    recipe: str | None = None,
    space: str | None = None,
    split: str | None = None,
    format: str | None = None,
    exclude: Sequence[str] | None = None,
) -> tuple[Profile, list[DatasetSpec]]:
    """Give the datasets at a command's PATH, of every split, and a profile to stand for them."""
    chosen = None if recipe is None else load_recipe(recipe)
    load_space(space)
    found = find_datasets(path, format)
    profile = Profile(name=found[0].name if len(found) == 1 else "path", root=path, space=space)
    settings = DatasetSettings(path=path, recipe=chosen, split=split or EVERY_SPLIT, format=format)
    profile = profile.model_copy(update={"exclude": expand_exclude(exclude or (), as_path)})
    specs = _distinct([_found_spec(profile, settings, dataset) for dataset in found])
    warn_of_idle_patterns(specs)
    return profile, specs


def find_stores(profile: Profile) -> list[DatasetSpec]:
    """Give the mixture as its stores hold it, whether or not the sources are still there."""
    stored = {}
    for manifest in sorted((profile.results_folder / "store").glob(f"*/{MANIFEST}")):
        stored[manifest.parent.name] = as_path(Manifest.read(manifest.parent).source)
    wanted = {d.name or _name_of(as_path(str(d.path))): d for d in profile.datasets}
    if profile.root and not profile.only_named:
        root = as_path(profile.root)
        # A store from before its dataset was given another name would count it twice.
        claimed = [_scope(as_path(d.path)) for d in profile.datasets if d.path]
        below = {
            name
            for name, source in stored.items()
            if is_inside(source, root) and not any(is_inside(source, path) for path in claimed)
        }
        with suppress(DataError):  # No recordings below the root: they were deleted to free disk.
            below |= {
                spec.name for spec in find_mixture(profile.model_copy(update=_paths_only(profile)))
            }
        wanted = {name: DatasetSettings(name=name) for name in below} | wanted
    if absent := sorted(wanted.keys() - stored.keys()) or ([] if wanted else ["its datasets"]):
        raise DataError(
            f"{profile.results_folder}: there is no store of {', '.join(absent)}.",
            fix="Run `robofeed convert` with this profile.",
        )
    specs = []
    for name, settings in sorted(wanted.items()):
        spec = _spec(profile, settings, name, profile.store_folder(name))
        # The profile's word on the recipe holds, also where that word is "none".
        chosen = {"format": None, "recipe": spec.settings.recipe or Recipe()}
        specs.append(replace(spec, settings=spec.settings.model_copy(update=chosen)))
    return specs


def named(specs: list[DatasetSpec], names: Sequence[str] | None) -> list[DatasetSpec]:
    """Keep the datasets with these names, or all if there are none."""
    known = [spec.name for spec in specs]
    for name in names or ():
        if name not in known:
            raise UsageError(f"The profile has no dataset '{name}'.", fix=suggest(name, known))
    return [spec for spec in specs if not names or spec.name in names]


def _paths_only(profile: Profile) -> dict[str, object]:
    return {"datasets": tuple(dataset for dataset in profile.datasets if dataset.path)}


def _scope(path: Path) -> Path:
    """What a named path is, holds or is another version of, and so is not taken a second time."""
    return path.parent if _name_of(path) != path.name and not path.is_file() else path


def _name_of(path: Path) -> str:
    if path.name.replace(".", "").isdigit() and path.name.count(".") == 2:
        return path.parent.name
    return path.stem if path.is_file() else path.name


def _spec(profile: Profile, settings: DatasetSettings, name: str, path: Path) -> DatasetSpec:
    recipe = profile.recipe if settings.recipe is None else settings.recipe
    shared = {"recipe": recipe, "exclude": within(path, (*profile.exclude, *settings.exclude))}
    settings = settings.model_copy(update=shared)
    settle = profile.ingest.settle if profile.ingest else None
    return DatasetSpec(name, path, settings, profile.space, profile.val_fraction, settle)


def _found_spec(profile: Profile, settings: DatasetSettings, found: Found) -> DatasetSpec:
    return replace(_spec(profile, settings, found.name, found.path), nested=False, found=[found])


def sample_shares(
    profile: Profile, weights: Mapping[str, float], mean_lengths: Mapping[str, float]
) -> dict[str, float]:
    """Give each dataset's share of the training samples."""
    by_episode = profile.weight_by == "episode"
    masses = {name: w * (mean_lengths[name] if by_episode else 1) for name, w in weights.items()}
    return {name: mass / sum(masses.values()) for name, mass in masses.items()}
