"""Check every dataset below a path, on all cores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robofeed.checks.agreement import CheckedEpisode, compare
from robofeed.checks.cache import open_cache
from robofeed.checks.episode import examine
from robofeed.checks.findings import CheckReport, EpisodeFacts, from_fault
from robofeed.checks.outline import EpisodeOutline, SharedOutlines
from robofeed.checks.proposals import proposals_file, write_proposals
from robofeed.checks.store import check_store
from robofeed.data.dataset import Dataset, table_of
from robofeed.data.deciding import Decisions, warn_of_undecided
from robofeed.data.loop import READ_FAULTS, Outcome, visit
from robofeed.data.selection import Selection, open_table, select
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, PassingFault, UsageError
from robofeed.formats.detect import DetectedDataset, find_datasets
from robofeed.recipes.model import Recipe, RecipeSource, load_recipe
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
    cached: bool = False,
    decisions: Sequence[Decisions] = (),
    propose: Path | None = None,
) -> Iterator[CheckReport]:
    """Check a `Dataset`, or each dataset at or below a path.

    With `cached`, an episode whose files look unchanged since a check is not read again.
    `decisions` are applied to a path's datasets; a `Dataset` has had its own applied.
    """
    listers: list[tuple[CheckReport, Callable[[], EpisodeTable]]]
    if not isinstance(source, Dataset):
        chosen = None if recipe is None else load_recipe(recipe)
        listers = [
            (
                CheckReport(d.name, d.path, d.format.name, quick),
                partial(_list, d, chosen, decisions),
            )
            for d in find_datasets(source, format)
        ]
    elif recipe or format:
        fix = "Give them to `open_dataset`."
        raise UsageError("`recipe` and `format` go with a path, not with a `Dataset`.", fix=fix)
    else:
        table = table_of(source)
        listers = [(CheckReport(table.name, table.path, table.format, quick), lambda: table)]
    tables = []
    for checked, lister in listers:
        path = str(checked.path)
        try:
            if checked.format == "store":
                checked.findings += check_store(checked.path, quick=quick, n_workers=n_workers)
            tables.append(table := lister())
            _check_episodes(checked, table, n_workers, progress, cached=cached)
        except (DataError, PassingFault) as fault:
            checked.findings.append(from_fault(fault, origin=path))
        else:
            if propose:
                write_proposals(table, checked, propose, decisions, n_workers)
        checked.findings = [f if f.file else replace(f, file=path) for f in checked.findings]
        yield checked
    for file in (
        decisions if len(tables) == len(listers) and not isinstance(source, Dataset) else ()
    ):
        warn_of_undecided(file, tables)


def _list(
    found: DetectedDataset, recipe: Recipe | None, files: Sequence[Decisions]
) -> EpisodeTable:
    table = open_table(found, recipe)
    return select(table, Selection(decisions=files), quiet=True) if files else table


def check_dataset(
    path_or_dataset: str | Path | Dataset,
    *,
    recipe: RecipeSource | None = None,
    format: str | None = None,
    quick: bool = False,
    n_workers: int | None = None,
    decisions: str | Path | None = None,
    propose: str | Path | None = None,
) -> dict[str, Any]:
    """Find the faults in recordings. Gives what `robofeed check --json` prints.

    With `quick`, the frames and the checksums that cover them are not read. `decisions` is a file
    to obey, and `propose` one to which the decisions that the findings suggest are added.
    """
    if decisions and isinstance(path_or_dataset, Dataset):
        fix = "Give it to `open_dataset`."
        raise UsageError("`decisions` goes with a path, not with a `Dataset`.", fix=fix)
    how: dict[str, Any] = {"recipe": recipe, "format": format, "quick": quick}
    how["decisions"] = [Decisions.load(decisions)] if decisions else []
    how["propose"] = proposals_file(propose)
    return as_json(check_datasets(path_or_dataset, **how, n_workers=n_workers))


def as_json(datasets: Iterable[CheckReport]) -> dict[str, Any]:
    return {"schema": "robofeed-check", "version": 1, "datasets": [d.record() for d in datasets]}


def table_findings(
    table: EpisodeTable,
    *,
    quick: bool = False,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Give a table's findings, reading only the episodes that no earlier check has measured."""
    checked = CheckReport(table.name, table.path, table.format, quick)
    _check_episodes(checked, table, n_workers, progress, cached=True)
    return checked


def cached_findings(table: EpisodeTable, *, quick: bool = False) -> CheckReport | None:
    """Give the findings of an earlier check of just these episodes, if they are unchanged."""
    checked = CheckReport(table.name, table.path, table.format, quick)
    with open_cache(table, quick=quick) as cache:
        return checked if cache.recall(checked) else None


def _check_episodes(
    checked: CheckReport,
    table: EpisodeTable,
    n_workers: int | None,
    progress: Progress | None,
    *,
    cached: bool,
) -> None:
    """Add the episodes' findings to a report. Unless `cached`, every episode is read anew."""
    with open_cache(table, quick=checked.quick) as cache:
        if cached and cache.recall(checked):
            return
        earlier, shared, episodes = len(checked.findings), SharedOutlines(), []
        outlines = {row: shared.share(own) for row, own in cache.outlines()} if cached else {}
        unread = table.only([row for row in table.rows if row not in outlines])
        findings, checked.dropped = [], int((~table.kept).sum())
        for ref, outline, fault, dropped in _examine(unread, checked.quick, n_workers, progress):
            checked.dropped += bool(dropped)
            if fault:
                file = ref.part.file.path
                finding = from_fault(fault, origin=_origin(fault.message, file))
                findings.append(replace(finding, file=file, episode=ref.entry.id))
            elif not dropped:
                cache.add(ref, outline)
                outlines[ref.row] = shared.share(outline)
        checked.episodes = len(outlines) + len(findings)
        for ref in table.refs(np.array(sorted(outlines), int)):
            seen = CheckedEpisode(ref.part.file.path, ref.entry, own := outlines[ref.row])
            findings += map(seen.place, own.findings)
            facts = EpisodeFacts(own.steps, own.instruction or "", own.control_hz)
            checked.facts[ref.entry.id] = facts
            if own.clock:
                checked.clocks[ref.entry.id] = own.clock
            if own.steps:
                episodes.append(seen)
        findings += compare(episodes)
        order = {id: number for number, id in enumerate(table.ids())}
        findings.sort(key=lambda finding: order.get(finding.episode or "", -1))
        checked.findings += (f if f.file else replace(f, file=str(table.path)) for f in findings)
        cache.remember(replace(checked, findings=checked.findings[earlier:]))


def _examine(
    table: EpisodeTable, quick: bool, n_workers: int | None, progress: Progress | None
) -> Iterator[Outcome[EpisodeOutline]]:
    size = 0 if quick else numbers(table["bytes"])[table.rows].sum()
    seconds = len(table) * _SECONDS_AN_EPISODE + size / _BYTES_A_SECOND
    verify = not quick or table.format not in _CHECKSUMS_COVER_FRAMES
    work = partial(examine, pixels=not quick, verify=verify)
    workers = count_workers(n_workers, seconds=seconds)
    return visit(table, work, workers, progress, collect=READ_FAULTS)


def _origin(message: str, file: str) -> str:
    """Give the start of a message that only names the file and the episode once more."""
    if not message.startswith((f"{file}: ", f"{file}, episode ")):
        return ""
    return file + message.removeprefix(file).partition(": ")[0]
