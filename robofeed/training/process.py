"""Run the training command, and end all its processes afterwards."""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from robofeed.errors import UsageError
from robofeed.training.output import JobLog

THIS_PYTHON = "{python}"
"""Placeholder in a command for robofeed's interpreter."""

GRACE_SECONDS = 10.0
"""How long a job has between SIGTERM and SIGKILL, to save its work."""

_POLL_SECONDS = 0.1
_SCAN_SECONDS = 2.0


class JobResult(NamedTuple):
    """How a job ended. A negative status is the signal that killed it."""

    status: int
    stopped: bool
    last_lines: Sequence[str]


def resolve_command(command: Sequence[str]) -> list[str]:
    """Fill in the interpreter, and refuse a command that cannot start."""
    if not command:
        raise UsageError(
            "There is no training command.",
            fix="Give one after `--`, or set `train.command` in the profile.",
        )
    words = [sys.executable if word == THIS_PYTHON else word for word in command]
    if shutil.which(words[0]) is None:
        raise UsageError(
            f"The training command '{words[0]}' was not found, or is not executable.",
            fix=f"Give its path, or {THIS_PYTHON} for the interpreter that runs robofeed.",
        )
    return words


def run_job(
    command: Sequence[str],
    *,
    environment: Mapping[str, str],
    log: Path,
    descriptors: Sequence[int] = (),
    should_stop: Callable[[], bool] = lambda: False,
    tick: Callable[[], None] = lambda: None,
) -> JobResult:
    """Run a command, copying its output to our stdout, stderr and the log."""
    with (
        log.open("ab") as file,
        closing(JobLog(file)) as job_log,
        subprocess.Popen(
            command,
            env={"PYTHONUNBUFFERED": "1", **os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        for pipe, ours in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, ours)
        tree = _ProcessTree(process)

        def relay(seconds: float = _POLL_SECONDS) -> bool:
            ready = selector.select(seconds)
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    job_log.add(key.fd, data)
                    with suppress(BrokenPipeError):  # A closed pager does not end a week's job.
                        key.data.buffer.write(data)
                        key.data.flush()
                else:
                    selector.unregister(key.fileobj)
            job_log.tick()
            return bool(ready)

        try:
            while process.poll() is None and not should_stop():
                relay()
                tick()
                tree.scan(_SCAN_SECONDS)
            stopped = process.poll() is None
        finally:
            tree.end(relay)
        deadline = time.monotonic() + 1
        while relay(0) and time.monotonic() < deadline:
            pass
    return JobResult(process.returncode, stopped, list(job_log.last_lines))


class _ProcessTree:
    """A job's process group, plus descendants that left it, such as torchrun's workers."""

    def __init__(self, leader: subprocess.Popen[bytes]) -> None:
        self._leader = leader
        self._members = {psutil.Process(leader.pid)}
        self._scanned = 0.0

    def scan(self, interval: float = 0.0) -> None:
        if time.monotonic() - self._scanned < interval:
            return
        self._scanned, living = time.monotonic(), set(filter(_is_running, self._members))
        for member in [member for member in living if _parent(member) not in living]:
            with suppress(psutil.NoSuchProcess):
                living.update(member.children(recursive=True))
        self._members = living

    def end(self, relay: Callable[[], object]) -> None:
        self.scan()
        self._signal(signal.SIGTERM)
        try:
            deadline = time.monotonic() + GRACE_SECONDS
            while any(map(_is_running, self._members)) and time.monotonic() < deadline:
                relay()
        finally:
            self.scan()
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)
        for member in self._members:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied, ProcessLookupError):
                if os.getpgid(member.pid) != self._leader.pid:
                    member.send_signal(number)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _parent(process: psutil.Process) -> psutil.Process | None:
    try:
        return process.parent()
    except psutil.NoSuchProcess:
        return None
