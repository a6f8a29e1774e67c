"""The benchmark stage, which `robofeed bench` and its flow run."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.bench import page, sheets
from robofeed.bench.formats import BENCH_FORMATS
from robofeed.bench.measure import compare_formats
from robofeed.bench.results import Comparison
from robofeed.bench.settings import Settings
from robofeed.bench.tables import tables
from robofeed.data.discovery import find_recordings, profile_for_path
from robofeed.data.runner import Runner
from robofeed.data.spec import DatasetSpec, named, warn_of_typos
from robofeed.errors import DataError, UsageError
from robofeed.profile import DatasetSettings
from robofeed.support.drafts import drafts_in
from robofeed.support.files import locked
from robofeed.support.workers import Progress

PAGE = "format_comparison.html"
_SCRATCH = ".robofeed-bench"
_log = logging.getLogger(__name__)


def prepared_datasets(exp_dir: str) -> list[DatasetSpec]:
    """Give each NAME that has a folder `EXP_DIR/FORMAT/NAME`."""
    top = Path(exp_dir).expanduser().absolute()
    folders = [contender.folder for contender in BENCH_FORMATS]
    found = (path for folder in folders for path in (top / folder).glob("[!.]*") if path.is_dir())
    if not (names := sorted({path.name for path in found})):
        raise DataError(
            f"{top}: no prepared dataset was found here.",
            fix=f"Put each in {top}/{{{','.join(folders)}}}/NAME.",
        )
    return [DatasetSpec(name, top, DatasetSettings(path=str(top))) for name in names]


def run_benchmark(given: Mapping[str, Any], runner: Runner) -> list[Comparison]:
    """Compare the formats on each dataset. `given` are the parameters of `benchmark-formats`."""
    settings, out = Settings.of(given), Path()
    if settings.exp_dir is not None:
        find = partial(prepared_datasets, settings.exp_dir)
    elif given["path"] is not None:
        profile = profile_for_path(given["path"], given["recipe"], format=given["format"])
        find = partial(find_recordings, profile)
    else:
        profile = runner.open_profile(given["profile"], given["root"])
        find, out = partial(find_recordings, profile), Path(profile.output, "reports")
    warn_of_typos(found := runner.step("find datasets", find))
    specs, comparisons = named(found, given["dataset_names"]), list[Comparison]()
    with _results_folder(specs, settings, given["out"] or out) as (folder, scratch):

        def save(name: str, comparison: Comparison) -> None:
            comparisons.append(comparison)
            sheets.add_to_sheets(folder, comparison)
            page.write_page(folder / PAGE, comparisons)
            runner.publish("formats", name, tables(comparison))

        def measure(spec: DatasetSpec, progress: Progress | None) -> Comparison:
            return compare_formats(spec, settings, scratch, progress)

        outcomes = runner.for_each_dataset("measure", specs, measure, "turns", then=save)
    if comparisons:
        _log.info("The page is %s, and the CSV files are beside it.", folder / PAGE)
    outcomes.raise_if_failed(comparisons)
    return comparisons


@contextmanager
def _results_folder(
    specs: Sequence[DatasetSpec], settings: Settings, out: str | Path
) -> Iterator[tuple[Path, Path]]:
    """Check that the results can be saved, and keep other benchmarks out of their folder."""
    folder = Path(out).expanduser().resolve()
    for spec in specs:
        sources = [spec.path / c.folder for c in BENCH_FORMATS] if settings.exp_dir else [spec.path]
        for source in sources:
            if folder.is_relative_to(source.resolve()):
                raise UsageError(
                    f"{folder}: the results would be inside the recordings, {source}.",
                    fix="Choose another folder with --out.",
                )
        sheets.check_sheets(folder, spec.name)
    page.check_replaceable(folder / PAGE)
    (folder / _SCRATCH).mkdir(parents=True, exist_ok=True)
    busy = f"{folder}: another benchmark is running here."
    with locked(folder / _SCRATCH / "lock", busy=busy), drafts_in(folder / _SCRATCH) as scratch:
        yield folder, scratch
