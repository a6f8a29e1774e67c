"""Slot file names in the native layout, and their state transitions.

A slot is the file `SLOT.GENERATION.STATE` in its chunk's folder. Only one process can rename a
file, and no name is used twice, so a rename is an atomic claim:

    empty, dirty --claim--> writing-OWNER --publish--> clean (next generation) --take--> dirty
"""

import os
from typing import NamedTuple

from robofeed.feed.buffer.layout import list_names

EMPTY, WRITING, CLEAN, DIRTY = "empty", "writing-", "clean", "dirty"


class Slot(NamedTuple):
    """A slot's parsed file name."""

    folder: str
    number: int
    """Index in the whole buffer."""
    generation: int
    state: str

    @classmethod
    def parse(cls, folder: str, name: str) -> "Slot | None":
        """Parse a file name; None if it is not a slot's."""
        number, _, rest = name.partition(".")
        generation, _, state = rest.partition(".")
        known = state in (CLEAN, DIRTY, EMPTY) or (state.startswith(WRITING) and "." not in state)
        if not (known and number.isdecimal() and generation.isdecimal()):
            return None
        return cls(folder, int(number), int(generation), state)

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.number}.{self.generation}.{self.state}"

    @property
    def owner(self) -> str | None:
        return self.state.removeprefix(WRITING) if self.state.startswith(WRITING) else None

    def move(self, state: str, generation: int | None = None) -> "Slot | None":
        """Rename to a new state and generation; None if another process renamed it first."""
        generation = self.generation if generation is None else generation
        moved = Slot(self.folder, self.number, generation, state)
        try:
            os.rename(self.path, moved.path)
        except FileNotFoundError:
            return None
        return moved


def list_slots(folder: str, numbers: range) -> list[Slot]:
    """List a chunk's slots. One that is renamed meanwhile may be missed, or be listed twice."""
    slots = (Slot.parse(folder, name) for name in list_names(folder))
    return [slot for slot in slots if slot and slot.number in numbers]
