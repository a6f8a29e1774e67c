"""The `prepare` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("prepare"))

from robofeed.data.mixture import Mixture
from robofeed.errors import RunFailed
from robofeed.feed.prepared import prepare_feed
from robofeed.flows.check_data import check_arrivals
from robofeed.flows.compute_stats import update_statistics
from robofeed.flows.convert_dataset import convert_dataset
from robofeed.flows.refill_buffer import refill_buffer
from robofeed.hardware.findings import Finding
from robofeed.tasks.checks import check_readiness, conclude
from robofeed.tasks.datasets import find_stale_statistics, find_unconverted
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS
from robofeed.tasks.training import record_data


@pipeline_flow("prepare")
def prepare(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    reset: bool = False,
    decisions: str | None = None,
) -> list[Finding]:
    """Do all that train does to the data, with no job and no GPU.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        reset: Rebuild the buffer from nothing.
        decisions: A file of decisions on episodes, in place of the profile's.
    """
    mixture = Mixture(TASKS.open_profile(profile, root, decisions), n_workers)
    findings = prepare_data(mixture, profile, root, n_workers, reset=reset)
    conclude(mixture.profile, findings)
    record_data(None, mixture, n_workers)
    return findings


def prepare_data(
    mixture: Mixture, profile: str, root: str | None, n_workers: int | None, *, reset: bool
) -> list[Finding]:
    """Run the subflows that are due, and check the result. A frozen run needs only its feed."""
    loaded = mixture.profile
    # Each step takes time, so what follows one looks at the files again.
    if not loaded.frozen:
        check_arrivals(loaded, profile, root, n_workers)
        if loaded.feed == "store" and (behind := find_unconverted(mixture)):
            convert_dataset(profile, root, n_workers, only=behind)
            mixture.forget()
        if find_stale_statistics(mixture):
            update_statistics(loaded, profile, root, n_workers)
            mixture.forget()
    if loaded.feed == "prepared":
        prepare_feed(mixture, TASKS, n_workers)
    if loaded.feed == "buffer":
        try:
            refill_buffer(
                profile, root, n_workers, once=True, reset=reset, decisions=loaded.decisions
            )
        except RunFailed as failure:
            if (
                failure.result is None
            ):  # Otherwise it is full, and the checks judge what it skipped.
                raise
        mixture.forget()
    return check_readiness(mixture, prepared=True, n_workers=n_workers)
