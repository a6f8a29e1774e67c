"""Record which files a buffer's samples came from, to notice when one changes or goes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from robofeed.data.table import EpisodeTable
from robofeed.images.frames import Array
from robofeed.support.files import hash_text, locked, staged

FILE = "sources"
LOCK = ".sources.lock"


def count_outdated(buffer: Path, tables: Iterable[EpisodeTable]) -> int:
    """Count the files that the buffer drew on and that have since changed or gone."""
    return len(np.setdiff1d(_recorded(buffer), _hashes(tables)))


def record(buffer: Path, tables: Iterable[EpisodeTable]) -> int:
    """Add the files that are about to be drawn on, and count as `count_outdated` does."""
    present = _hashes(tables)
    with locked(buffer / LOCK):
        before = _recorded(buffer)
        after = np.union1d(before, present[:, 0])
        if len(after) > len(before):
            with staged(buffer / FILE) as draft:
                after.astype("<u8").tofile(draft)
    return len(np.setdiff1d(after, present))


def _recorded(buffer: Path) -> Array:
    file = buffer / FILE
    return np.fromfile(file, "<u8") if file.exists() else np.empty(0, "<u8")


def _hashes(tables: Iterable[EpisodeTable]) -> Array:
    """Hash each file's hint, and its fingerprint, which is what the first release recorded."""
    parts = ((table.name, ref.part) for table in tables for ref in table)
    pairs = ((hash_text(f"{n}/{p.hint}"), hash_text(f"{n}/{p.fingerprint}")) for n, p in parts)
    return np.fromiter(pairs, ("<u8", 2))
