"""The episodes under review, numbered across their datasets, with what the check has found."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from robofeed.checks.findings import CheckReport, Finding
from robofeed.checks.proposals import with_proposal
from robofeed.checks.run import cached_findings, table_findings
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.errors import RobofeedError
from robofeed.formats.listing import SPLIT_SEPARATOR
from robofeed.review.viewing import EpisodeView
from robofeed.support.columns import texts
from robofeed.support.workers import Progress

_OPEN_EPISODES = 8
_log = logging.getLogger(__name__)


@dataclass
class ReviewedDataset:
    table: EpisodeTable
    """Without its decisions, so that what they drop is still there."""
    files: Sequence[Path]
    """Its files of decisions. The last overrules the others, and is the one that is edited."""
    report: CheckReport | None = None
    failure: str = ""
    """Why its check did not end."""


class Catalogue:
    """Episodes are known to the page only by their numbers here, so no request names a path."""

    def __init__(self, title: str, datasets: Sequence[ReviewedDataset], *, quick: bool) -> None:
        self.title = title
        self.datasets = datasets
        self.firsts = [0, *accumulate(len(dataset.table) for dataset in datasets)]
        """The number of each dataset's first episode, and then the count of all."""
        self.view = lru_cache(_OPEN_EPISODES)(lambda number: EpisodeView(self.ref(number)))
        self._quick = quick
        for dataset in datasets:
            dataset.report = cached_findings(dataset.table)
            if quick and dataset.report is None:
                dataset.report = cached_findings(dataset.table, quick=True)
        self.checking = "Checking…" if self.unchecked else None
        """The check's progress in words, until it has ended."""
        self.version = 0
        """Rises whenever `record` has more to say."""

    def __len__(self) -> int:
        return self.firsts[-1]

    @property
    def unchecked(self) -> list[ReviewedDataset]:
        return [dataset for dataset in self.datasets if not (dataset.report or dataset.failure)]

    def locate(self, number: int) -> tuple[ReviewedDataset, int]:
        """Give an episode's dataset, and its position among that table's kept rows."""
        for dataset, first, stop in zip(self.datasets, self.firsts, self.firsts[1:], strict=False):
            if first <= number < stop:
                return dataset, number - first
        raise IndexError(number)

    def ref(self, number: int) -> EpisodeRef:
        dataset, position = self.locate(number)
        return dataset.table.ref(position)

    def check(self, dataset: ReviewedDataset, n_workers: int | None, also: Progress | None) -> None:
        """Check a dataset, while the page is in use. Only new or changed episodes are read."""

        def progress(done: int, total: int) -> None:
            self.checking = f"Checking {dataset.table.name}: {done:,} of {total:,} episodes"
            if also:
                also(done, total)

        try:
            dataset.report = table_findings(
                dataset.table, quick=self._quick, n_workers=n_workers, progress=progress
            )
        except (RobofeedError, OSError) as fault:
            _log.error("%s", fault)
            dataset.failure = f"The check failed: {fault}"
        self.version += 1
        self.checking = "Checking…" if self.unchecked else None

    def record(self) -> dict[str, Any]:
        """Give the list that the page shows."""
        return {
            "listed": self.version,
            "title": self.title,
            "files": list(dict.fromkeys(str(dataset.files[-1]) for dataset in self.datasets)),
            "datasets": [
                {"name": each.table.name, "failure": each.failure, "findings": _general(each)}
                for each in self.datasets
            ],
            "episodes": [each for at in range(len(self.datasets)) for each in self._episodes(at)],
        }

    def _episodes(self, at: int) -> Iterator[dict[str, Any]]:
        table, report = self.datasets[at].table, self.datasets[at].report
        numbers = {id: number for number, id in enumerate(table.ids(), self.firsts[at])}
        facts, scores = (report.facts, report.scores()) if report else ({}, {})
        findings: dict[str | None, list[dict[str, Any]]] = {}
        for finding in sorted(report.findings if report else (), key=lambda f: -f.score):
            findings.setdefault(finding.episode, []).append(_finding(finding, numbers))
        for id, splits in zip(numbers, texts(table["splits"].filter(table.kept)), strict=True):
            steps, task, hz = facts[id][:3] if id in facts else (None, None, None)
            yield {
                "dataset": at,
                "id": id,
                "split": (splits or "").replace(SPLIT_SEPARATOR, ", "),
                "steps": steps,
                "task": task,
                "hz": hz,
                "score": scores.get(id, 0),
                "findings": findings.get(id, ()),
            }


def _general(dataset: ReviewedDataset) -> list[dict[str, Any]]:
    findings = dataset.report.findings if dataset.report else ()
    return [_finding(finding, {}) for finding in findings if finding.episode is None]


def _finding(finding: Finding, numbers: dict[str, int]) -> dict[str, Any]:
    twin = numbers.get(finding.twin or "")
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "key": finding.key,
        "message": finding.message,
        "fix": finding.fix,
        "start": finding.step,
        "stop": finding.stop,
        "twin": None if twin is None else {"episode": twin, "offset": finding.twin_offset or 0},
        "proposal": finding.proposal and with_proposal(None, finding).content(),
    }
