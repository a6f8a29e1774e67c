"""A benchmark of several datasets, and the folder that its results go in."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from robofeed.bench import page, sheets
from robofeed.bench.contenders import CONTENDERS
from robofeed.bench.measure import compare_formats
from robofeed.bench.results import Comparison
from robofeed.bench.settings import Settings
from robofeed.data.listing import Progress
from robofeed.data.mixture import DatasetSpec
from robofeed.errors import DataError, UsageError, suggest
from robofeed.profile import DatasetSettings
from robofeed.support.drafts import drafts_in
from robofeed.support.files import locked

PAGE = "format_comparison.html"
_SCRATCH = ".robofeed-bench"
_log = logging.getLogger(__name__)


def prepared_datasets(exp_dir: str) -> list[DatasetSpec]:
    """Give each NAME that has a folder `EXP_DIR/FORMAT/NAME`."""
    top = Path(exp_dir).expanduser().absolute()
    folders = [contender.folder for contender in CONTENDERS]
    found = (path for folder in folders for path in (top / folder).glob("[!.]*") if path.is_dir())
    if not (names := sorted({path.name for path in found})):
        raise DataError(
            f"{top}: no prepared dataset was found here.",
            fix=f"Put each in {top}/{{{','.join(folders)}}}/NAME.",
        )
    return [DatasetSpec(name, top, DatasetSettings(path=str(top))) for name in names]


def chosen(specs: Sequence[DatasetSpec], names: Sequence[str] | None) -> list[DatasetSpec]:
    by_name = {spec.name: spec for spec in specs}
    for name in names or ():
        if name not in by_name:
            raise UsageError(f"There is no dataset '{name}'.", fix=suggest(name, by_name))
    return [by_name[name] for name in dict.fromkeys(names or by_name)]


class Run:
    """Saves each dataset's results as soon as they are there."""

    def __init__(self, settings: Settings, out: Path, scratch: Path) -> None:
        self.comparisons: list[Comparison] = []
        self._settings = settings
        self._out = out
        self._scratch = scratch

    def measure(self, spec: DatasetSpec, progress: Progress | None = None) -> Comparison:
        return compare_formats(spec, self._settings, self._scratch, progress)

    def save(self, comparison: Comparison) -> None:
        self.comparisons.append(comparison)
        sheets.add_to_sheets(self._out, comparison)
        page.write_page(self._out / PAGE, self.comparisons)


@contextmanager
def start_run(specs: Sequence[DatasetSpec], settings: Settings, out: str | Path) -> Iterator[Run]:
    """Check that the results can be saved, and keep other benchmarks out of their folder."""
    folder = Path(out).expanduser().resolve()
    for spec in specs:
        sources = [spec.path / c.folder for c in CONTENDERS] if settings.exp_dir else [spec.path]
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
        run = Run(settings, folder, scratch)
        yield run
    if run.comparisons:
        _log.info("The page is %s, and the CSV files are beside it.", folder / PAGE)
