"""A job's output: every line in its log file, a copy for the terminal, and a digest for Prefect."""

import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue

_LONGEST_LINE = 1 << 16
_LINES_A_RECORD = 40
_LAST_LINES = 15
_BACKLOG_READS = 4096
_log = logging.getLogger(__name__)


class Lines:
    """Keeps the text after each line's last carriage return, so a progress bar is one line."""

    def __init__(self) -> None:
        self._unfinished: dict[int, bytes] = {}

    def add(self, stream: int, data: bytes) -> list[bytes]:
        *lines, rest = (self._unfinished.get(stream, b"") + data).split(b"\n")
        rest = rest[rest.rstrip(b"\r").rfind(b"\r") + 1 :]
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._unfinished[stream] = rest
        return [line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines]

    def finish(self) -> list[bytes]:
        begun = [stream for stream, rest in self._unfinished.items() if rest]
        return [line for stream in begun for line in self.add(stream, b"\n")]


class LogFile:
    """Appends lines. Those that the disk refuses are counted, and the gap is marked."""

    def __init__(self, file: Path) -> None:
        self._file = file.open("ab", buffering=0)
        self._lock = threading.Lock()
        self._gap = 0
        self.lost = 0
        self.last_lines: deque[str] = deque(maxlen=_LAST_LINES)

    def write(self, lines: list[bytes]) -> None:
        with self._lock:
            self.last_lines += map(_text, lines[-_LAST_LINES:])
            mark = f"\n[robofeed] {self._gap:,} lines were lost: this file could not be written.\n"
            if self._gap and not self._append(mark.encode()):
                self._gap = 0
            data = b"".join(line + b"\n" for line in lines)
            lost = len(lines) if self._gap else self._append(data).count(b"\n")
            self._gap, self.lost = self._gap + lost, self.lost + lost

    def _append(self, data: bytes) -> bytes:
        """Give what could not be written."""
        with suppress(OSError):
            while data:
                data = data[self._file.write(data) :]
        return data


class Echo:
    """Copies output into a pipe from a thread, so that a slow or absent reader delays nothing."""

    def __init__(self, descriptor: int) -> None:
        self._pipe = os.fdopen(descriptor, "wb")
        self._backlog: Queue[bytes] = Queue(_BACKLOG_READS)
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def write(self, data: bytes) -> None:
        if self._thread.is_alive():
            with suppress(Full):  # The log file has it.
                self._backlog.put_nowait(data)

    def close(self, seconds: float) -> None:
        if self._thread.is_alive():
            with suppress(Full):
                self._backlog.put(b"", timeout=seconds)
                self._thread.join(seconds)

    def _copy(self) -> None:
        with suppress(BrokenPipeError), self._pipe:
            while data := self._backlog.get():
                self._pipe.write(data)
                self._pipe.flush()


class LogDigest:
    """Logs lines in batches whose interval grows, so that a week makes a few thousand records."""

    def __init__(self) -> None:
        self._batch: deque[bytes] = deque(maxlen=_LINES_A_RECORD)
        self._unsent = 0
        self._started = self._sent = time.monotonic()

    def add(self, lines: list[bytes]) -> None:
        self._batch += lines
        self._unsent += len(lines)

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._sent >= max(1.0, (now - self._started) / 500):
            self.send()

    def send(self) -> None:
        if self._batch:
            skipped = self._unsent - len(self._batch)
            gap = [f"… {skipped:,} lines are only in log.txt"] if skipped else []
            _log.info(
                "%s", "\n".join([*gap, *map(_text, self._batch)]), extra={"to_terminal": False}
            )
        self._batch.clear()
        self._unsent, self._sent = 0, time.monotonic()


def _text(line: bytes) -> str:
    return line.decode(errors="replace").replace("\0", "")[:1000]
