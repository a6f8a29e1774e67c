"""Run the training command, and end all its processes afterwards."""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from robofeed.errors import UsageError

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


def resolve_command(command: Sequence[str], directory: Path) -> list[str]:
    """Fill in the interpreter, and refuse a command that cannot start."""
    if not command:
        raise UsageError(
            "There is no training command.",
            fix="Give one after `--`, or set `train.command` in the profile.",
        )
    words = [sys.executable if word == THIS_PYTHON else word for word in command]
    if shutil.which(directory / words[0] if "/" in words[0] else words[0]) is None:
        raise UsageError(
            f"The training command '{words[0]}' was not found, or is not executable.",
            fix=f"Give its path, or {THIS_PYTHON} for the interpreter that runs robofeed.",
        )
    return words


def run_job(
    command: Sequence[str],
    *,
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    on_start: Callable[[int], None],
    on_output: Callable[[int, bytes], None],
    should_stop: Callable[[], bool],
) -> JobResult:
    """Run a command to its end. `on_output` is given 1 or 2, for stdout or stderr, and the data."""
    with (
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
        for stream, pipe in enumerate((process.stdout, process.stderr), 1):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, stream)
        tree = ProcessTree(process.pid)
        try:
            on_start(process.pid)
            while process.poll() is None and not should_stop():
                relay(selector, on_output)
                tree.scan(_SCAN_SECONDS)
            stopped = process.poll() is None
        finally:
            tree.end(lambda: relay(selector, on_output))
        deadline = time.monotonic() + 1
        while relay(selector, on_output, 0) and time.monotonic() < deadline:
            pass
    return JobResult(process.returncode, stopped)


def relay(
    pipes: selectors.BaseSelector,
    on_output: Callable[[int, bytes], None],
    seconds: float = _POLL_SECONDS,
) -> bool:
    """Pass on what some pipes hold, and tell whether there was anything."""
    ready = pipes.select(seconds)
    for key, _ in ready:
        if data := os.read(key.fd, 1 << 16):
            on_output(key.data, data)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)


class ProcessTree:
    """A job's process group, plus descendants that left it, such as torchrun's workers."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._members = {psutil.Process(leader)}
        self._scanned = 0.0

    def scan(self, interval: float = 0.0) -> None:
        if time.monotonic() - self._scanned < interval:
            return
        self._scanned, living = time.monotonic(), set(filter(is_running, self._members))
        for member in [member for member in living if _parent(member) not in living]:
            with suppress(psutil.NoSuchProcess):
                living.update(member.children(recursive=True))
        self._members = living

    def end(self, relay: Callable[[], object]) -> None:
        self.scan()
        self._signal(signal.SIGTERM)
        try:
            deadline = time.monotonic() + GRACE_SECONDS
            while any(map(is_running, self._members)) and time.monotonic() < deadline:
                relay()
        finally:
            self.scan()
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, number)
        for member in self._members:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied, ProcessLookupError):
                if os.getpgid(member.pid) != self._leader:
                    member.send_signal(number)


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _parent(process: psutil.Process) -> psutil.Process | None:
    try:
        return process.parent()
    except psutil.NoSuchProcess:
        return None
