"""The tasks of `refill-buffer`."""

import logging
import threading
import time

from robofeed.feed.buffer.refill import Refill
from robofeed.feed.buffer.status import Status, buffer_status
from robofeed.support.text import counted
from robofeed.tasks import artifacts
from robofeed.tasks.policy import retried_task
from robofeed.training.starvation import DryWatch

_log = logging.getLogger(__name__)


@retried_task("prepare buffer")
def open_buffer(refill: Refill, *, reset: bool, clean_dirty: bool) -> None:
    refill.open(reset=reset, clean_dirty=clean_dirty)


@retried_task("fill up")
def fill_up(refill: Refill, stop: threading.Event) -> None:
    status = buffer_status(refill.profile.buffer_folder)
    missing = status.slots - status.clean
    with artifacts.progress("fill buffer", "samples") as progress:
        done = refill.round(
            one_pass=True, should_stop=stop.is_set, on_produced=lambda n: progress(n, missing)
        )
    _log.info("Wrote %s in %.1f s.", counted(done.produced, "sample"), done.seconds)


@retried_task("refresh {number}")
def refresh(
    refill: Refill, number: int, seconds: float, stop: threading.Event, alarm: DryWatch
) -> None:
    """Replace drawn samples for a while."""
    ends = time.monotonic() + seconds

    def should_stop() -> bool:
        alarm.tick()
        return stop.is_set() or time.monotonic() > ends

    done = refill.round(one_pass=False, should_stop=should_stop)
    killed = f" {counted(done.killed, 'killed worker')} had to be replaced." if done.killed else ""
    replaced = counted(done.produced, "drawn sample")
    news = {"to_terminal": bool(done.produced or killed)}
    _log.info("Replaced %s in %.0f s.%s", replaced, done.seconds, killed, extra=news)


def publish_status(refill: Refill) -> Status:
    status = buffer_status(refill.profile.buffer_folder)
    artifacts.publish("buffer", refill.profile.name, [status.table()], [status.verdict])
    return status
