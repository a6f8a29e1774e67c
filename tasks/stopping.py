"""The three ways to stop a run, Ctrl-C, SIGTERM and Cancel in the UI, made into one."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from uuid import UUID

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from robofeed.errors import RunFailed

STOPPED = "Stopped. What was finished is kept."
_CANCEL_POLL_SECONDS = 1.5

_log = logging.getLogger(__name__)


class Stopped(RunFailed):
    """A job was stopped on request, so its flow run is cancelled and has not failed."""

    exit_status = 130

    def __init__(self) -> None:
        super().__init__(STOPPED)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn a request to stop into an event, for work that can wind down by itself.

    A second request interrupts it.
    """
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def request(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def is_cancelled(flow_run: UUID) -> bool:
    try:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(flow_run).state
    except (httpx.HTTPError, ObjectNotFound) as error:
        _log.debug("The server did not say whether the run is cancelled: %s", error)
        return False  # The work goes on through a restart of the server.
    return state is not None and (state.is_cancelling() or state.is_cancelled())


def stop_when_cancelled(flow_run: UUID, stop: threading.Event) -> None:
    """Poll until the event is set, and set it if the run is cancelled."""
    while not stop.wait(_CANCEL_POLL_SECONDS):
        if is_cancelled(flow_run):
            stop.set()


@contextmanager
def watch_for_cancel() -> Iterator[Callable[[], bool]]:
    """Interrupt this flow run when it is cancelled, and give a way to ask whether it was.

    Prefect itself signals only the runs that it started, from deployments.
    """
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    run, ended = context.flow_run, threading.Event()

    def watch() -> None:
        while not ended.wait(_CANCEL_POLL_SECONDS):
            if is_cancelled(run.id) and not ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)
                return

    if threading.current_thread() is threading.main_thread() and run.deployment_id is None:
        threading.Thread(target=copy_context().run, args=(watch,), daemon=True).start()
    try:
        yield lambda: is_cancelled(run.id)
    finally:
        ended.set()
