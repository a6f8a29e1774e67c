"""Leave the files that a recorder or a copy is still writing for later."""

import logging
import time
from pathlib import Path

from robofeed.data.listing import Listing
from robofeed.errors import DataError
from robofeed.formats.base import Part
from robofeed.support.files import is_locked
from robofeed.support.text import counted

_log = logging.getLogger(__name__)


class NothingSettled(DataError):
    """Every file of a dataset is still being written."""


def settled(listing: Listing, seconds: float) -> Listing:
    """Keep the parts whose files are unlocked, and unchanged for this long."""
    if listing.format == "store":  # Its shards are whole from the moment that they appear.
        return listing
    latest = (time.time() - seconds) * 1e9

    def is_busy(part: Part) -> bool:
        young = any(file.modified_ns > latest for file in (part.file, *part.companions))
        return young or is_locked(Path(part.file.path))

    busy = {part.name for part in listing.parts if is_busy(part)}
    if busy and busy == {part.name for part in listing.parts}:
        raise NothingSettled(
            f"{listing.path}: every file is locked, or newer than `ingest.settle`.",
            fix="Run again once they are complete.",
        )
    if busy:
        files = counted(len(busy), "file")
        _log.info("%s: left %s for later, such as %s.", listing.name, files, min(busy))
    return listing.where(lambda part, _: part.name not in busy)
