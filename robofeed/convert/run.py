"""The conversion stage, which `robofeed convert`, its flow and `convert_dataset` all run."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert.export import export
from robofeed.convert.pipeline import Conversion, check_outside, conversion_table
from robofeed.convert.store import check_frames, update_store
from robofeed.data.dataset import Dataset, Patterns, as_patterns, table_of
from robofeed.data.discovery import find_recordings, match_settings, profile_for_path
from robofeed.data.loop import measure
from robofeed.data.runner import Runner
from robofeed.data.spec import DatasetSpec, named, warn_of_typos
from robofeed.data.stores import Stores
from robofeed.errors import NoRecordings, RunFailed, UsageError, combine_faults
from robofeed.formats.store.manifest import MANIFEST, Manifest
from robofeed.formats.writing import STORE, find_target
from robofeed.images.recoding import Frames
from robofeed.profile import Profile, ProfileSource, load_profile
from robofeed.recipes.model import RecipeSource
from robofeed.support.remote.paths import as_path, is_inside, is_url
from robofeed.support.text import Table, counted
from robofeed.support.workers import Progress

Recipes = RecipeSource | list[RecipeSource | None] | None
"""One recipe for all sources, or one for each."""
NO_RECIPE = "none"

_NOT_HELD_OUT = (
    "`val_fraction` is not applied: the episodes that it holds out are written with the rest, and "
    "count in any statistics that the format carries. To keep episodes out, `exclude` them."
)
_STORE_IS_UNDECIDED = (
    "A store keeps every episode whole, so decisions are not applied to it. They apply when it is "
    "read: name the file there."
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConvertRequest:
    """The parameters of the `convert-dataset` flow, which describes each. Checked when made."""

    profile: ProfileSource = "pretrain"
    root: str | None = None
    n_workers: int | None = None
    only: Sequence[str] | None = None
    source: str | Path | Dataset | None = None
    destination: str | Path | None = None
    recipe: Recipes = None
    format: str | None = None
    merge: Sequence[str | Path | Dataset] = ()
    to: str = STORE
    frames: str | None = None
    quality: int | None = None
    resize: str | None = None
    verify: bool = False
    prune: bool = False
    replace: bool = False
    exclude: Sequence[str] = ()
    cluster: str | None = None
    append: bool = False
    decisions: str | Path | None = None

    def __post_init__(self) -> None:
        if self.source is not None and len(self.recipes) != 1 + len(self.merge):
            raise UsageError(
                f"`--recipe` is given {len(self.recipes)} times, for "
                f"{counted(1 + len(self.merge), 'source')}.",
                fix=f"Give it once for all sources, or once for each, with `{NO_RECIPE}` for none.",
            )
        if self.append and not self.to.startswith("lerobot"):
            raise UsageError(
                f"`--append` is for `--to lerobot` and `lerobot-v2.1`, not `--to {self.to}`.",
                fix="Leave it out: a store always gets the new episodes."
                if self.to == STORE
                else "Merge all sources into a new folder.",
            )
        if self.to == STORE:
            return check_frames(self.recoding)
        find_target(self.to).check_frames(self.recoding or Frames())
        if flag := "prune" if self.prune else "replace" if self.replace else None:
            raise UsageError(
                f"`--to {self.to}` has nothing to {flag}.", fix=f"Leave `--{flag}` out."
            )
        return None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "ConvertRequest":
        return cls(**{f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None})

    @property
    def recipes(self) -> list[RecipeSource | None]:
        """One for each source."""
        given = list(self.recipe) if isinstance(self.recipe, list | tuple) else [self.recipe]
        each = given if given[1:] else (given or [None]) * (1 + len(self.merge))
        return [None if recipe == NO_RECIPE else recipe for recipe in each]

    @property
    def recoding(self) -> Frames | None:
        return Frames.asked(self.frames, self.quality, self.resize)


def run_conversion(request: ConvertRequest, runner: Runner) -> list[Conversion]:
    """Convert each dataset of a profile or of some paths. One that fails does not stop the rest."""
    decisions = str(request.decisions) if request.decisions else None
    if decisions and request.to == STORE:
        _log.warning("%s", _STORE_IS_UNDECIDED)
    if request.source is None:
        profile = runner.open_profile(request.profile, request.root, decisions)
        stores = runner.step("find datasets", partial(_profile_stores, profile, request))
    else:
        profile, stores = runner.step("find datasets", partial(_path_stores, request))
    specs = named(stores.in_turn(), request.only)
    merged = specs if request.merge and request.to != STORE else None

    def convert(spec: DatasetSpec, progress: Progress | None) -> Conversion:
        how: dict[str, Any] = {
            "frames": request.recoding,
            "verify": request.verify,
            "n_workers": request.n_workers,
        }
        if request.to == STORE:
            how |= {"prune": request.prune, "replace": request.replace}
            scratch = Path(profile.output, "uploads") if profile.output else None
            done = update_store(stores, spec.name, **how, scratch=scratch, progress=progress)
        else:
            tables = [each.decided() for each in merged or [spec]]
            how["append"] = request.append
            how["notes"] = [_NOT_HELD_OUT] if spec.val_fraction else []
            folder = stores.folders[spec.name]
            done = export(tables, folder, request.to, **how, progress=progress)
        converted = counted(done.converted, "episode")
        runner.note(f"{spec.name}: converted {converted}, and kept {done.reused} already there.")
        return done

    with runner.cluster(profile, request.cluster):
        if merged:  # One job, which a retry lists anew as a whole.
            specs = [replace(specs[0], on_forget=partial(_forget, merged))]
        outcomes = runner.for_each_dataset("convert", specs, convert)
    if conversions := list(outcomes.done.values()):
        notes = [(done.dataset, note) for done in conversions for note in done.notes]
        said = [Table("What to know", ("dataset", "note"), notes)] if notes else []
        runner.publish("stores", profile.name, [conversion_table(conversions), *said])
    outcomes.raise_if_failed(conversions)
    return conversions


def convert_dataset(
    source: str | Path | Dataset | Sequence[str | Path | Dataset],
    destination: str | Path,
    to: str = STORE,
    *,
    recipe: Recipes = None,
    format: str | None = None,
    exclude: Patterns = (),
    frames: str | None = None,
    quality: int | None = None,
    resize: str | None = None,
    verify: bool = False,
    prune: bool = False,
    replace: bool = False,
    append: bool = False,
    n_workers: int | None = None,
    decisions: str | Path | None = None,
) -> dict[str, Any]:
    """Convert recordings as `robofeed convert SRC DST` does, whose flags the keywords are.

    `source` is a path, a `Dataset`, or a list of either; `recipe` may be a list with one for each.
    Gives `{"datasets": [...]}`, with the `name`, `path`, `converted`, `reused`, `bytes` and
    `notes` of each destination.
    """
    given = {**locals(), "exclude": as_patterns(exclude)}
    sources = [source] if isinstance(source, str | os.PathLike | Dataset) else list(source)
    if not sources:
        raise UsageError("There is nothing to convert.", fix="Give one source or more.")
    request = ConvertRequest.of({**given, "source": sources[0], "merge": sources[1:]})
    try:
        conversions = run_conversion(request, Runner())
    except RunFailed as failure:
        raise combine_faults(failure.causes) from None
    keys = ("name", "path", "converted", "reused", "bytes", "notes")
    rows = (
        (c.dataset, str(c.store), c.converted, c.reused, c.size, [*c.notes]) for c in conversions
    )
    return {"datasets": [dict(zip(keys, row, strict=True)) for row in rows]}


def _forget(specs: Sequence[DatasetSpec]) -> None:
    for spec in specs:
        spec.forget()


def _profile_stores(profile: Profile, request: ConvertRequest) -> Stores:
    if request.to == STORE:
        stores = Stores.of(profile, profile.stores_folder, request.n_workers)
        warn_of_typos([*stores.specs, *stores.stored(partly=True)])
        return stores
    warn_of_typos(specs := find_recordings(profile))
    return Stores(specs, {spec.name: Path(profile.output, request.to, spec.name) for spec in specs})


def _path_stores(request: ConvertRequest) -> tuple[Profile, Stores]:
    """Give each dataset's folder: the destination itself for one, and one in it for several."""
    sources = [request.source, *request.merge]
    if request.destination is None:
        raise UsageError(f"{sources[0]} has no destination.", fix="Run `robofeed convert SRC DST`.")
    folder = as_path(request.destination).expanduser().absolute()
    if is_url(folder) and request.to != STORE:
        raise UsageError(
            f"{folder}: only a store is written to a bucket.",
            fix=f"Convert `--to {request.to}` into a local folder, and upload that.",
        )
    pairs = zip(sources, request.recipes, strict=True)
    found = [_find(each, recipe, request, folder) for each, recipe in pairs if each is not None]
    profile, specs = found[0][0], [spec for _, own in found for spec in own]
    merging = bool(request.merge) and request.to != STORE
    _check_distinct(specs, merging)
    inner = [] if request.to != STORE else folder.glob(f"*/{MANIFEST}")
    root = as_path(str(profile.root))
    ours = any(is_inside(as_path(Manifest.read(m.parent).source), root) for m in inner)
    alone = len(specs) == 1 and not (ours or (folder / specs[0].name / MANIFEST).exists())
    if not (alone or merging) and (folder / MANIFEST).exists():
        raise UsageError(
            f"{folder}: this is one dataset's store, and {root} holds {len(specs)} datasets.",
            fix="Give the path of one of them, or a new folder.",
        )
    if ours and not request.merge and not isinstance(request.source, Dataset):
        stores = Stores.of(profile, folder, request.n_workers)
    else:
        folders = {spec.name: folder if alone or merging else folder / spec.name for spec in specs}
        stores = Stores(specs, folders, n_workers=request.n_workers)
    warn_of_typos([*stores.specs, *stores.stored(partly=True)])
    return profile, stores


def _find(
    source: str | Path | Dataset, recipe: RecipeSource | None, request: ConvertRequest, folder: Path
) -> tuple[Profile, list[DatasetSpec]]:
    if isinstance(source, Dataset):
        if recipe or request.format or request.exclude or request.decisions:
            raise UsageError(
                "`recipe`, `format`, `exclude` and `decisions` go with a path, not a `Dataset`.",
                fix="Give them to `open_dataset`.",
            )
        table = table_of(source)
        spec = DatasetSpec.of(measure(table)[0] if table.options.tests_content else table)
        return profile_for_path(spec.path), [spec]
    profile = profile_for_path(source, recipe, None, None, request.format, request.exclude)
    profile = load_profile(profile, decisions=request.decisions)
    check_outside(folder, root := as_path(str(profile.root)))
    try:
        return profile, find_recordings(profile)
    except NoRecordings:  # A store of them can still be brought up to date with `exclude`.
        for manifest in [folder / MANIFEST, *folder.glob(f"*/{MANIFEST}")]:
            if manifest.exists() and is_inside(
                as_path(Manifest.read(manifest.parent).source), root
            ):
                return profile, match_settings(profile, [], {root.stem: root})
        raise


def _check_distinct(specs: Sequence[DatasetSpec], merging: bool) -> None:
    by_name: dict[str, DatasetSpec] = {}
    by_path: dict[Path, DatasetSpec] = {}
    for spec in specs:
        if by_path.setdefault(spec.path.resolve(), spec) is not spec:
            raise UsageError(f"{spec.path} is given twice.", fix="Give it once.")
        if (other := by_name.setdefault(spec.name, spec)) is not spec and not merging:
            raise UsageError(
                f"{other.path} and {spec.path} are both named '{spec.name}'.",
                fix="Convert each into a folder of its own.",
            )
