"""Every use of Prefect's private parts: read this file before allowing another minor version.

Imports are inside the functions, as a client and a server each load only their half of Prefect.
"""

import logging
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def set_up_logging() -> None:
    """Install Prefect's log handlers now, and not when a flow is first imported."""
    import prefect.main  # noqa: F401


def run_log_handler() -> logging.Handler:
    """Give a handler that sends records to the current run's log on the server."""
    from prefect.logging.handlers import APILogHandler

    return APILogHandler()


def flush_events_and_logs(timeout: float) -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=timeout)
    APILogWorker.drain_all(timeout=timeout)


def import_server() -> None:
    """Load the server's modules, which takes seconds, without touching the database."""
    import prefect.server.api.server  # noqa: F401


def server_app(*, ephemeral: bool) -> "ASGIApp":
    from prefect.server.api.server import create_app

    return create_app(ephemeral=ephemeral)


async def migrate_database() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()


def reports_completion(record: logging.LogRecord) -> bool:
    return record.msg == "Finished in state Completed()"


def quotes_multiline_failure(record: logging.LogRecord) -> bool:
    return bool(re.match(r"Finished in state Failed\(.*\\n", str(record.msg)))


def reports_pending_logs(record: logging.LogRecord) -> bool:
    return "Still processing items" in str(record.msg)
