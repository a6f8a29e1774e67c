"""The check stage, which `robofeed check` and its flow run, and the record of `ingest.check`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from robofeed.checks.exclude_list import check_exclude_list_name, write_exclude_list
from robofeed.checks.findings import CheckReport
from robofeed.checks.proposals import proposals_file
from robofeed.checks.run import check_datasets
from robofeed.data.dataset import Dataset
from robofeed.data.deciding import Decisions, decisions_by_row
from robofeed.data.discovery import find_recordings
from robofeed.data.frozen import episode_hint
from robofeed.data.ledgers import CHECKED_EPISODES, of_dataset
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Runner
from robofeed.data.selection import select
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.errors import NoRecordings, UsageError
from robofeed.profile import Profile
from robofeed.support.columns import Numbers, is_among, numbers, positions, text_column, to_arrow
from robofeed.support.files import digest, locked
from robofeed.support.text import Table, counted
from robofeed.support.workers import Progress

_MOST_ROWS = 200
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckRequest:
    """The `check-data` flow describes each of these."""

    profile: str = "pretrain"
    root: str | None = None
    n_workers: int | None = None
    quick: bool = False
    only_new: bool = False
    exclude_list: str | None = None
    path: str | None = None
    recipe: str | None = None
    format: str | None = None
    propose: str | None = None
    cached: bool = False
    decisions: str | None = None


def run_checks(request: CheckRequest, runner: Runner) -> tuple[str, list[CheckReport]]:
    """Check a path or a profile, and give its name and each dataset's report."""
    exclude_list = Path(request.exclude_list).expanduser() if request.exclude_list else None
    if exclude_list:
        check_exclude_list_name(exclude_list)
    if proposals_file(request.propose) and request.only_new:
        cause = "Proposals need every episode to compare, and `only_new` takes a few."
        raise UsageError(cause, fix="Use `cached` in its place, which reads only the new ones.")
    if request.path is None:
        profile = runner.open_profile(request.profile, request.root, request.decisions)
        name, reports = profile.name, _check_profile(profile, request, runner)
    else:
        name = Path(request.path).stem
        reports = runner.step(f"check {name}", partial(_check_path, request, runner))
    if exclude_list:  # Before the report, which a pipe may cut short.
        count, new = write_exclude_list(reports, exclude_list)
        excluded = counted(count, "episode")
        _log.info("Wrote %s, which excludes %s, %d new.", exclude_list, excluded, new)
    runner.publish("checks", name, _tables(reports))
    return name, reports


def error_summary(reports: Sequence[CheckReport]) -> str | None:
    failed = [f"{counted(len(r.errors), 'error')} in {r.name}" for r in reports if r.errors]
    return f"The check found {', '.join(failed)}." if failed else None


def has_unchecked(profile: Profile) -> bool:
    known = _read(profile)
    return any(
        not np.isin(_hints(_arrivals(spec)), numbers(of_dataset(known, spec.name)["hint"], 0)).all()
        for spec in _recordings(profile)
    )


def _check_path(request: CheckRequest, runner: Runner) -> list[CheckReport]:
    with runner.progress("Checking", "episodes") as progress:
        return list(
            check_datasets(
                str(request.path),
                recipe=request.recipe,
                format=request.format,
                quick=request.quick,
                n_workers=request.n_workers,
                progress=progress,
                cached=request.cached,
                decisions=[Decisions.load(request.decisions)] if request.decisions else [],
                propose=proposals_file(request.propose),
            )
        )


def _check_profile(profile: Profile, request: CheckRequest, runner: Runner) -> list[CheckReport]:
    if request.only_new and (request.quick or not profile.checked_file):
        raise UsageError(
            "Only a full check under `ingest: {check: true}` records which episodes are new.",
            fix="Add that to the profile and leave `quick` out, or leave `only_new` out.",
        )

    def find() -> list[DatasetSpec]:
        found = _recordings(profile) if profile.checked_file else []
        return found if found or request.only_new else Mixture(profile).datasets

    def check(spec: DatasetSpec, progress: Progress | None) -> CheckReport:
        curation = spec.curation()
        table = _arrivals(spec) if request.only_new else select(spec.table, curation, quiet=True)
        due = np.ones(len(table), bool)
        if request.only_new:
            known = of_dataset(_read(profile), spec.name)
            due = ~np.isin(hints := _hints(table), numbers(known["hint"], 0))
            # Sound episodes go along in a majority, since some checks compare with the others.
            sound = np.isin(hints, numbers(known.filter(known["error"].is_null())["hint"], 0))
            peers = table.rows[sound][: due.sum() + 1 if due.any() else 0]
            chosen = table.only(np.append(table.rows[due], peers))
        [report] = check_datasets(
            Dataset(chosen if request.only_new else table),
            quick=request.quick,
            n_workers=request.n_workers,
            progress=progress,
            cached=request.cached,
            decisions=curation.decisions,
            propose=proposals_file(request.propose),
        )
        if request.only_new:
            table = table.only(table.rows[due])
            ids = {None, *table.ids()}
            findings = [finding for finding in report.findings if finding.episode in ids]
            report = replace(report, episodes=len(table), dropped=0, findings=findings)
        if profile.checked_file and not request.quick:
            _record(profile, table, report)
        return report

    outcomes = runner.for_each_dataset("check", runner.step("find datasets", find), check)
    outcomes.raise_if_failed(reports := list(outcomes.done.values()))
    return reports


def _recordings(profile: Profile) -> list[DatasetSpec]:
    """Give the datasets with the episodes that failed before, which may have been mended."""
    try:
        return [replace(spec, failed=None) for spec in find_recordings(profile)]
    except NoRecordings:
        if profile.feed != "store":
            raise
        return []


def _arrivals(spec: DatasetSpec) -> EpisodeTable:
    """Give the episodes with their decisions, but dropped or not, since a store takes them all."""
    files = spec.curation().decisions
    return replace(spec.table, decisions=decisions_by_row(spec.table, files))


def _hints(table: EpisodeTable) -> Numbers:
    """Another recipe may have other faults, and a decision may have mended one."""
    usual = digest(table.options.record())
    salts = (digest(ref.options.record()) if ref.options.decision else usual for ref in table)
    return np.fromiter(map(episode_hint, table, salts), np.uint64, len(table))


def _read(profile: Profile) -> pa.Table:
    if (file := profile.checked_file) and file.exists():
        return CHECKED_EPISODES.read(file)[0]
    return CHECKED_EPISODES.schema.empty_table()


def _record(profile: Profile, table: EpisodeTable, report: CheckReport) -> None:
    """Save each episode's first error. One that was busy gets no hint, and so another turn."""
    errors = {e.episode: e for e in reversed(report.errors)}
    if (None in errors and not report.episodes) or not len(table):
        return
    found = [errors.get(id) for id in table.ids()]
    busy = np.array([bool(error and error.kind == "busy") for error in found])
    columns = {
        "dataset": text_column([table.name] * len(table)),
        "id": table["id"].filter(table.kept),
        "error": [e and to_arrow(f"'{e.key}': {e.message}" if e.key else e.message) for e in found],
        "hint": pa.array(_hints(table), mask=busy),
    }
    rows = pa.table(columns, schema=CHECKED_EPISODES.schema)
    assert profile.checked_file is not None
    Path(profile.output).mkdir(parents=True, exist_ok=True)
    with locked(Path(profile.output, ".checks.lock")):
        known = _read(profile)
        again = positions(known["id"], rows["id"].combine_chunks()) >= 0
        others = known.filter(~(again & is_among(known["dataset"], [table.name])))
        CHECKED_EPISODES.write(profile.checked_file, pa.concat_tables([others, rows]))
    if bad := len(errors.keys() - {None}):
        message = "%s: every stage leaves out %s with errors; `robofeed episodes` says why."
        _log.warning(message, table.name, counted(bad, "episode"))


def _tables(reports: Sequence[CheckReport]) -> Iterator[Table]:
    counts = [
        (r.name, *(f"{n:,}" for n in (r.episodes, len(r.errors), len(r.warnings)))) for r in reports
    ]
    yield Table("Datasets", ("dataset", ">episodes", ">errors", ">warnings"), counts)
    findings = [(r.name, f) for r in reports for f in r.errors]
    findings += [(r.name, f) for r in reports for f in r.warnings]
    rows = [
        (name, f.episode or "", f.severity, f.kind, f.key or "", f.message, f.fix)
        for name, f in findings[:_MOST_ROWS]
    ]
    more = f": the first {_MOST_ROWS} of {len(findings):,}" if findings[_MOST_ROWS:] else ""
    columns = ("dataset", "episode", "severity", "kind", "key", "seen", "fix")
    yield Table(f"Findings{more}", columns, rows)
