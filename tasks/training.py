"""The tasks of `train`. A supervisor process runs the job, and the flow only follows it."""

import json
import logging
import os
import selectors
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from contextvars import ContextVar, copy_context
from dataclasses import asdict
from functools import partial
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from robofeed.data.mixture import Mixture, relisting_on_fault
from robofeed.errors import RunFailed
from robofeed.hardware.leases import Lease, lease_gpus
from robofeed.profile import Profile
from robofeed.support import console
from robofeed.tasks import events, launch, reports
from robofeed.tasks.policy import retried_task
from robofeed.tasks.stopping import Stopped, stop_requests, stop_when_cancelled
from robofeed.training.freezing import freeze_run, list_episodes
from robofeed.training.output import Lines, LogDigest
from robofeed.training.process import relay
from robofeed.training.record import RunFolder
from robofeed.training.supervisor import Assignment

is_whole_command: ContextVar[bool] = ContextVar("is_whole_command", default=False)
"""Set by `robofeed train`, whose process has nothing to do after the job."""
_log = logging.getLogger(__name__)


@retried_task("record the data")
def record_data(folder: RunFolder | None, mixture: Mixture, n_workers: int | None) -> None:
    """Freeze a run. With no folder, only take the digests that a later run will need."""
    with relisting_on_fault(mixture):
        if folder:
            freeze_run(folder, mixture.profile, mixture.datasets, n_workers)
        else:
            list_episodes(mixture.profile, mixture.datasets, n_workers)


@retried_task("run the command", delays=())
def run_command(folder: RunFolder, profile: Profile, lock: int, n_workers: int | None) -> None:
    """Take GPUs, start the job and follow it. Nothing but a request to stop ends it from here."""
    marker = reports.markers() / str(flow_run.id)
    with stop_requests() as stop, selectors.DefaultSelector() as pipes, ExitStack() as opened:
        with lease_gpus(profile.preflight.gpus, stop=stop) as lease, ExitStack() as handed:
            _log.info("Running %s", shlex.join(folder.read()["command"]))
            echoes = []
            for stream in (1, 2):
                ours, theirs = os.pipe()
                opened.callback(os.close, ours)
                handed.callback(os.close, theirs)
                pipes.register(ours, selectors.EVENT_READ, stream)
                echoes.append(theirs)
            process = _start_supervisor(folder, lease, lock, echoes, n_workers, marker)
        if _is_deployed():  # Its runner stops watching for Cancel after an outage of the server.
            watch = partial(copy_context().run, stop_when_cancelled, UUID(marker.name), stop)
            threading.Thread(target=watch, daemon=True).start()
        _follow(process, pipes, profile, stop)
    if folder.read()["state"] == "preparing":  # The supervisor ended before it could say so.
        folder.note(state="stopped" if stop.is_set() else "failed")
    stop.set()  # Ends the watch for Cancel.
    if verdict := folder.read().get("feed"):
        _log.info("%s", verdict)
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}):
            reports.announce_end(folder)
    except httpx.HTTPError:
        _log.warning("The Prefect server is away. It gets this run's end when it is back.")
        if is_whole_command.get():
            _exit_as_the_job_did(folder)
    else:
        marker.unlink(missing_ok=True)
        threading.Thread(target=process.wait, daemon=True).start()
    _raise_unless_completed(folder)


def _start_supervisor(
    folder: RunFolder, lease: Lease, lock: int, echoes: list[int], workers: int | None, marker: Path
) -> subprocess.Popen[bytes]:
    folder.note(flow_run=marker.name)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.unlink(missing_ok=True)  # The UI's Retry runs a flow again under its id.
    marker.symlink_to(folder.path)
    given = Assignment(str(folder.path), workers, lease.uuids, lease.descriptors, lock, echoes)
    url = get_current_settings().api.url
    server = "private" if url in launch.private_urls else "shared"
    arguments = [json.dumps(asdict(given)), str(os.getpid()), str(marker), server]
    with folder.log_file.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "robofeed.tasks.supervisor_process", *arguments],
            cwd=folder.read()["working_directory"],
            env={**os.environ, **({"PREFECT_API_URL": url} if url else {})},
            stdout=log,
            stderr=log,
            pass_fds=[*lease.descriptors, lock, *echoes],
            start_new_session=True,
        )


def _follow(
    supervisor: subprocess.Popen[bytes],
    pipes: selectors.BaseSelector,
    profile: Profile,
    stop: threading.Event,
) -> None:
    """Show the job's output until the supervisor has recorded its end, and closes the pipes."""
    lines, digest, asked = Lines(), LogDigest(), False
    alarm = events.dry_buffer_alarm(profile) if profile.feed == "buffer" else None

    def show(stream: int, data: bytes) -> None:
        digest.add(lines.add(stream, data))
        terminal = sys.stdout if stream == 1 else sys.stderr
        with console.unless_closed(terminal):
            terminal.buffer.write(data)
            terminal.flush()

    while pipes.get_map():
        try:
            if stop.is_set() and not asked and _is_runner_giving_up():
                _log.warning("The Prefect server is away. The job goes on; `robofeed runs` has it.")
                stop.clear()
            elif stop.is_set() and not asked:
                supervisor.terminate()
                asked = True
            relay(pipes, show)
            digest.tick()
            if alarm:
                with suppress(OSError):  # The buffer's disk is the refill's to report on.
                    alarm.tick()
        except KeyboardInterrupt:  # A second Ctrl-C kills the job.
            supervisor.send_signal(signal.SIGINT)
    digest.add(lines.finish())
    digest.send()


def _is_deployed() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def _is_runner_giving_up() -> bool:
    """Prefect's runner sends SIGTERM to its runs when it loses the server, which is no request."""
    if not _is_deployed():
        return False
    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client(sync_client=True) as client,
    ):
        return client.api_healthcheck() is not None


def _raise_unless_completed(folder: RunFolder) -> None:
    record = folder.read()
    if record["state"] == "stopped":
        raise Stopped
    if record["state"] != "completed":
        raise reports.failure(folder, record)


def _exit_as_the_job_did(folder: RunFolder) -> None:
    """End this process at once. Prefect would spend minutes trying to reach its server."""
    status = 0
    try:
        _raise_unless_completed(folder)
        _log.info("The run is recorded in %s", folder.path)
    except RunFailed as fault:
        _log.error("%s", fault.summary)
        status = fault.exit_status
    os._exit(status)
