"""The interface of a buffer's on-disk layout, for producers and consumers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from robofeed.feed.buffer.activity import Activity
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows

SlotRef = TypeVar("SlotRef")
Pieces = Sequence[bytes]

_MOST_PIECES = 1024


class DrawnSlot(NamedTuple):
    """A slot that this process has drawn."""

    file: str
    draw: int
    sample: Sample | None
    """None if it was damaged."""


class Layout(ABC, Generic[SlotRef]):
    """One process's access to a buffer's slots, which are numbered over the whole buffer."""

    packs_frames: bool
    """Whether slots hold encoded frames, so that raw ones must be encoded."""

    def __init__(self, buffer: Path, num_chunks: int, chunk_size: int) -> None:
        self.buffer = buffer
        self.chunks = range(num_chunks)
        self.chunk_size = chunk_size
        self.slots = num_chunks * chunk_size
        self.folders = [f"{buffer}/chunk_{chunk}" for chunk in self.chunks]

    def numbers(self, chunk: int) -> range:
        return range(chunk * self.chunk_size, (chunk + 1) * self.chunk_size)

    @abstractmethod
    def create(self, chunk: int) -> None:
        """Create a chunk of empty slots."""

    @abstractmethod
    def count_clean(self) -> int: ...

    @abstractmethod
    def count_unwritten(self) -> int:
        """Count the slots that use no disk space yet."""

    @abstractmethod
    def packer(self, windows: Windows) -> Callable[[int], Pieces]:
        """Return a function that serialises one step of this episode for `fill`."""

    @abstractmethod
    def vacancies(self, chunk: int, own: Activity, *, eager: bool) -> list[SlotRef]:
        """Repair a chunk and list its slots to fill. `eager` skips any grace period."""

    @abstractmethod
    def abandoned(self, own: Activity) -> list[SlotRef]:
        """List the slots that a producer claimed and will not finish."""

    @abstractmethod
    def fill(self, slot: SlotRef, own: Activity, pieces: Pieces) -> bool:
        """Claim a slot, write it and publish it. False if another process has it."""

    @abstractmethod
    def clean(self, chunk: int) -> list[int]: ...

    @abstractmethod
    def take(self, number: int) -> DrawnSlot | None:
        """Read a slot and mark it as drawn. None if it is not clean, or another process won."""

    @abstractmethod
    def drawn(self, chunk: int) -> list[SlotRef]:
        """List the slots that still hold a delivered sample."""

    @abstractmethod
    def reuse(self, slot: SlotRef, own: Activity) -> bool:
        """Make a drawn sample clean again, under a new `draw`."""


def list_names(folder: str) -> list[str]:
    """List a chunk's files. A deleted chunk counts as empty."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def overwrite(path: str, pieces: Pieces, *, create: bool = False) -> None:
    """Write in place, which reuses the file's pages and blocks."""
    descriptor = os.open(path, os.O_WRONLY | (os.O_CREAT if create else 0), 0o666)
    try:
        size, written = sum(map(len, pieces)), os.writev(descriptor, pieces[:_MOST_PIECES])
        if written < size:
            rest = memoryview(b"".join(pieces))[written:]
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        if os.lseek(descriptor, 0, os.SEEK_END) > size:
            os.ftruncate(descriptor, size)
    except OSError as error:
        error.filename = error.filename or path
        raise
    finally:
        os.close(descriptor)


def touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
