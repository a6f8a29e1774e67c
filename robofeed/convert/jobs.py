"""Turn what a command or a flow was asked into conversions, and run each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robofeed.convert.export import export
from robofeed.convert.pipeline import Conversion, check_outside
from robofeed.convert.store import check_frames, convert
from robofeed.data.batch import Outcomes, for_each_dataset
from robofeed.data.listing import Progress
from robofeed.data.mixture import DatasetSpec, named
from robofeed.errors import UsageError
from robofeed.formats.store.manifest import MANIFEST
from robofeed.formats.writing import STORE, find_target
from robofeed.images.recoding import Frames
from robofeed.profile import Profile
from robofeed.support.remote.paths import as_path, is_url

_NOT_HELD_OUT = (
    "`val_fraction` is not applied: the episodes that it holds out are written with the rest, and "
    "count in any statistics that the format carries. To keep episodes out, `exclude` them."
)


@dataclass(frozen=True)
class Options:
    """How to convert. It is checked when it is made, and so before any work starts."""

    to: str = STORE
    frames: Frames | None = None
    verify: bool = False
    prune: bool = False
    n_workers: int | None = None

    def __post_init__(self) -> None:
        if self.to == STORE:
            check_frames(self.frames)
            return
        find_target(self.to).check_frames(self.frames or Frames())
        if self.prune:
            raise UsageError(f"`--to {self.to}` has nothing to prune.", fix="Leave `--prune` out.")


@dataclass(frozen=True)
class Job:
    """One destination, and the datasets that go into it."""

    name: str
    datasets: Sequence[DatasetSpec]
    destination: Path
    scratch: Path | None = None
    """Where the shards of a store in a bucket wait for their upload."""


def profile_jobs(
    profile: Profile, specs: list[DatasetSpec], options: Options, only: Sequence[str] | None
) -> list[Job]:
    """Give each dataset of a profile a folder in its output."""

    def folder(name: str) -> Path:
        if options.to == STORE:
            return profile.store_folder(name)
        return Path(profile.output, options.to, name)

    scratch = Path(profile.output, "uploads")
    return [Job(spec.name, [spec], folder(spec.name), scratch) for spec in named(specs, only)]


def path_jobs(
    sources: Sequence[tuple[str, list[DatasetSpec]]],
    destination: str | None,
    options: Options,
    only: Sequence[str] | None,
) -> list[Job]:
    """Give the jobs for the datasets at each path. Several paths merge, except into stores."""
    if destination is None:
        raise UsageError(
            f"{sources[0][0]} has no destination.", fix="Run `robofeed convert SRC DST`."
        )
    if is_url(destination) and options.to != STORE:
        raise UsageError(
            f"{as_path(destination)}: only a store is written to a bucket.",
            fix=f"Convert `--to {options.to}` into a local folder, and upload that.",
        )
    folder = as_path(destination).expanduser().absolute()
    for source, _ in sources:
        check_outside(folder, as_path(source).expanduser())
    specs = [spec for _, found in sources for spec in found]
    merging = len(sources) > 1 and options.to != STORE
    by_name: dict[str, DatasetSpec] = {}
    by_path: dict[Path, int] = {}
    for number, spec in enumerate(specs):
        if by_path.setdefault(spec.path.resolve(), number) != number:
            raise UsageError(f"{spec.path} is given twice.", fix="Give it once.")
        if (other := by_name.setdefault(spec.name, spec)) is not spec and not merging:
            raise UsageError(
                f"{other.path} and {spec.path} are both named '{spec.name}'.",
                fix="Convert each into a folder of its own.",
            )
    if merging:
        return [Job(folder.name, named(specs, only), folder)]
    places = stores_at(sources[0][0], destination, specs)
    return [Job(spec.name, [spec], places[spec.name]) for spec in named(specs, only)]


def stores_at(source: str, destination: str, specs: Sequence[DatasetSpec]) -> dict[str, Path]:
    """Give each dataset's folder: the destination itself for one, and one in it for several."""
    folder = as_path(destination).expanduser().absolute()
    if len(specs) == 1 and not (folder / specs[0].name / MANIFEST).exists():
        return {specs[0].name: folder}
    if (folder / MANIFEST).exists():
        raise UsageError(
            f"{folder}: this is one dataset's store, and {source} holds {len(specs)} datasets.",
            fix="Give the path of one of them, or a new folder.",
        )
    return {spec.name: folder / spec.name for spec in specs}


def for_each_job(jobs: Sequence[Job], work: Callable[[Job], Conversion]) -> Outcomes[Conversion]:
    """Run the jobs in turn, so that one that fails does not stop the others."""
    by_name = {job.name: job for job in jobs}
    specs = [replace(job.datasets[0], name=job.name) for job in jobs]
    return for_each_dataset(specs, lambda spec: work(by_name[spec.name]))


def run_job(job: Job, options: Options, progress: Progress | None = None) -> Conversion:
    """List the job's datasets anew, and convert them."""
    listings = [spec.everything() for spec in job.datasets]
    if options.to != STORE:
        return export(
            listings,
            job.destination,
            options.to,
            frames=options.frames,
            verify=options.verify,
            notes=[_NOT_HELD_OUT] if any(spec.val_fraction for spec in job.datasets) else [],
            n_workers=options.n_workers,
            progress=progress,
        )
    settings = job.datasets[0].settings
    return convert(
        listings[0],
        job.destination,
        frames=options.frames,
        verify=options.verify,
        prune=options.prune,
        scratch=job.scratch,
        include=settings.include,
        exclude=settings.exclude,
        n_workers=options.n_workers,
        progress=progress,
    )
