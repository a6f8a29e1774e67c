"""Integers shared by a buffer's processes, each in a small locked file."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

POSITION = "position"
"""The next position in the episode stream, where a restarted producer resumes."""
SERIAL = "serial"
"""The counter from which new `draw` numbers are derived."""
UNCLAIMED = "unclaimed"
"""Clean slots at the last count, minus the draws reserved since."""
FILES = (POSITION, SERIAL, UNCLAIMED)

_BYTES = 8
_STUCK_SECONDS = 2.0
_stuck: set[tuple[str, int]] = set()
"""The locks that this process has given up waiting for, until it next finds them free."""


@dataclass
class Number:
    value: int
    is_locked: bool = True


def create_numbers(buffer: Path) -> None:
    """Create the files now, so that updates work on a full disk."""
    for name in FILES:
        (buffer / name).write_bytes(bytes(_BYTES))


@contextmanager
def shared_number(buffer: Path, name: str, *, wait: bool = True) -> Iterator[Number]:
    """Lock a number, yield it, and write it back when the block ends.

    Unless `wait`, it does without a lock whose holder seems to be suspended.
    """
    descriptor = os.open(buffer / name, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if wait:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        is_locked = wait or lock_unless_stuck(descriptor, fcntl.LOCK_EX, f"{buffer}/{name}")
        number = Number(int.from_bytes(os.pread(descriptor, _BYTES, 0), "little"), is_locked)
        yield number
        os.pwrite(descriptor, number.value.to_bytes(_BYTES, "little"), 0)
    finally:
        # Closing is not enough if another thread has forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def lock_unless_stuck(descriptor: int, mode: int, file: str) -> bool:
    """Take a lock that is only ever held briefly. False if its holder seems to be suspended."""
    started = time.monotonic()
    while True:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if (file, mode) in _stuck or (waited := time.monotonic() - started) >= _STUCK_SECONDS:
                _stuck.add((file, mode))
                return False
            time.sleep(1e-4 + waited / 8)
        else:
            _stuck.discard((file, mode))
            return True


def take_next(buffer: Path, name: str) -> int:
    with shared_number(buffer, name) as number:
        number.value += 1
    return number.value - 1


def next_draw(buffer: Path) -> int:
    """Give a new draw number: the serial's next or, past a suspended consumer, a random one."""
    with shared_number(buffer, SERIAL, wait=False) as number:
        number.value += number.is_locked
    return number.value - 1 if number.is_locked else 1 << 62 | secrets.randbits(62)
