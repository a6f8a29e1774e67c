"""Where an episode of a `link` store has its frames: in its source, which must not change."""

from typing import NamedTuple

from robofeed.formats.base import Entry, Part, Recording

LINK_FIX = (
    "Run the conversion again, from where the source now is. If episodes were deleted from it, "
    "convert into a new folder."
)


class Link(NamedTuple):
    """An episode of the source."""

    part: Part
    entry: Entry

    def open(self) -> Recording:
        """Open it, unless a file has changed since the store was opened."""
        self.part.file.check_unchanged()
        self.part.check_unchanged()
        return self.part.read(self.entry)
