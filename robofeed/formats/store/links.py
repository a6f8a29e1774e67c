"""Where the frames of a `link` store lie: in its source, which must be as it was converted."""

from pathlib import Path
from typing import NamedTuple

from robofeed.errors import DataError, RobofeedError
from robofeed.formats.base import Entry, Part, Recording
from robofeed.formats.store.index import Index
from robofeed.formats.store.manifest import Manifest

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
        for file in self.part.companions:
            if file.size >= 0:
                file.check_unchanged()
        return self.part.read(self.entry)


def find_links(
    store: Path, manifest: Manifest, episodes: Index
) -> tuple[dict[str, Link], DataError | None]:
    """Find the episodes that are unchanged in the source, and give the fault if one is not."""
    from robofeed.formats.detect import find_dataset  # That package imports this one.

    nested = any("/" in stored.row.part for stored in episodes)
    try:
        found = find_dataset(manifest.source, manifest.format, nested=nested)
        parts = found.scan(manifest.recipe.get("episodes")).parts
    except RobofeedError as fault:
        message = f"{store}: this store links to frames that cannot be read. {fault.message}"
        return {}, DataError(message, fix=LINK_FIX)
    links = {
        entry.id: Link(part, entry)
        for part in parts
        for entry in part.entries
        if (stored := episodes.get(entry.id)) and stored.row.fingerprint == part.fingerprint
    }
    stale = list(dict.fromkeys(s.row.part for s in episodes if s.row.id not in links))
    if not stale:
        return links, None
    return links, DataError(
        f"{store}: this store links to frames in {manifest.source}, where {len(stale)} file(s) "
        f"have changed or gone since the conversion, such as {stale[0]}.",
        fix=LINK_FIX,
    )
