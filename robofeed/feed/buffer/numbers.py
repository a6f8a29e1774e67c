"""Integers shared by a buffer's processes, each in a small locked file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from robofeed.support.files import locked

POSITION = "position"
"""The next position in the episode stream, where a restarted producer resumes."""
SERIAL = "serial"
"""The counter from which new `draw` numbers are derived."""
UNCLAIMED = "unclaimed"
"""Clean slots at the last count, minus the draws reserved since."""
FILES = (POSITION, SERIAL, UNCLAIMED)

_BYTES = 8


@dataclass
class Number:
    value: int


def create_numbers(buffer: Path) -> None:
    """Create the files now, so that updates work on a full disk."""
    for name in FILES:
        (buffer / name).write_bytes(bytes(_BYTES))


@contextmanager
def shared_number(buffer: Path, name: str) -> Iterator[Number]:
    """Lock a number, yield it, and write it back when the block ends."""
    with locked(buffer / name) as descriptor:
        try:
            number = Number(int.from_bytes(os.pread(descriptor, _BYTES, 0), "little"))
            yield number
            os.pwrite(descriptor, number.value.to_bytes(_BYTES, "little"), 0)
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def take_next(buffer: Path, name: str) -> int:
    with shared_number(buffer, name) as number:
        number.value += 1
    return number.value - 1
