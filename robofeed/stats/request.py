"""The statistics stage, which `robofeed stats` and its flow run: which datasets, which files."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from robofeed.data.discovery import find_recordings, profile_for_path
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Runner
from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError, UsageError, suggest
from robofeed.formats.detect import find_dataset
from robofeed.profile import Profile, load_profile
from robofeed.recipes.spaces import PAD
from robofeed.stats.counting import counted_as
from robofeed.stats.document import Document
from robofeed.stats.export import Export
from robofeed.stats.options import Options
from robofeed.stats.run import StatsRun
from robofeed.stats.tables import tables
from robofeed.stats.trainers import TRAINERS
from robofeed.support.remote.paths import as_path, is_inside
from robofeed.support.text import counted
from robofeed.support.workers import Progress

_RDT_SPACE = "rdt128"
_RDT_HDF5_NAME = "agilex"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StatsRequest:
    """The `compute-stats` flow describes each of these."""

    options: Options
    export: str | None = None
    out: str | None = None
    skip_exist: bool = False
    hdf5_dataset: bool = False
    report: str | None = None
    compare: str | None = None
    n_workers: int | None = None
    absolute: Sequence[int] = ()
    profile: str = "pretrain"
    root: str | None = None
    path: str | None = None
    recipe: str | None = None
    space: str | None = None
    split: str | None = None
    format: str | None = None
    exclude: Sequence[str] = ()
    cluster: str | None = None
    decisions: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "StatsRequest":
        """Check the flags against each other, before anything is read."""
        chosen = {f.name: given[f.name] for f in fields(cls) if given.get(f.name)}
        if save_path := given["save_path"]:
            if given["out"] or given["export"] not in (None, "rdt"):
                raise UsageError(
                    "`save_path` stands for `--export rdt --out FILE`.",
                    fix="Give only one of them.",
                )
            chosen["out"] = save_path
        if save_path or given["skip_exist"] or given["hdf5_dataset"]:
            chosen.setdefault("export", "rdt")
        export = chosen.get("export")
        if export and export not in TRAINERS:
            raise UsageError(f"There is no export '{export}'.", fix=suggest(export, TRAINERS))
        if given["skip_exist"] and not TRAINERS[chosen["export"]].by_name:
            raise UsageError(
                f"{export}'s file does not name its datasets, so none can be skipped.",
                fix="Leave `skip_exist` out; what is unchanged comes from the cache anyway.",
            )
        if export in ("openvla", "octo") and not given["delta"]:
            given = {**given, "absolute": None}  # Here it only makes the file's mask.
        return cls(Options.of(given), **chosen)

    def start(self, profile: Profile, specs: Sequence[DatasetSpec]) -> StatsRun:
        """Make the run, whose `specs` are the datasets to go through."""
        chosen = _hdf5_as_rdt(profile, specs) if self.hdf5_dataset else list(specs)
        if self.export == "rdt" and profile.space in (None, PAD) and all(map(_has_places, chosen)):
            profile = profile.model_copy(update={"space": _RDT_SPACE})
            chosen = [replace(spec, space=_RDT_SPACE) for spec in chosen]
        export = self._export(profile, chosen)
        if export and self.skip_exist:
            there = export.named()
            for name in (spec.name for spec in chosen if spec.name in there):
                _log.info("Skipped %s, which is already in %s.", name, export.file)
            chosen = [spec for spec in chosen if spec.name not in there]
        # The profile's own files stand for the profile as it is written, and for nothing else.
        reshaped = export is not None and (self.options.delta or self.options.horizon > 1)
        if profile.sample.action_mode != "absolute":
            reshaped = counted_as(profile.sample, self.options) != profile.sample
        own = not profile.stands_for_path and chosen == list(specs) and not reshaped
        file = profile.stats_file if own and not self.out else None
        if self.out and not export:
            file = _file(self.out, "stats.json")
        report = profile.results_folder / "reports" / "stats.html" if own and not self.out else None
        return StatsRun(
            profile,
            chosen,
            self.options,
            file=file,
            keep_complete=bool(self.out),
            export=export,
            report=_file(self.report, "stats.html") if self.report else report,
            compare=as_path(self.compare) if self.compare else None,
            n_workers=self.n_workers,
        )

    def _export(self, profile: Profile, specs: list[DatasetSpec]) -> Export | None:
        if self.export is None:
            return None
        trainer = TRAINERS[self.export]
        if self.out:
            file = _file(self.out, trainer.file)
        elif not profile.stands_for_path:
            file = profile.stats_file.parent / trainer.name / trainer.file
        elif any(is_inside(Path.cwd(), spec.path.resolve()) for spec in specs):
            raise UsageError(
                f"{trainer.file} would land in the dataset's own folder.",
                fix="Say where it goes with `--out`.",
            )
        else:
            file = Path(trainer.file)
        if len(specs) > 1 and not trainer.by_name:  # Each dataset gets a folder beside the file.
            for spec in specs:
                if is_inside((file.parent / spec.name).resolve(), spec.path.resolve()):
                    raise UsageError(
                        f"The statistics of {spec.name} would land in its own folder.",
                        fix="Give `--out` a file in another folder.",
                    )
        return Export(trainer, file, len(specs) > 1, tuple(self.absolute))


def run_statistics(request: StatsRequest, runner: Runner) -> Document:
    """Summarise each dataset and their mixture. One that fails does not stop the others."""
    if request.path is None:
        profile = runner.open_profile(request.profile, request.root, request.decisions)
    else:
        reading = request.recipe, request.space, request.split, request.format, request.exclude
        profile = load_profile(
            profile_for_path(request.path, *reading), decisions=request.decisions
        )

    def find() -> list[DatasetSpec]:
        return find_recordings(profile) if request.hdf5_dataset else Mixture(profile).datasets

    run = request.start(profile, runner.step("find datasets", find))

    def summarise(spec: DatasetSpec, progress: Progress | None) -> None:
        found = run.add(spec, progress)
        size = f"{counted(found.episodes, 'episode')}, {counted(found.steps, 'step')}"
        runner.note(f"{spec.name}: statistics of {size}.")

    def finish() -> Document:
        document = run.finish(outcomes.failed)
        if document.datasets:
            runner.publish("statistics", profile.name, tables(document))
            notes = [*map(str, document.hazards), *(document.drift.notes if document.drift else ())]
            # Also when there is none, so that an earlier run's warnings do not stay the latest.
            runner.publish("statistics warnings", profile.name, (), notes or ["No warnings."])
        return document

    with runner.cluster(profile, request.cluster):
        outcomes = runner.for_each_dataset("stats", run.specs, summarise)
    outcomes.raise_if_failed(document := runner.step("pool and save", finish))
    return document


def _file(given: str, usual_name: str) -> Path:
    path = as_path(given).expanduser()
    return path / usual_name if given.endswith("/") or path.is_dir() else path


def _has_places(spec: DatasetSpec) -> bool:
    recipe = spec.recipe
    return bool(recipe and recipe.state and all(piece.place for piece in recipe.pieces))


def _hdf5_as_rdt(profile: Profile, specs: Sequence[DatasetSpec]) -> list[DatasetSpec]:
    """Keep the HDF5 datasets. All those below a PATH are one, as RDT reads them."""
    chosen = [spec for spec in specs if _format_of(spec) == "hdf5"]
    if not chosen:
        raise DataError(
            f"{profile.root or profile.name}: there is no HDF5 dataset.",
            fix="Leave `hdf5_dataset` out, or correct the path.",
        )
    if profile.stands_for_path:
        chosen = [replace(chosen[0], path=as_path(str(profile.root)), nested=True, detected=[])]
    if len(chosen) == 1 and chosen[0].name not in (dataset.name for dataset in profile.datasets):
        chosen = [replace(chosen[0], name=_RDT_HDF5_NAME)]
    as_rdt = {"recipe": "rdt/agilex", "format": "hdf5"}
    return [replace(spec, settings=spec.settings.model_copy(update=as_rdt)) for spec in chosen]


def _format_of(spec: DatasetSpec) -> str:
    (found,) = spec.detected or [find_dataset(spec.path, spec.settings.format, nested=spec.nested)]
    return found.format.name
