"""A job's supervisor as a process. It loads Prefect only if the flow that started it has gone.

Usage: python -m robofeed.tasks.supervisor_process ASSIGNMENT PARENT_PID MARKER {shared,private}
"""

import json
import sys
import time
from pathlib import Path
from uuid import UUID

from robofeed.support.workers import when_orphaned
from robofeed.training.supervisor import Assignment, Supervisor

_POLL_SECONDS = 3.0
_REPORT_SECONDS = 3600.0
"""How long to wait for the server. After that, the next flow or `robofeed serve` reports."""


def _watch_for_cancel(supervisor: Supervisor, flow_run: UUID) -> None:
    from robofeed.tasks.stopping import stop_when_cancelled

    stop_when_cancelled(flow_run, supervisor.stop)


def _report(supervisor: Supervisor, marker: Path) -> None:
    while marker.exists() and supervisor.folder.is_claimed():  # The flow is about to do it.
        time.sleep(0.1)
    deadline = time.monotonic() + _REPORT_SECONDS
    while marker.exists() and time.monotonic() < deadline:
        from robofeed.tasks.reports import report_ended_runs

        report_ended_runs()
        time.sleep(_POLL_SECONDS * marker.exists())


def main(assignment: str, parent: str, marker: str, server: str) -> None:
    supervisor = Supervisor(Assignment(**json.loads(assignment)))
    if server == "shared":  # A private server ends with the flow's process.
        when_orphaned(int(parent), lambda: _watch_for_cancel(supervisor, UUID(Path(marker).name)))
    supervisor.run()
    if server == "shared":
        _report(supervisor, Path(marker))


if __name__ == "__main__":
    main(*sys.argv[1:])
