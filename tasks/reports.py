"""Tell Prefect how a job ended: at once, or later if its flow or its server was gone by then.

Until then a marker in Prefect's home names the run's folder.
"""

import logging
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Crashed, Failed

from robofeed.errors import RobofeedError, RunFailed
from robofeed.support.files import locked
from robofeed.tasks import artifacts, events
from robofeed.training.record import LIVING, RunFolder

_log = logging.getLogger(__name__)


def markers() -> Path:
    return get_current_settings().home / "robofeed-unreported"


def failure(folder: RunFolder, record: Mapping[str, Any]) -> RunFailed:
    if (status := record.get("status")) is None:
        cause = record.get("error") or f"Its supervisor died; see {folder.log_file}."
        return RunFailed(f"The training job did not run to its end. {cause}")
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    summary = f"The training command {how}. Its output is in {folder.log_file}."
    return RunFailed(summary, ["Its last lines:", *record.get("last_lines", ())])


def announce_end(folder: RunFolder, flow_run: UUID | None = None) -> None:
    """Publish an ended run's artifacts, and emit its events."""
    from robofeed.training.comparing import datasets_table

    record, state = folder.read(), folder.state()
    name = record["profile"]
    artifacts.publish("training", name, [folder.table(), datasets_table(folder)], flow_run=flow_run)
    if (plot := folder.path / "gpus.png").exists():
        artifacts.show_plot("gpus", name, plot.read_bytes(), "image/png", flow_run=flow_run)
    facts = {"folder": str(folder.path), "state": state, "status": record.get("status")}
    events.emit("job.ended", name, f"The run {folder.path.name} of {name}: {state}.", **facts)
    if record.get("starved"):
        events.emit("job.starved", name, record["feed"], **facts)


def report_ended_runs() -> None:
    """Give the present server the final state of each run that has ended unreported."""
    for marker in markers().glob("*-*"):
        try:
            with locked(markers() / "lock"):
                if marker.exists() and _report(RunFolder(marker.readlink()), UUID(marker.name)):
                    marker.unlink()
        except (httpx.HTTPError, OSError, RobofeedError) as error:
            _log.debug("%s is left for later: %s", marker, error)


def _report(folder: RunFolder, id: UUID) -> bool:
    state, record = folder.state(), folder.read()
    if resumed := record.get("flow_run") != str(id):
        record = next((e for e in record.get("earlier", ()) if e.get("flow_run") == str(id)), {})
        state = record.get("state", "lost")
    if state in LIVING or (not resumed and folder.is_claimed()):  # Its own flow may yet report.
        return False
    final: State[Any]
    if state == "completed":
        final = Completed(message=f"The run is recorded in {folder.path}")
    elif state == "stopped":
        final = Cancelled(message="The job was stopped.")
    else:
        final = (Failed if state == "failed" else Crashed)(message=str(failure(folder, record)))
    with get_client(sync_client=True) as client:
        try:
            client.read_flow_run(id)
        except ObjectNotFound:  # It is another server's.
            return False
        if not resumed:
            announce_end(folder, id)
        client.set_flow_run_state(id, final, force=True)
    return True
