"""The refill beside a job. It keeps the job's datasets and shares, and never gives up."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from robofeed.data.discovery import find_recordings
from robofeed.data.table import EpisodeTable
from robofeed.errors import RobofeedError, explain_os_error
from robofeed.profile import Profile
from robofeed.support.text import counted
from robofeed.support.workers import retry_dataset
from robofeed.training.freezing import record_arrivals
from robofeed.training.record import RunFolder

_PAUSE_SECONDS = 2.0
_log = logging.getLogger(__name__)


@contextmanager
def refilling(folder: RunFolder, frozen: Profile, n_workers: int | None) -> Iterator[None]:
    """Replace drawn samples, from a thread, for the length of the block."""
    from robofeed.feed.buffer.refill import Refill  # Slow to import, and most jobs have no buffer.

    profile, shares = frozen.model_copy(update={"frozen": None}), folder.read()["shares"]
    stop = threading.Event()

    def record(tables: Sequence[EpisodeTable]) -> None:
        if count := record_arrivals(folder, tables):
            _log.info("%s joined the run.", counted(count, "new episode"))

    def open_buffer() -> None:
        specs = {spec.name: spec for spec in find_recordings(profile)}
        if gone := shares.keys() - specs.keys():
            raise RobofeedError(f"The run's dataset '{min(gone)}' is gone.", fix="Put it back.")
        for name in shares:
            refill.add(specs[name])
        refill.open()

    def keep_refilling() -> None:
        said = ""
        while not stop.is_set():
            try:
                refill.round(one_pass=False, should_stop=stop.is_set)
            except (OSError, RobofeedError) as error:
                fault = explain_os_error(error) if isinstance(error, OSError) else error
                if said != (said := fault.message):
                    _log.warning("The refill is held up, and keeps trying: %s", fault)
                stop.wait(_PAUSE_SECONDS)

    with Refill(profile, n_workers=n_workers, shares=shares, before_use=record) as refill:
        retry_dataset(open_buffer)
        (thread := threading.Thread(target=keep_refilling, name="refill")).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
