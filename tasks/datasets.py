"""Tasks that tell what a profile's data needs before a job."""

import logging

from robofeed.data.mixture import Mixture, relisting_on_fault
from robofeed.stats.freshness import why_outdated
from robofeed.stats.interface import save_interface
from robofeed.tasks.policy import retried_task

_log = logging.getLogger(__name__)


@retried_task("find datasets")
def find_datasets(mixture: Mixture) -> None:
    with relisting_on_fault(mixture):
        _ = mixture.datasets


@retried_task("look for new episodes")
def find_unconverted(mixture: Mixture) -> list[str]:
    with relisting_on_fault(mixture):
        return mixture.stores.due()


@retried_task("look for stale statistics")
def find_stale_statistics(mixture: Mixture) -> bool:
    with relisting_on_fault(mixture):
        reason = why_outdated(mixture.profile, mixture.datasets, by_content=False)
        if reason is None:  # Settings that leave the statistics fresh may still have changed.
            profile, tables = mixture.profile, [spec.training() for spec in mixture.datasets]
            save_interface(profile.stats_file.parent, profile.sample, tables)
    if reason:
        _log.info("Computing the statistics, as %s.", reason)
    return reason is not None
