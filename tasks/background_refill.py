"""Run the buffer refill in the background of a training job."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from robofeed.errors import RobofeedError, RunFailed
from robofeed.tasks.stopping import refill_stop

buffer_filled: ContextVar[threading.Event | None] = ContextVar("buffer_filled", default=None)
"""The event that a background refill sets once the buffer is full."""

_log = logging.getLogger(__name__)


@contextmanager
def refilling(refill: Callable[[], object]) -> Iterator[None]:
    """Run a refill flow in a thread: wait until the buffer is full, and stop it at the end."""
    stop, filled, context = threading.Event(), threading.Event(), copy_context()
    context.run(refill_stop.set, stop)
    context.run(buffer_filled.set, filled)

    def run() -> None:
        try:
            refill()
        except RobofeedError as error:
            if filled.is_set() and not isinstance(error, RunFailed):
                _log.error("The refill has failed, so the job will starve: %s", error)
            raise

    with ThreadPoolExecutor(1) as thread:
        flow = thread.submit(context.run, run)
        try:
            while not filled.wait(0.1):
                if flow.done():
                    flow.result()
                    raise RobofeedError("The refill was stopped before the buffer was full.")
            yield
        finally:
            stop.set()
    flow.result()
