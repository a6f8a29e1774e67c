"""Let flows run, with every run recorded.

With no server configured, a command starts a private one on the user's own Prefect database, and
keeps it until every task run is recorded, which Prefect's temporary server does not.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from robofeed.tasks import prefect_internals
from robofeed.tasks.launch import launched, seems_serverless
from robofeed.tasks.loading import kept_for_good

_log = logging.getLogger(__name__)


@contextmanager
def reporting() -> Iterator[str | None]:
    """Let flows run in this block. Gives the URL of the configured server, if one is used."""
    with ExitStack() as stack:
        early = stack.enter_context(launched(private=True)) if seems_serverless() else None
        with kept_for_good():
            prefect_internals.set_up_logging()
            from robofeed.tasks import logs, reports, server

        logs.quiet_terminal()
        if url := server.running_server():
            stack.close()
        else:
            _log.info(
                "No Prefect server is running; `robofeed serve` will show this run afterwards."
            )
            stack.enter_context(server.using(early or stack.enter_context(launched(private=True))))
            stack.callback(server.wait_until_recorded)
        reports.report_ended_runs()
        yield url
