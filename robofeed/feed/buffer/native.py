"""The native layout: a slot is one file, and every change of its state is a rename."""

import errno
import os
from array import array
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from robofeed.feed.buffer.activity import Activity, is_alive
from robofeed.feed.buffer.layout import DrawnSlot, Layout, Pieces, list_names, overwrite, touch
from robofeed.feed.buffer.numbers import SERIAL, shared_number, take_next
from robofeed.feed.buffer.record import read_sample, sample_encoder, stamp
from robofeed.feed.buffer.slots import CLEAN, DIRTY, EMPTY, WRITING, Slot, list_slots
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows

_CLEAN_SUFFIX = f".{CLEAN}"
_GUESSES = 6
"""Generations to probe by name before the far slower directory listing."""
_DRAWS_A_SERIAL = 1 << 38
_LISTINGS_TO_MISS = 3


class NativeLayout(Layout[Slot]):
    packs_frames = True

    def create(self, chunk: int) -> None:
        folder = self.folders[chunk]
        os.makedirs(folder, exist_ok=True)
        for number in self.numbers(chunk):
            touch(Slot(folder, number, 0, EMPTY).path)

    def count_clean(self) -> int:
        return self._count(CLEAN)

    def count_unwritten(self) -> int:
        return max(0, self.slots - self._count(CLEAN, DIRTY))

    def packer(self, windows: Windows) -> Callable[[int], Pieces]:
        encode = sample_encoder(windows.template, windows.settings)
        return lambda step: encode(windows.at(step))

    def vacancies(self, chunk: int, own: Activity, *, eager: bool) -> list[Slot]:
        folder, numbers = self.folders[chunk], self.numbers(chunk)
        if not os.path.isdir(folder):
            os.stat(self.buffer / SERIAL)  # Raises if the whole buffer is being deleted.
            Path(folder).mkdir(exist_ok=True)
        names = list_names(folder)
        present = {name.partition(".")[0] for name in names}
        whole = len(names) == len(numbers) and present.issuperset(map(str, numbers))
        if whole:
            parsed = (Slot.parse(folder, n) for n in names if not n.endswith(_CLEAN_SUFFIX))
            slots = [slot for slot in parsed if slot]
            whole = len(slots) + _count_in(names, CLEAN) == len(numbers)
        if not whole:
            self._repair(chunk, own)
            slots = [slot for slot in list_slots(folder, numbers) if slot.state != CLEAN]
        return [slot for slot in slots if slot.owner is None or self._is_stale(slot, own)]

    def abandoned(self, own: Activity) -> list[Slot]:
        claims = (
            Slot.parse(folder, name)
            for folder in self.folders
            for name in list_names(folder)
            if WRITING in name
        )
        return [slot for slot in claims if slot and self._is_stale(slot, own)]

    def fill(self, slot: Slot, own: Activity, pieces: Pieces) -> bool:
        taken_over = slot.owner is not None
        claim = slot.move(WRITING + own.name, self._new_generation() if taken_over else None)
        if claim is None:
            return False
        try:  # Whatever else goes wrong, the claim stays, and is found as a stale one.
            if taken_over:
                _detach(claim)
            overwrite(claim.path, [self._stamp(claim), *pieces])
        except FileNotFoundError:
            return False  # Another producer presumed this one dead, and took the slot.
        except OSError:
            if not taken_over:  # No one else has the file open, so it can serve again.
                claim.move(EMPTY, claim.generation + 1)
            raise
        return claim.move(CLEAN, claim.generation + 1) is not None

    def clean(self, chunk: int) -> list[int]:
        slots = list_slots(self.folders[chunk], self.numbers(chunk))
        clean = [slot for slot in slots if slot.state == CLEAN]
        for slot in (*slots, *clean):  # Of two files for one slot, the clean one counts.
            self._generations[slot.number] = slot.generation + (slot.state != CLEAN)
        return [slot.number for slot in clean]

    def take(self, number: int) -> DrawnSlot | None:
        """Read the slot's state from disk, never a cache, so that draws stay uniform."""
        chunk, expected = number // self.chunk_size, self._generations[number]
        stem = f"{self.folders[chunk]}/{number}"
        for generation in range(expected, expected + _GUESSES):
            if taken := self._take(stem, number, generation):
                return taken
            before = f"{stem}.{generation - 1}.{DIRTY}"
            if os.access(before, os.F_OK) or (
                generation == 1 and os.access(f"{stem}.0.{EMPTY}", os.F_OK)
            ):
                self._generations[number] = generation
                return None
        if number not in self.clean(chunk):
            return None
        return self._take(stem, number, self._generations[number])

    def drawn(self, chunk: int) -> list[Slot]:
        slots = list_slots(self.folders[chunk], self.numbers(chunk))
        return [slot for slot in slots if slot.state == DIRTY]

    def reuse(self, slot: Slot, own: Activity) -> bool:
        claim = slot.move(WRITING + own.name)
        if claim is None:
            return False
        try:
            with open(claim.path, "r+b") as opened:
                opened.write(self._stamp(claim))
        except FileNotFoundError:
            return False
        return claim.move(CLEAN, claim.generation + 1) is not None

    @cached_property
    def _generations(self) -> "array[int]":
        """For each slot, the generation in which it is next expected to be clean."""
        return array("q", [1]) * self.slots

    def _take(self, stem: str, number: int, generation: int) -> DrawnSlot | None:
        file, draw = f"{stem}.{generation}.{CLEAN}", generation * self.slots + number
        try:
            sample = _read(file, draw)
            # Read first, claim second: if the rename succeeds, no one wrote during the read.
            os.rename(file, f"{stem}.{generation}.{EMPTY if sample is None else DIRTY}")
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return None
            raise
        self._generations[number] = generation + 1
        return DrawnSlot(file, draw, sample)

    def _stamp(self, claim: Slot) -> bytes:
        return stamp((claim.generation + 1) * self.slots + claim.number)

    def _count(self, *states: str) -> int:
        listings = map(list_names, self.folders)
        return sum(_count_in(names, state) for names in listings for state in states)

    def _is_stale(self, slot: Slot, own: Activity) -> bool:
        return slot.owner == own.name or not is_alive(self.buffer, str(slot.owner))

    def _new_generation(self) -> int:
        return self._generation_of(take_next(self.buffer, SERIAL) + 1)

    def _generation_of(self, serial: int) -> int:
        """Return a generation far from any in use, so that a slot's names never collide."""
        return serial * (_DRAWS_A_SERIAL // self.slots)

    def _repair(self, chunk: int, own: Activity) -> None:
        """Recreate missing slots, and delete a slot's duplicate file once it is unused."""
        folder, numbers = self.folders[chunk], self.numbers(chunk)
        with shared_number(self.buffer, SERIAL) as serial:  # Also keeps other repairs out.
            missing, files = set(numbers), defaultdict(list)
            for _ in range(_LISTINGS_TO_MISS):
                slots = list_slots(folder, numbers)
                if not (missing := missing - {slot.number for slot in slots}):
                    break
            for slot in slots:
                files[slot.number].append(slot)
            for twins in (twins for twins in files.values() if len(twins) > 1):
                # Names are never reused, so files that still exist are true duplicates.
                twins = [slot for slot in set(twins) if os.access(slot.path, os.F_OK)]
                idle = [
                    slot
                    for slot in twins
                    if slot.state != CLEAN and (slot.owner is None or self._is_stale(slot, own))
                ]
                for slot in sorted(idle)[: len(twins) - 1]:
                    with suppress(FileNotFoundError):
                        os.unlink(slot.path)
                        own.counts["repaired"] += 1
            if missing:
                serial.value += 1
            for number in missing:
                touch(Slot(folder, number, self._generation_of(serial.value), EMPTY).path)
                own.counts["repaired"] += 1
        for name in list_names(folder):
            if name.startswith(".") and name.endswith(".partial"):
                claim = Slot.parse(folder, name[1:].removesuffix(".partial"))
                if claim and self._is_stale(claim, own):
                    Path(folder, name).unlink(missing_ok=True)


def _count_in(names: list[str], state: str) -> int:
    return "/".join([*names, ""]).count(f".{state}/")


def _detach(claim: Slot) -> None:
    """Replace a stolen claim's file, so that its old owner cannot write to it."""
    spare = f"{claim.folder}/.{os.path.basename(claim.path)}.partial"
    touch(spare)
    os.replace(spare, claim.path)


def _read(file: str, draw: int) -> Sample | None:
    """Read a slot. An I/O error counts as a damaged sample."""
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return read_sample(descriptor, draw)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return None
    finally:
        os.close(descriptor)
