"""The `check-data` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("check"))

from functools import partial

from robofeed.checks.findings import CheckReport
from robofeed.checks.stage import CheckRequest, error_summary, has_unchecked, run_checks
from robofeed.errors import RunFailed
from robofeed.profile import Profile
from robofeed.tasks import events
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS


@pipeline_flow("check-data")
def check_data(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    quick: bool = False,
    only_new: bool = False,
    exclude_list: str | None = None,
    path: str | None = None,
    recipe: str | None = None,
    format: str | None = None,
    propose: str | None = None,
    cached: bool = False,
    decisions: str | None = None,
) -> list[CheckReport]:
    """Find the faults in each dataset's episodes.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        quick: Skip the frames, and the checksums that cover them.
        only_new: With ingest.check, take only the new and changed episodes, as ingest does.
        exclude_list: A YAML file for the episodes with errors, which exclude takes.
        path: Recordings to check, in place of a profile.
        recipe: The recipe to read path through.
        format: The format to look for in path; by default it is detected.
        propose: A YAML file to which the decisions that the findings suggest are added.
        cached: Read only the episodes that have changed since the last check.
        decisions: A file of decisions, in place of the profile's.
    """
    request = CheckRequest(**locals())
    name, reports = run_checks(request, TASKS)
    if summary := error_summary(reports):
        events.emit("check.failed", name, summary, check="data")
        if not only_new:  # There the episodes are left out, which is the remedy.
            raise RunFailed(summary, result=reports)
    return reports


def check_arrivals(loaded: Profile, profile: str, root: str | None, n_workers: int | None) -> bool:
    """Under `ingest.check`, check the episodes that are new. Tells whether there were any."""
    due = loaded.checked_file and TASKS.step("look for unchecked", partial(has_unchecked, loaded))
    if due:
        check_data(profile, root, n_workers, only_new=True, decisions=loaded.decisions)
    return bool(due)
