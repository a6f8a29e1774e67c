"""Find the datasets that a profile or a command's PATH stands for."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from robofeed.data.ledgers import CHECKED_EPISODES, RUN_EPISODES, of_dataset
from robofeed.data.selection import EVERY_SPLIT, is_arriving
from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError, NoRecordings, RobofeedError, UsageError, suggest
from robofeed.formats.detect import DetectedDataset, episode_folders, find_datasets
from robofeed.formats.hdf5 import is_hdf5
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import Manifest
from robofeed.profile import DatasetSettings, Profile, expand_exclude
from robofeed.recipes.model import RecipeSource, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.remote.commits import commits_of, keep_to
from robofeed.support.remote.connections import HUB
from robofeed.support.remote.paths import as_path, is_inside, is_url
from robofeed.support.sources import Folder

_log = logging.getLogger(__name__)


def find_recordings(profile: Profile) -> list[DatasetSpec]:
    """Give every dataset below the profile's root, and every one that it names."""
    specs = without_links(match_settings(profile, search_root(profile)))
    return [spec for spec in specs if not still_arriving(spec)] or specs


def profile_for_path(
    path: str | Path,
    recipe: RecipeSource | None = None,
    space: str | None = None,
    split: str | None = None,
    format: str | None = None,
    exclude: Sequence[str] | None = None,
) -> Profile:
    """Make the profile that stands for a command's PATH. It takes every split by default."""
    load_space(space)
    chosen = None if recipe is None else load_recipe(recipe)
    root = str(as_path(path)) if is_url(path) else os.path.abspath(os.path.expanduser(path))
    settings = DatasetSettings(path=root, split=split or EVERY_SPLIT, format=format)
    patterns = expand_exclude(exclude or (), as_path)
    return Profile.for_path(settings, space=space, recipe=chosen, exclude=patterns)


def search_root(profile: Profile) -> list[DetectedDataset]:
    """Detect the datasets below the root, but for copies that would count an episode twice."""
    _keep_to_run_commits(profile)
    if not profile.root or (profile.only_named and all(d.path for d in profile.datasets)):
        return []
    root = as_path(profile.root)
    own = [f for f in (Path(profile.output), profile.results_folder) if not is_inside(root, f)]
    named = [settings.name for settings in profile.datasets if not settings.path]
    found = find_datasets(root, profile.default_settings.format, named=named, outputs=own)
    if profile.stands_for_path:
        return [d for d in found if d.path == root or not _is_emptied(d)]
    found = [d for d in found if not any(is_inside(d.path, folder) for folder in own)]
    found = [each for dataset in found for each in _as_first_released(dataset, profile)]
    paths = {dataset.path for dataset in found}
    for copy in [d for d in found if _source_of(d) in paths - {d.path}]:
        _log.warning("Passed over %s, a store of recordings that are in the mixture.", copy.path)
        found.remove(copy)
    return [dataset for dataset in found if not _is_emptied(dataset)]


def _as_first_released(dataset: DetectedDataset, profile: Profile) -> list[DetectedDataset]:
    """Keep a dataset for each folder of raw DROID, for a profile that the first release could run.

    That release needed a recipe with the state, and saw no cameras.
    """
    if dataset.format.name != "hdf5" or any(map(is_hdf5, dataset.folder.files)):
        return [dataset]
    root = as_path(profile.root or "")
    each = [
        replace(dataset, name="-".join(own.path.relative_to(root).parts), path=own.path, folder=own)
        for own in episode_folders(dataset.format, dataset.folder)
    ]
    if {own.name for own in each} & {settings.name for settings in profile.datasets}:
        return each
    recipe = load_recipe(profile.recipe) if each and profile.recipe else None
    if not (recipe and recipe.state) or recipe.cameras:
        return [dataset]
    _log.warning(
        "%s: each episode's folder is a dataset of its own, as the profile's `recipe` names no "
        "`cameras`. To make them one, name the cameras, or give this `path` under `datasets`.",
        dataset.path,
    )
    return each


def match_settings(
    profile: Profile, found: Sequence[DetectedDataset], gone: Mapping[str, Path] | None = None
) -> list[DatasetSpec]:
    """Pair datasets with their entries in the profile. `gone` are those that only a store has."""
    _keep_to_run_commits(profile)
    below = {dataset.name: dataset.path for dataset in found} | dict(gone or {})
    detected = {dataset.path: dataset for dataset in found}
    others = [(dataset.name, dataset.path) for dataset in found] + list((gone or {}).items())
    chosen: list[tuple[DatasetSettings, str, Path]] = []
    for settings in profile.datasets:
        if settings.path is not None:
            path = as_path(settings.path)
            chosen.append((settings, settings.name or name_of(path), path))
            others = [other for other in others if not is_claimed(other[1], path)]
        elif settings.name in below:
            chosen.append((settings, settings.name, below[settings.name]))
            others = [other for other in others if other != chosen[-1][1:]]
        else:
            raise UsageError(
                f"The profile adjusts '{settings.name}', but no dataset below {profile.root} "
                "has that name.",
                fix=suggest(str(settings.name), below),
            )
    specs = [_spec(profile, *each) for each in chosen]
    searched = [not settings.path for settings, _, _ in chosen]
    for name, path in () if profile.only_named else others:
        specs.append(_spec(profile, profile.default_settings, name, path))
        searched.append(True)
    if not specs:
        raise NoRecordings(f"{profile.root}: no recordings were found here.", fix="Correct `root`.")
    links = _links_within(found[0].links if found else {}, specs, searched)
    for at, spec in enumerate(specs):
        if searched[at] and spec.name not in (gone or ()):
            specs[at] = replace(spec, nested=False, links=links, detected=[detected[spec.path]])
    specs = _as_frozen(specs, as_path(profile.frozen)) if profile.frozen else specs
    if (file := profile.checked_file) and file.exists():
        rows = CHECKED_EPISODES.read(file)[0]
        failed = rows.filter(rows["error"].is_valid())
        specs = [replace(spec, failed=of_dataset(failed, spec.name)) for spec in specs]
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            paths = " and ".join(str(spec.path) for spec in specs if spec.name == name)
            raise UsageError(
                f"{paths} are both named '{name}'.", fix="Give one a `name` under `datasets`."
            )
    return sorted(specs, key=lambda spec: spec.name)


def without_links(specs: Iterable[DatasetSpec]) -> list[DatasetSpec]:
    """Leave out the datasets that are nothing but links to the recordings of others."""
    kept = []
    for spec in specs:
        if only_links(spec):
            _log.info("Passed over %s, which only links to other datasets.", spec.path)
        else:
            kept.append(spec)
    return kept


def only_links(spec: DatasetSpec) -> bool:
    if not (spec.links and spec.detected):
        return False
    found, links = spec.detected[0], spec.links
    if not found.format.loose_files or episode_folders(found.format, found.folder):
        return str(spec.path) in links
    own = (file for file in found.folder.files.values() if file.path not in links)
    return not any(found.format.recognises(Folder(spec.path, only=file)) for file in own)


def still_arriving(spec: DatasetSpec) -> bool:
    """Tell whether, under `ingest`, all of a dataset's files are still being written."""
    try:
        return spec.settle is not None and is_arriving(spec.table)
    except RobofeedError:  # The stage meets it again, and reports it.
        return False


def is_claimed(path: Path, entry: Path) -> bool:
    """Tell whether a path lies in a profile's entry, or is another TFDS version of it."""
    scope = entry.parent if name_of(entry) != entry.name and not entry.is_file() else entry
    return is_inside(path, scope) or is_inside(path.resolve(), scope.resolve())


def name_of(path: Path) -> str:
    if path.name.replace(".", "").isdigit() and path.name.count(".") == 2:
        return path.parent.name
    return path.stem if path.is_file() else path.name


def _spec(profile: Profile, settings: DatasetSettings, name: str, path: Path) -> DatasetSpec:
    recipe = profile.recipe if settings.recipe is None else settings.recipe
    shared = {"recipe": recipe, "exclude": (*profile.exclude, *settings.exclude)}
    settle = profile.ingest.settle if profile.ingest else None
    settings = settings.model_copy(update=shared)
    return DatasetSpec(
        name, path, settings, profile.space, profile.val_fraction, settle, profile=profile
    )


def hub_commits(profile: Profile) -> dict[str, str]:
    """Give the commit at which each of a profile's datasets on the Hub has been read."""
    return commits_of(_paths(profile))


def _paths(profile: Profile) -> list[str]:
    return [path for path in (profile.root, *(d.path for d in profile.datasets)) if path]


def _keep_to_run_commits(profile: Profile) -> None:
    if profile.frozen and any(path.startswith(HUB) for path in _paths(profile)):
        keep_to(RUN_EPISODES.read(as_path(profile.frozen))[1].get("revisions", {}))


def _as_frozen(specs: Sequence[DatasetSpec], file: Path) -> list[DatasetSpec]:
    """Keep a run's datasets, each with the run's episodes."""
    rows, facts = RUN_EPISODES.read(file)
    if gone := facts["datasets"].keys() - {spec.name for spec in specs}:
        raise DataError(
            f"{file}: the run's dataset '{min(gone)}' is gone.",
            fix="Put it back, or start a new run on the data as it is now.",
        )
    frozen = []
    for spec in (spec for spec in specs if spec.name in facts["datasets"]):
        settings, recipe = spec.settings, facts["datasets"][spec.name]["recipe"]
        if settings.recipe is None and recipe:  # It was a store's own, which may have changed.
            settings = settings.model_copy(update={"recipe": load_recipe(recipe)})
        own = of_dataset(rows, spec.name)
        frozen.append(replace(spec, settings=settings, settle=None, frozen=own))
    return frozen


def _links_within(
    links: Mapping[str, str], specs: Sequence[DatasetSpec], searched: Sequence[bool]
) -> dict[str, str]:
    """Keep the links whose original is in the mixture. Of the others, the first stands for it."""
    folders = {spec.path for spec, was in zip(specs, searched, strict=True) if was}
    trees = [spec.path for spec, was in zip(specs, searched, strict=True) if not was]

    def counts(path: Path) -> bool:
        return bool(folders & {path, path.parent}) or any(is_inside(path, tree) for tree in trees)

    originals: dict[str, str] = {}
    for link, original in links.items():
        if original not in originals and counts(Path(original)):
            originals[original] = original
        elif counts(Path(link)):
            originals.setdefault(original, link)
    return {link: to for link, old in links.items() if (to := originals.get(old, link)) != link}


def _manifest_of(dataset: DetectedDataset) -> Manifest | None:
    with suppress(DataError):  # A damaged manifest is reported when the store is listed.
        return Manifest.read(dataset.path) if dataset.format.name == "store" else None
    return None


def _source_of(dataset: DetectedDataset) -> Path | None:
    return as_path(manifest.source) if (manifest := _manifest_of(dataset)) else None


def _is_emptied(dataset: DetectedDataset) -> bool:
    """Tell whether a dataset is a store whose episodes have all moved to other stores."""
    manifest = _manifest_of(dataset)
    if manifest is None or manifest.published is None or (manifest.shards and not manifest.dropped):
        return False
    return not StoreIndex.read(dataset.path, manifest, history=False).live(manifest).any()
