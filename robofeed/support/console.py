"""Terminal output: results on stdout, progress and logs on stderr."""

import errno
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from robofeed.support import text

_LOG_SECONDS = 10.0
_log = logging.getLogger("robofeed")


def printable(words: str) -> str:
    """Escape control characters, which a terminal would interpret."""
    hidden = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(hidden, lambda match: ascii(match[0])[1:-1], words)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "to_terminal", True):
            label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
            # Looked up each time, as a progress bar takes stderr over while it shows.
            with unless_closed(sys.stderr):
                print(f"{label}{printable(self.format(record))}", file=sys.stderr, flush=True)


@contextmanager
def unless_closed(stream: TextIO) -> Iterator[None]:
    """Write to a terminal, pipe or file in this block. If it is closed, discard its output."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # A disk may have room again later.
            discard(stream)


def discard(stream: TextIO) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def log_to_terminal() -> None:
    if not any(isinstance(handler, _StderrHandler) for handler in _log.handlers):
        _log.addHandler(_StderrHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False


def print_table(content: text.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    title, columns, rows = content
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(columns))
    for name in columns:
        heading, right = Text(name.lstrip(">")), name.startswith(">")
        table.add_column(heading, justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000, highlight=False)
    if title:
        console.print(Text(printable(title), style="bold"), soft_wrap=True)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")


@contextmanager
def progress(label: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `(done, total)` callback: a bar on a terminal, else periodic log lines."""
    if not sys.stderr.isatty():
        logged = time.monotonic()

        def log(done: int, total: int) -> None:
            nonlocal logged
            if time.monotonic() - logged >= _LOG_SECONDS:
                logged = time.monotonic()
                print(f"{printable(label)}: {done:,} of {total:,} {unit}", file=sys.stderr)

        yield log
        return

    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), MofNCompleteColumn(), unit, TimeRemainingColumn())
    terminal = Console(file=sys.stderr, soft_wrap=True)
    with Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
