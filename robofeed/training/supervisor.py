"""Run a job and its refill to their end, needing no server, no terminal and no parent."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robofeed.errors import RobofeedError, explain_os_error
from robofeed.hardware.monitor import GpuMonitor
from robofeed.profile import Profile, load_profile
from robofeed.training.feeding import refilling
from robofeed.training.output import Echo, Lines, LogFile
from robofeed.training.process import JobResult, run_job
from robofeed.training.record import RunFolder, identity, now
from robofeed.training.starvation import FeedWatch

_ECHO_SECONDS = 30.0
_SAVE_SECONDS = 24 * 3600.0
"""How long the end of a run waits for room on the disk."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """What a supervisor is given beside the run's folder. The numbers are descriptors."""

    folder: str
    n_workers: int | None
    gpus: Sequence[str]
    leases: Sequence[int]
    lock: int
    echoes: Sequence[int]
    """The pipes for copies of the job's stdout and stderr."""


class Supervisor(logging.Handler):
    """As a log handler, it puts the refill's messages among the job's."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        self.stop = threading.Event()
        self.folder = RunFolder(Path(assignment.folder))
        self._given = assignment
        self._lines, self._file = Lines(), LogFile(self.folder.log_file)
        self._echoes = list(map(Echo, assignment.echoes))
        self._unsaved: dict[str, Any] = {}

    def run(self) -> None:
        """Run the job and record its end. SIGTERM stops it, and SIGINT after that kills it."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        signal.signal(signal.SIGHUP, lambda *_: None)
        logging.getLogger("robofeed").addHandler(self)
        logging.getLogger("robofeed").setLevel(logging.INFO)
        self._note(state="running", process=identity(os.getpid()))
        monitor, started = GpuMonitor(self._given.gpus), time.monotonic()
        try:
            with self._leases():
                ending = self._attend(monitor)
        except KeyboardInterrupt:
            ending = {"state": "stopped", "status": -signal.SIGKILL}
        except (OSError, RobofeedError) as error:
            fault = explain_os_error(error) if isinstance(error, OSError) else error
            ending = {"state": "failed", "error": str(fault)}
        self._file.write(self._lines.finish())
        self._unsaved |= ending | {
            "ended": now(),
            "seconds": round(time.monotonic() - started, 1),
            "gpus": self._given.gpus,
            "lost_log_lines": self._file.lost,
            "last_lines": list(self._file.last_lines),
        }
        self._save(monitor)
        os.close(self._given.lock)
        for echo in self._echoes:
            echo.close(_ECHO_SECONDS)

    def emit(self, record: logging.LogRecord) -> None:
        text = f"[robofeed] {self.format(record)}\n".encode(errors="backslashreplace")
        self._file.write(text.splitlines())
        if record.levelno > logging.INFO:
            self._echoes[1].write(text)

    def _attend(self, monitor: GpuMonitor) -> dict[str, Any]:
        profile = load_profile(self.folder.profile_file)
        feed = FeedWatch(profile, self.folder.path)
        with ExitStack() as beside:
            if profile.feed == "buffer":
                beside.enter_context(refilling(self.folder, profile, self._given.n_workers))
            beside.enter_context(monitor)
            for tries in range(1, profile.train.retries + 2):
                if self.stop.is_set():
                    return {"state": "stopped"}
                self._note(tries=tries)
                status, stopped = self._try(profile, feed)
                if stopped or not status:
                    break
                if tries <= profile.train.retries:
                    _log.warning("The job ended with status %d. Starting it again.", status)
            verdict, starved = feed.verdict(monitor.summary())
        state = "stopped" if stopped else "failed" if status else "completed"
        return {"state": state, "status": status, "feed": verdict, "starved": starved}

    def _try(self, profile: Profile, feed: FeedWatch) -> JobResult:
        def should_stop() -> bool:
            with suppress(OSError):  # Only the report on waiting depends on it.
                feed.tick()
            self._note()
            return self.stop.is_set()

        environment = dict(self.folder.environment)
        if "count" in profile.preflight.gpus.model_fields_set:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self._given.gpus)
        return run_job(
            self.folder.read()["command"],
            environment=environment,
            descriptors=self._given.leases,
            on_start=lambda pid: self._note(job=identity(pid)),
            on_output=self._on_output,
            should_stop=should_stop,
        )

    @contextmanager
    def _leases(self) -> Iterator[None]:
        try:
            yield
        finally:
            for descriptor in self._given.leases:
                os.close(descriptor)

    def _on_output(self, stream: int, data: bytes) -> None:
        self._file.write(self._lines.add(stream, data))
        self._echoes[stream - 1].write(data)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.stop.is_set() and number == signal.SIGINT:
            signal.signal(number, signal.SIG_IGN)
            raise KeyboardInterrupt
        self.stop.set()

    def _note(self, **facts: Any) -> None:
        """Record some facts now or, if the disk refuses, at a later call."""
        self._unsaved |= facts
        if self._unsaved:
            with suppress(OSError):
                self.folder.note(**self._unsaved)
                self._unsaved = {}

    def _save(self, monitor: GpuMonitor) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        deadline = time.monotonic() + _SAVE_SECONDS
        while True:
            try:
                monitor.save(self.folder.path)
                self._file.write([])
                self.folder.note(**self._unsaved)
                return
            except OSError as error:
                if isinstance(error, FileNotFoundError) or time.monotonic() > deadline:
                    raise
                time.sleep(1)
