"""The `train` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("train"))

from pathlib import Path

from robofeed.data.mixture import Mixture
from robofeed.flows.prepare import prepare_data
from robofeed.profile import load_profile
from robofeed.support.console import print_table
from robofeed.support.files import write_json
from robofeed.tasks.checks import check_hardware, conclude
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS
from robofeed.tasks.training import record_data, run_command
from robofeed.training.freezing import copy_run, with_recipes, write_profile
from robofeed.training.preflight import passed, preflight_record, preflight_table
from robofeed.training.runs import Start


@pipeline_flow("train")
def train(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    command: list[str] | None = None,
    reset: bool = False,
    resume: str | None = None,
    like: str | None = None,
    decisions: str | None = None,
) -> Path:
    """Check the rig, prepare the data, take idle GPUs, and run the training command.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to prepare the data and refill the buffer with; by default every core.
        command: The program and its arguments, in place of the profile's train.command.
        reset: Rebuild the buffer from nothing.
        resume: A run's folder or name. Go on in that folder, with its data and statistics.
        like: A run's folder or name. Start a new run on its data and statistics.
        decisions: A file of decisions on episodes, in place of the profile's.
    """
    repeats = resume or like
    given = load_profile(profile) if repeats else TASKS.open_profile(profile, root, decisions)
    start = Start.of(given, command, root, resume, like, decisions)
    loaded = with_recipes(start.profile)
    with start.running() as (folder, lock):
        if start.earlier is None:
            write_profile(folder, loaded)
        else:
            profile = str(start.earlier.profile_file)
            if not start.resumes:
                copy_run(start.earlier, folder)
        mixture, findings = Mixture(loaded, n_workers), check_hardware(loaded)
        if passed(findings):
            findings += prepare_data(mixture, profile, root, n_workers, reset=reset)
        write_json(folder.path / "preflight.json", preflight_record(findings))
        print_table(preflight_table(findings))
        conclude(loaded, findings)
        if start.earlier is None:
            record_data(folder, mixture, n_workers)
        mixture.forget()  # Its memory is the job's now.
        run_command(folder, loaded, lock, n_workers)
    return folder.path
