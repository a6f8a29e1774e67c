"""Check every dataset below a path, on all cores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.checks.agreement import CheckedEpisode, compare
from robofeed.checks.episode import SharedOutlines, examine
from robofeed.checks.findings import CheckReport, from_fault
from robofeed.checks.store import check_store
from robofeed.data.dataset import Dataset, table_of
from robofeed.data.loop import READ_FAULTS, visit
from robofeed.data.selection import open_table
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, PassingFault, UsageError
from robofeed.formats.detect import find_datasets
from robofeed.recipes.model import RecipeSource, load_recipe
from robofeed.support.columns import numbers
from robofeed.support.workers import Progress, count_workers

_SECONDS_AN_EPISODE = 0.004
_BYTES_A_SECOND = 20e6
_CHECKSUMS_COVER_FRAMES = ("rlds", "vla")


def check_datasets(
    source: str | Path | Dataset,
    *,
    recipe: RecipeSource | None = None,
    format: str | None = None,
    quick: bool = False,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Iterator[CheckReport]:
    """Check a `Dataset`, or each dataset at or below a path."""
    listers: list[tuple[CheckReport, Callable[[], EpisodeTable]]]
    if not isinstance(source, Dataset):
        chosen = None if recipe is None else load_recipe(recipe)
        listers = [
            (CheckReport(d.name, d.path, d.format.name, quick), partial(open_table, d, chosen))
            for d in find_datasets(source, format)
        ]
    elif recipe or format:
        fix = "Give them to `open_dataset`."
        raise UsageError("`recipe` and `format` go with a path, not with a `Dataset`.", fix=fix)
    else:
        table = table_of(source)
        listers = [(CheckReport(table.name, table.path, table.format, quick), lambda: table)]
    for checked, lister in listers:
        path = str(checked.path)
        try:
            if checked.format == "store":
                checked.findings += check_store(checked.path, quick=quick, n_workers=n_workers)
            _check_episodes(checked, lister(), n_workers, progress)
        except (DataError, PassingFault) as fault:
            checked.findings.append(from_fault(fault, origin=path))
        checked.findings = [replace(f, file=f.file or path) for f in checked.findings]
        yield checked


def check_dataset(
    path_or_dataset: str | Path | Dataset,
    *,
    recipe: RecipeSource | None = None,
    format: str | None = None,
    quick: bool = False,
    n_workers: int | None = None,
) -> dict[str, Any]:
    """Find the faults in recordings. Gives what `robofeed check --json` prints.

    With `quick`, the frames and the checksums that cover them are not read.
    """
    how: dict[str, Any] = {"recipe": recipe, "format": format, "quick": quick}
    return as_json(check_datasets(path_or_dataset, **how, n_workers=n_workers))


def as_json(datasets: Iterable[CheckReport]) -> dict[str, Any]:
    return {"schema": "robofeed-check", "version": 1, "datasets": [d.record() for d in datasets]}


def _check_episodes(
    checked: CheckReport, table: EpisodeTable, n_workers: int | None, progress: Progress | None
) -> None:
    quick, findings = checked.quick, checked.findings
    size = 0 if quick else numbers(table["bytes"])[table.rows].sum()
    seconds = len(table) * _SECONDS_AN_EPISODE + size / _BYTES_A_SECOND
    verify = not quick or table.format not in _CHECKSUMS_COVER_FRAMES
    work, workers = (
        partial(examine, pixels=not quick, verify=verify),
        count_workers(n_workers, seconds=seconds),
    )
    episodes, shared, checked.dropped = [], SharedOutlines(), int((~table.kept).sum())
    for ref, outline, fault, dropped in visit(table, work, workers, progress, collect=READ_FAULTS):
        file = ref.part.file.path
        checked.dropped += bool(dropped)
        checked.episodes += not dropped
        if fault:
            finding = from_fault(fault, origin=_origin(fault.message, file))
            findings.append(replace(finding, file=file, episode=ref.entry.id))
        elif not dropped:
            seen = CheckedEpisode(file, ref.entry, shared.share(outline))
            findings += map(seen.place, outline.findings)
            if outline.steps:
                episodes.append(seen)
    findings += compare(episodes)
    order = {id: number for number, id in enumerate(table.ids())}
    findings.sort(key=lambda finding: order.get(finding.episode or "", -1))


def _origin(message: str, file: str) -> str:
    """Give the start of a message that only names the file and the episode once more."""
    if not message.startswith((f"{file}: ", f"{file}, episode ")):
        return ""
    return file + message.removeprefix(file).partition(": ")[0]
