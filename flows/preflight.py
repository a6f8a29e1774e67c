"""The `preflight` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("preflight"))

from robofeed.data.mixture import Mixture
from robofeed.hardware.findings import Finding
from robofeed.tasks.checks import check_hardware, check_readiness, conclude
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS


@pipeline_flow("preflight")
def preflight(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    dry_run: bool = False,
) -> list[Finding]:
    """Check CAN buses, GPUs, data and disk, and bring up a bus that is down.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        dry_run: Say what would be done to a CAN interface, and change nothing.
    """
    loaded = TASKS.open_profile(profile, root)
    findings = check_hardware(loaded, dry_run=dry_run)
    findings += check_readiness(Mixture(loaded, n_workers), prepared=False, n_workers=n_workers)
    conclude(loaded, findings)
    return findings
