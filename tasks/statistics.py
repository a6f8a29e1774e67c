"""The tasks of `compute-stats`."""

import logging
from collections.abc import Mapping

from robofeed.data.mixture import DatasetSpec
from robofeed.stats.document import Document
from robofeed.stats.run import StatsRun
from robofeed.stats.tables import tables
from robofeed.support.text import counted
from robofeed.tasks import artifacts
from robofeed.tasks.policy import retried_task

_log = logging.getLogger(__name__)


@retried_task("stats {dataset.name}")
def summarise_dataset(run: StatsRun, dataset: DatasetSpec) -> None:
    with artifacts.progress(f"stats {dataset.name}", "episodes") as progress:
        found = run.add(dataset, progress)
    size = f"{counted(found.episodes, 'episode')}, {counted(found.steps, 'step')}"
    _log.info("%s: statistics of %s.", dataset.name, size)


@retried_task("pool and save")
def finish_statistics(run: StatsRun, failed: Mapping[str, str]) -> Document:
    document = run.finish(failed)
    if document.datasets:
        artifacts.publish("statistics", run.profile.name, tables(document))
        notes = [*map(str, document.hazards), *(document.drift.notes if document.drift else ())]
        # Also when there is none, so that an earlier run's warnings do not stay the latest.
        artifacts.publish("statistics warnings", run.profile.name, (), notes or ["No warnings."])
    return document
