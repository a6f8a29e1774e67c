"""Log a job's output: every line to the log file, and rate-limited to Prefect."""

import logging
import time
from collections import deque
from typing import BinaryIO

_LONGEST_LINE = 1 << 16
_LINES_A_RECORD = 40
_LAST_LINES = 15
_log = logging.getLogger(__name__)


class JobLog:
    """Keeps the text after each line's last carriage return, so a progress bar is one line.

    Lines go to the logger in batches whose interval grows with the job's age, so that a week of
    output makes a few thousand records.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._unfinished: dict[int, bytes] = {}
        self._batch: deque[str] = deque(maxlen=_LINES_A_RECORD)
        self._unsent = 0
        self._started = self._sent = time.monotonic()
        self.last_lines: deque[str] = deque(maxlen=_LAST_LINES)

    def add(self, stream: int, data: bytes) -> None:
        *lines, rest = (self._unfinished.get(stream, b"") + data).split(b"\n")
        rest = rest[rest.rstrip(b"\r").rfind(b"\r") + 1 :]
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._unfinished[stream] = rest
        for line in lines:
            self._keep(line)
        self._file.flush()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._sent >= max(1.0, (now - self._started) / 500):
            self._send()

    def close(self) -> None:
        for rest in filter(None, self._unfinished.values()):
            self._keep(rest)
        self._send()

    def _keep(self, line: bytes) -> None:
        shown = line.rstrip(b"\r").rpartition(b"\r")[2]
        self._file.write(shown + b"\n")
        text = shown.decode(errors="replace").replace("\0", "")[:1000]
        self._batch.append(text)
        self.last_lines.append(text)
        self._unsent += 1

    def _send(self) -> None:
        if self._batch:
            skipped = self._unsent - len(self._batch)
            gap = [f"… {skipped:,} lines are only in log.txt"] if skipped else []
            _log.info("%s", "\n".join([*gap, *self._batch]), extra={"to_terminal": False})
        self._batch.clear()
        self._unsent, self._sent = 0, time.monotonic()
