"""Join robofeed's log to Prefect's, so that each fault is told once and with no traceback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prefect.context import FlowRunContext, TaskRunContext

from robofeed.errors import RobofeedError
from robofeed.tasks import prefect_internals

_RUN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs")
_RETOLD = (*_RUN_LOGGERS, "prefect.engine", "prefect.task_runner.dask")
"""What these report, a command reports in its own words."""


@cache
def send_to_runs() -> None:
    """Show what the library logs on the flow run or task run that is under way."""
    handler = prefect_internals.run_log_handler()
    handler.addFilter(lambda _: bool(TaskRunContext.get() or FlowRunContext.get()))
    ours = logging.getLogger("robofeed")
    ours.addHandler(handler)
    if ours.level == logging.NOTSET:
        ours.setLevel(logging.INFO)
    for name in _RUN_LOGGERS:
        logging.getLogger(name).addFilter(_is_not_our_traceback)
        logging.getLogger(name).addFilter(_with_no_quoted_fault)
    logging.getLogger("prefect.task_runs").addFilter(
        lambda record: not prefect_internals.reports_completion(record)  # The task's row says so.
    )


def _is_not_our_traceback(record: logging.LogRecord) -> bool:
    """The run's final state gives our message and its fix, which a traceback would only bury."""
    return not (record.exc_info and isinstance(record.exc_info[1], RobofeedError))


def _with_no_quoted_fault(record: logging.LogRecord) -> bool:
    """Prefect quotes a fault of several lines as one, just after the log has told it readably."""
    if prefect_internals.quotes_multiline_failure(record):
        record.msg, record.args = "Finished in state Failed()", ()
    return True


@contextmanager
def ending_with_the_fault() -> Iterator[None]:
    """End a failed run's log with the cause and the fix, also where a subflow met them."""
    try:
        yield
    except RobofeedError as fault:
        logging.getLogger(__name__).error("%s", fault, extra={"to_terminal": False})
        raise


def is_verbose() -> bool:
    """Tell whether the user has asked for every line, with PREFECT_LOGGING_LEVEL=DEBUG."""
    return logging.getLogger("prefect").isEnabledFor(logging.DEBUG)


def quiet_terminal() -> None:
    """Keep the terminal for a command's own lines, and for its dependencies' warnings."""
    if not is_verbose():
        for handler in logging.getLogger().handlers:
            handler.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    return (
        record.levelno >= logging.WARNING
        and record.name not in _RETOLD
        and not prefect_internals.reports_pending_logs(record)
    )
