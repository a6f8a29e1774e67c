"""The `train` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("train"))

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from robofeed.data.mixture import Mixture
from robofeed.flows.compute_stats import compute_stats
from robofeed.flows.convert_dataset import convert_dataset
from robofeed.flows.refill_buffer import refill_buffer
from robofeed.stats.freshness import last_options
from robofeed.support.console import print_table
from robofeed.tasks.background_refill import refilling
from robofeed.tasks.checks import check_data, check_hardware, conclude
from robofeed.tasks.datasets import find_stale_statistics, find_unconverted
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS
from robofeed.tasks.training import record_data, run_command
from robofeed.training.preflight import passed, preflight_table
from robofeed.training.process import resolve_command
from robofeed.training.record import RunFolder


@pipeline_flow("train")
def train(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    command: list[str] | None = None,
    reset: bool = False,
) -> Path:
    """Check the rig, prepare the data, take idle GPUs, and run the training command.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to prepare the data and refill the buffer with; by default every core.
        command: The program and its arguments, in place of the profile's train.command.
        reset: Rebuild the buffer from nothing.
    """
    loaded = TASKS.open_profile(profile, root)
    words = resolve_command(command or loaded.train.command)
    folder, mixture = RunFolder(loaded, words), Mixture(loaded, n_workers)
    with ExitStack() as beside:
        findings = check_hardware(loaded)
        if passed(findings):
            # Each step takes time, so what follows one looks at the files again.
            if loaded.feed == "store" and (behind := find_unconverted(mixture)):
                convert_dataset(profile, root, n_workers, only=behind)
                mixture.forget()
            if find_stale_statistics(mixture):
                compute_stats(profile, root, n_workers, **last_options(loaded))
                mixture.forget()
            if loaded.feed == "buffer":
                refill = partial(refill_buffer, profile, root, n_workers, reset=reset)
                beside.enter_context(refilling(refill))
                mixture.forget()
            findings += check_data(mixture, prepared=True, n_workers=n_workers)
        folder.keep_preflight(findings)
        print_table(preflight_table(findings))
        conclude(loaded, findings)
        record_data(folder, mixture)
        mixture.forget()  # Its memory is the job's now.
        run_command.with_options(retries=loaded.train.retries)(folder, loaded, words)
    return folder.path
