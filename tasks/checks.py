"""Preflight checks, each a retried task that gives one row of the table."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from robofeed.data.mixture import Mixture, relisting_on_fault
from robofeed.errors import RobofeedError, RunFailed
from robofeed.hardware.can import check_can
from robofeed.hardware.findings import Finding
from robofeed.hardware.gpus import check_gpus
from robofeed.profile import Profile
from robofeed.tasks import artifacts, events
from robofeed.tasks.datasets import find_datasets
from robofeed.tasks.policy import retried_task
from robofeed.training import readiness, room
from robofeed.training.preflight import passed, preflight_table

_log = logging.getLogger(__name__)


class _Failed(RobofeedError):
    """Carries a failed check out of its task, so that the task run shows as failed too."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.seen, fix=finding.fix)
        self.finding = finding


@retried_task("check {name}")
def run_check(name: str, check: Callable[[], Finding]) -> Finding:
    finding = check()
    if finding.status == "fail":
        raise _Failed(finding)
    return finding


def _finding(name: str, check: Callable[[], Finding]) -> Finding:
    try:
        return run_check(name, check)
    except _Failed as failed:
        return failed.finding
    except RobofeedError as error:
        return Finding(name, "fail", error.message, error.fix)


def check_hardware(profile: Profile, *, dry_run: bool = False) -> list[Finding]:
    checks = {
        f"CAN {bus.interface}": partial(check_can, bus, dry_run=dry_run)
        for bus in profile.preflight.can
    }
    findings = [_finding(name, check) for name, check in checks.items()]
    return [*findings, _finding("GPUs", partial(check_gpus, profile.preflight.gpus))]


def check_readiness(mixture: Mixture, *, prepared: bool, n_workers: int | None) -> list[Finding]:
    """Check data and disk. Unless `prepared`, what `train` would prepare is only a warning."""
    profile = mixture.profile

    def check(name: str, question: Callable[..., Finding], *about: Any, **how: Any) -> Finding:
        def ask() -> Finding:
            with relisting_on_fault(mixture):
                return question(profile, *about, **how)

        return _finding(name, ask)

    try:
        find_datasets(mixture)
    except RobofeedError as error:
        findings = [Finding("datasets", "fail", error.message, error.fix)]
    else:
        specs = mixture.datasets
        findings = [
            check(f"dataset {spec.name}", readiness.check_dataset, spec, n_workers)
            for spec in specs
        ]
        if passed(findings):
            findings += [
                check("statistics", readiness.check_stats, specs, prepared=prepared),
                check(profile.feed, readiness.check_feed, prepared=prepared, mixture=mixture),
            ]
    return [
        *findings,
        check("disk", room.check_disk),
        _finding("shared memory", room.check_shared_memory),
    ]


def conclude(profile: Profile, findings: Sequence[Finding]) -> None:
    """Publish the table, and fail the run if a check failed."""
    artifacts.publish("preflight", profile.name, [preflight_table(findings)])
    if failed := [finding for finding in findings if finding.status == "fail"]:
        causes = [f"{finding.check}: {finding.seen}\nFix: {finding.fix}" for finding in failed]
        summary = f"Preflight failed: {', '.join(finding.check for finding in failed)}."
        events.emit("check.failed", profile.name, "\n".join([summary, *causes]), check="preflight")
        raise RunFailed(summary, causes, list(findings))
