"""Build the statistics document of a whole mixture, dataset by dataset."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from robofeed.data.names import describe_order, reordering_recipe
from robofeed.data.spec import DatasetSpec
from robofeed.profile import Profile
from robofeed.stats import report as html
from robofeed.stats.cache import Cache
from robofeed.stats.document import Document, check_replaceable, is_complete
from robofeed.stats.drift import compare
from robofeed.stats.export import Export
from robofeed.stats.interface import save_interface
from robofeed.stats.options import Options
from robofeed.stats.pooling import misordered, pool, shares_of, why_not_pooled
from robofeed.stats.results import Statistics
from robofeed.stats.summarise import StatsJob, summarise
from robofeed.support.text import counted
from robofeed.support.workers import Progress
from robofeed.transforms.actions import check_absolute_dims

_MOST_WARNINGS = 10
_log = logging.getLogger(__name__)


class StatsRun:
    """Builds one document. Its `file` and its `export` are saved after each dataset.

    With `keep_complete`, a `file` that lacks no dataset is replaced only by another such.

    A profile that stands for a PATH has no weights, so there every step counts alike.
    """

    def __init__(
        self,
        profile: Profile,
        specs: Sequence[DatasetSpec],
        options: Options,
        *,
        file: Path | None = None,
        keep_complete: bool = False,
        export: Export | None = None,
        report: Path | None = None,
        compare: Path | None = None,
        n_workers: int | None = None,
    ) -> None:
        if file:
            check_replaceable(file)
        if export:
            export.named()
        if report:
            html.check_replaceable(report)
        # Read now, as it may be the very file that this run replaces.
        self._earlier = (Document.load(compare).datasets, str(compare)) if compare else None
        self._export = export
        self._report = report
        self.profile = profile
        self.specs = specs
        self.jobs: dict[str, StatsJob] = {}
        self._weights = {spec.name: spec.settings.weight for spec in specs}
        self._options = options
        self._file = file
        self._keeps_file = bool(file and keep_complete and is_complete(file))
        self._n_workers = n_workers
        self._done: dict[str, Statistics] = {}
        in_output = not profile.stands_for_path
        self._cache = Cache.in_output(profile.stats_cache) if in_output else Cache.of_user()

    def add(self, spec: DatasetSpec, progress: Progress | None = None) -> Statistics:
        table, options = spec.training(), self._options
        if self._export:
            options = self._export.options_for(table.format, options)
        job = StatsJob(table, options, self._cache, self._n_workers, self.profile.sample)
        statistics = summarise(job, progress)
        if self._export:
            self._export.add(statistics, job)
        self._done[spec.name], self.jobs[spec.name] = statistics, job
        if total := statistics.about["sampled_from"]:
            sample = counted(statistics.episodes, "episode")
            _log.warning(
                "%s: these statistics are of a sample, %s of %d.", spec.name, sample, total
            )
        if skipped := list(statistics.about["skipped"].values()):
            bad = counted(len(skipped), "bad episode")
            _log.warning("%s: left out %s, such as %s", spec.name, bad, skipped[0])
        if self._file and not self._keeps_file and len(self._done) < len(self._weights):
            self._unfinished({}).save(self._file)
        return statistics

    def finish(self, failed: Mapping[str, object]) -> Document:
        """Pool the mixture, if every dataset is there and they share a space, and save all."""
        document = self._unfinished(failed)
        if not self._done:
            return document
        if not document.missing:
            if widths := [len(s.action.mean) for s in self._done.values() if "action" in s.series]:
                check_absolute_dims(self.profile.sample, max(widths))
            shares = self._shares()
            if reason := why_not_pooled(self.profile, self._done):
                document = replace(document, shares=shares)
                self._explain_unpooled(reason)
            else:
                mixture = pool(list(self.jobs.values()), self._done, shares)
                document = replace(document, shares=shares, mixture=mixture)
            if self._export:
                self._export.add_mixture(document.mixture, list(self.jobs.values())[-1])
        if self._earlier:
            old, since = self._earlier
            document = replace(document, drift=compare(old, self._done, since, self.jobs))
        _warn(document)
        if self._keeps_file and document.missing:
            lacking = ", ".join(document.missing)
            _log.warning(
                "Kept the earlier, complete %s, as this run lacks %s.", self._file, lacking
            )
        elif self._file:
            document.save(self._file)
            _log.info("Saved the statistics in %s.", self._file)
            if self._file == self.profile.stats_file and not document.missing:
                tables = [job.table for job in self.jobs.values()]
                save_interface(self._file.parent, self.profile.sample, tables)
        if self._report:
            name = self.profile.root if self.profile.stands_for_path else self.profile.name
            html.write_report(self._report, str(name), document)
            _log.info("Saved the report in %s.", self._report)
        return document

    def _explain_unpooled(self, reason: str) -> None:
        """Warn of columns in different orders, with the recipe. Other reasons are by design."""
        said = "There are no statistics of the mixture: %s."
        clashes = {describe_order(f, *pair): (f, pair) for f, pair in misordered(self._done)}
        if reason in clashes:
            for cause, (field, (_, ours, name, theirs)) in clashes.items():
                key = self.jobs[name].last_episode().only_key(field)
                _log.warning(f"{said} %s", cause, reordering_recipe(field, key, ours, theirs))
        elif len(self._done) > 1:
            _log.info(said, reason)

    def _shares(self) -> dict[str, float]:
        if not self.profile.stands_for_path:
            return shares_of(self.profile, self._weights, self._done)
        steps = sum(statistics.steps for statistics in self._done.values())
        return {name: statistics.steps / steps for name, statistics in self._done.items()}

    def _unfinished(self, failed: Mapping[str, object]) -> Document:
        absent = (name for name in self._weights if name not in self._done)
        missing = {name: str(failed.get(name, "The run has not reached it.")) for name in absent}
        return Document(dict(self._done), missing=missing)


def _warn(document: Document) -> None:
    for hazard in document.hazards[:_MOST_WARNINGS]:
        _log.warning("%s", hazard)
    if (more := len(document.hazards) - _MOST_WARNINGS) > 0:
        _log.warning("… and %d more, which the report and the JSON list.", more)
    for note in document.drift.notes if document.drift else ():
        _log.warning("%s", note)
