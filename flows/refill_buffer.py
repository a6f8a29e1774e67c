"""The `refill-buffer` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("refill"))

import logging
from functools import partial

from robofeed.data.discovery import find_recordings
from robofeed.data.frozen import verify
from robofeed.data.spec import warn_of_typos
from robofeed.errors import RunFailed
from robofeed.feed.buffer.refill import Refill
from robofeed.feed.buffer.status import Status
from robofeed.support.text import counted
from robofeed.tasks.buffer import fill_up, open_buffer, publish_status, refresh
from robofeed.tasks.events import dry_buffer_alarm
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS
from robofeed.tasks.stopping import stop_requests

# Rounds double in length up to an hour, so that a week leaves fewer than 200 task runs.
_FIRST_ROUND_SECONDS = 60
_LONGEST_ROUND_SECONDS = 3600

_log = logging.getLogger(__name__)


@pipeline_flow("refill-buffer")
def refill_buffer(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    once: bool = False,
    reset: bool = False,
    clean_dirty: bool = False,
    seed: int | None = None,
    decisions: str | None = None,
) -> Status:
    """Fill the shuffle buffer, then keep replacing what the trainer has drawn, until cancelled.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        once: Stop when the buffer is full.
        reset: Rebuild the buffer from nothing.
        clean_dirty: First make the drawn samples clean, so that they are delivered again.
        seed: Orders the episodes, in place of the profile's seed.
        decisions: A file of decisions on episodes, in place of the profile's.
    """
    loaded = TASKS.open_profile(profile, root, decisions)
    warn_of_typos(specs := TASKS.step("find datasets", partial(find_recordings, loaded)))
    if loaded.frozen:
        TASKS.step("verify episodes", partial(verify, specs, n_workers))
    with Refill(loaded, seed=seed, n_workers=n_workers) as refill:
        # Without one of its datasets the mixture would be another, so nothing is written.
        TASKS.for_each_dataset("survey", specs, refill.add).raise_if_failed()
        open_buffer(refill, reset=reset, clean_dirty=clean_dirty)
        with stop_requests() as stop:
            fill_up(refill, stop)
            if once and stop.is_set():  # What was to follow a full buffer must not start.
                raise KeyboardInterrupt
            status, rounds, alarm = publish_status(refill), 0, dry_buffer_alarm(loaded)
            if not (once or stop.is_set()):
                _log.info("The buffer is full. Replacing what is drawn, until stopped with Ctrl-C.")
            while not (once or stop.is_set()):
                seconds = min(_FIRST_ROUND_SECONDS << min(rounds, 8), _LONGEST_ROUND_SECONDS)
                rounds += 1
                refresh(refill, rounds, seconds, stop, alarm)
                status = publish_status(refill)
    if once and refill.faults:
        summary = (
            f"The buffer was filled, but {counted(len(refill.faults), 'fault')} kept episodes out."
        )
        raise RunFailed(summary, refill.faults.values(), status)
    return status
