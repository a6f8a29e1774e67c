"""RDT's layout: two files per slot, dirty bits per chunk, and a lock file for each.

Our processes hold both locks of a slot while they read or write it and flip its bit, so they
deliver each sample once. RDT's own processes do not.
"""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from robofeed.feed.buffer import rdt_record
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.buffer.layout import DrawnSlot, Layout, Pieces, list_names, overwrite, touch
from robofeed.feed.buffer.numbers import SERIAL, lock_unless_stuck, next_draw
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows

BITS = "dirty_bit"

_CLEAN, _DIRTY = 0, 1
_GRACE_SECONDS = 0.5
"""Delay before refilling a dirty slot: RDT's consumer marks a slot before reading it."""


def is_rdt_file(name: str) -> bool:
    return bool(re.fullmatch(rf"({BITS}|json_content_\d+\.json|sample_\d+\.npz)(\.lock)?", name))


class RdtLayout(Layout[int]):
    packs_frames = False

    def __init__(self, buffer: Path, num_chunks: int, chunk_size: int) -> None:
        super().__init__(buffer, num_chunks, chunk_size)
        self.rates: Mapping[str, float] = {}
        """Each dataset's control rate, which RDT's producer does not record."""
        self._noticed: dict[int, dict[int, tuple[float, int]]] = {}
        """By chunk and dirty slot: when it was first seen dirty, and its mtime."""

    def create(self, chunk: int) -> None:
        os.makedirs(self.folders[chunk], exist_ok=True)
        self._repair(chunk)

    def count_clean(self) -> int:
        return sum(self._bits(chunk).count(_CLEAN) for chunk in self.chunks)

    def count_unwritten(self) -> int:
        written = sum(n.endswith(".npz") for folder in self.folders for n in list_names(folder))
        return max(0, self.slots - written)

    def packer(self, windows: Windows) -> Callable[[int], Pieces]:
        return rdt_record.packer(windows)

    def vacancies(self, chunk: int, own: Activity, *, eager: bool) -> list[int]:
        bits, now = self._bits(chunk), time.monotonic()
        if len(bits) != self.chunk_size:  # Deleted, or cut short by a kill of RDT's consumer.
            os.stat(self.buffer / SERIAL)  # Raises if the whole buffer is being deleted.
            Path(self.folders[chunk]).mkdir(exist_ok=True)
            own.counts["repaired"] += self._repair(chunk)
            bits = self._bits(chunk)
        before, noticed, ripe = self._noticed.get(chunk, {}), {}, []
        for number in self._having(chunk, bits, _DIRTY) if _DIRTY in bits else ():
            written = self._written(number)
            since, was = before.get(number, (now, written))
            if was != written:
                since = now
            noticed[number] = since, written
            if eager or not written or now - since >= _GRACE_SECONDS:
                ripe.append(number)
        self._noticed[chunk] = noticed
        return ripe

    def abandoned(self, own: Activity) -> list[int]:
        """List the never-written slots. A claim is only a lock, so it leaves no trace."""
        dirty = (n for chunk in self.chunks for n in self.vacancies(chunk, own, eager=True))
        return [number for number in dirty if not self._written(number)]

    def fill(self, slot: int, own: Activity, pieces: Pieces) -> bool:
        _, written = self._noticed.get(slot // self.chunk_size, {}).pop(slot, (0, -1))
        with self._holding(slot, fcntl.LOCK_EX) as held:
            if not held or self._written(slot) != written or self._is_clean(slot):
                return False
            try:
                for file, content in zip(self._files(slot), pieces, strict=True):
                    overwrite(file, [content], create=True)
            except OSError:
                self._discard(slot)  # Or a new JSON could be reused with the old arrays.
                raise
            self._flip(slot, _CLEAN)
            return True

    def clean(self, chunk: int) -> list[int]:
        return self._having(chunk, self._bits(chunk), _CLEAN)

    def take(self, number: int) -> DrawnSlot | None:
        if not self._is_clean(number):
            return None
        with self._holding(number, fcntl.LOCK_SH) as held:
            if not held:
                return None
            sample, written = self.peek(number), self._written(number)
            # RDT's producer marks a chunk clean before it fills it, so no file is no damage.
            if not self._flip(number, _DIRTY) or not written:
                return None
        return DrawnSlot(self._files(number)[1], next_draw(self.buffer), sample)

    def peek(self, number: int) -> Sample | None:
        """Read a slot without drawing it. None if it is absent or damaged."""
        try:
            text, archive = (Path(file).read_bytes() for file in self._files(number))
        except FileNotFoundError:
            return None
        return rdt_record.decode_sample(text, archive, self.rates)

    def drawn(self, chunk: int) -> list[int]:
        return [n for n in self._having(chunk, self._bits(chunk), _DIRTY) if self._written(n)]

    def reuse(self, slot: int, own: Activity) -> bool:
        with self._holding(slot, fcntl.LOCK_EX) as held:
            if not held:
                return False
            # The arrays are written last: if they are the older, a producer died between the two.
            text, archive = map(_modified, self._files(slot))
            return 0 < text <= archive and self._flip(slot, _CLEAN)

    def _files(self, number: int) -> tuple[str, str]:
        chunk, item = divmod(number, self.chunk_size)
        folder = self.folders[chunk]
        return f"{folder}/json_content_{item}.json", f"{folder}/sample_{item}.npz"

    def _written(self, number: int) -> int:
        return _modified(self._files(number)[1])

    def _discard(self, number: int) -> None:
        for file in self._files(number):
            Path(file).unlink(missing_ok=True)

    def _having(self, chunk: int, bits: bytes, bit: int) -> list[int]:
        return [n for n, found in zip(self.numbers(chunk), bits, strict=False) if found == bit]

    def _is_clean(self, number: int) -> bool:
        chunk, item = divmod(number, self.chunk_size)
        return self._bits(chunk)[item : item + 1] == bytes([_CLEAN])

    def _bits(self, chunk: int) -> bytes:
        file = f"{self.folders[chunk]}/{BITS}"
        try:
            with _lock(file, fcntl.LOCK_SH), open(file, "rb", buffering=0) as opened:
                return opened.read()
        except FileNotFoundError:
            return b""

    def _flip(self, number: int, bit: int) -> bool:
        """Set a slot's bit, and return whether it changed."""
        chunk, item = divmod(number, self.chunk_size)
        file = f"{self.folders[chunk]}/{BITS}"
        try:
            with _lock(file, fcntl.LOCK_EX), open(file, "r+b", buffering=0) as opened:
                if os.pread(opened.fileno(), 1, item) != bytes([1 - bit]):
                    return False
                return os.pwrite(opened.fileno(), bytes([bit]), item) == 1
        except FileNotFoundError:
            return False

    def _repair(self, chunk: int) -> bool:
        """Mark all slots dirty if the bit file has the wrong size: any may have been drawn."""
        file = f"{self.folders[chunk]}/{BITS}"
        with _lock(file, fcntl.LOCK_EX):
            touch(file)
            if broken := os.path.getsize(file) != self.chunk_size:
                overwrite(file, [bytes([_DIRTY]) * self.chunk_size])
        return broken

    @contextmanager
    def _holding(self, number: int, mode: int) -> Iterator[bool]:
        """Try to take both locks of a slot; yield whether that succeeded."""
        with ExitStack() as locks:
            try:
                for file in self._files(number):
                    locks.enter_context(_lock(file, mode | fcntl.LOCK_NB))
                held = True
            except (BlockingIOError, FileNotFoundError):
                held = False
            yield held


@contextmanager
def _lock(file: str, mode: int) -> Iterator[None]:
    """Lock `FILE.lock`, creating it: RDT's readers need it but never create it."""
    access = os.O_RDWR if mode & fcntl.LOCK_EX else os.O_RDONLY
    descriptor = os.open(f"{file}.lock", access | os.O_CREAT, 0o666)
    try:
        if mode & fcntl.LOCK_NB:
            fcntl.flock(descriptor, mode)
        else:  # A chunk's bits, of which a write changes one byte, so they can do without.
            lock_unless_stuck(descriptor, mode, file)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Also for a child that was forked meanwhile.
    finally:
        os.close(descriptor)


def _modified(file: str) -> int:
    try:
        return os.stat(file).st_mtime_ns
    except FileNotFoundError:
        return 0
