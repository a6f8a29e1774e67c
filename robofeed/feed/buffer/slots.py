"""The slots of the native layout, and the renames that move them from state to state.

A slot is the file `SLOT.GENERATION.STATE` in its chunk's folder. Of several processes that
rename one file only one succeeds, and no name is ever used twice, so a rename is a claim:

    empty, dirty --claim--> writing-OWNER --publish--> clean (next generation) --take--> dirty
"""

import os
from typing import NamedTuple

from robofeed.feed.buffer.layout import list_names

EMPTY, WRITING, CLEAN, DIRTY = "empty", "writing-", "clean", "dirty"


class Slot(NamedTuple):
    """A slot as it was when its name was read."""

    folder: str
    number: int
    """Counted over the whole buffer."""
    generation: int
    state: str

    @classmethod
    def parse(cls, folder: str, name: str) -> "Slot | None":
        """Read a file's name; None if it is not a slot's."""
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
        """Rename the slot, perhaps into another generation; None if another process won."""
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
