"""The `ingest` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("ingest"))

import logging

from robofeed.data.mixture import Mixture
from robofeed.errors import RunFailed
from robofeed.feed.prepared import prepare_feed
from robofeed.flows.check_data import check_arrivals
from robofeed.flows.compute_stats import update_statistics
from robofeed.flows.convert_dataset import convert_dataset
from robofeed.tasks.datasets import find_stale_statistics, find_unconverted
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS

_log = logging.getLogger(__name__)


@pipeline_flow("ingest")
def ingest(
    profile: str = "pretrain", root: str | None = None, n_workers: int | None = None
) -> None:
    """Bring the stores, or the prepared feed, and the statistics up to date with new recordings.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
    """
    loaded, failure = TASKS.open_profile(profile, root), None
    checked = check_arrivals(loaded, profile, root, n_workers)
    mixture = Mixture(loaded, n_workers)
    behind = False
    try:
        if loaded.feed == "prepared":
            behind = any(done.converted for done in prepare_feed(mixture, TASKS, n_workers))
        elif due := find_unconverted(mixture):
            behind = True
            convert_dataset(profile, root, n_workers, only=due)
    except RunFailed as error:  # The other datasets' statistics are still worth having.
        behind, failure = True, error
    if behind:
        mixture.forget()
    if find_stale_statistics(mixture):
        update_statistics(loaded, profile, root, n_workers)
    elif not (behind or checked):
        _log.info("Nothing is new.")
    if failure:
        raise failure
