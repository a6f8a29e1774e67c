"""Which files a buffer's samples may come from, so that none outlives its recording unnoticed."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from robofeed.feed.plan import Plan
from robofeed.formats.base import Part
from robofeed.images.frames import Array
from robofeed.support.files import hash_text, locked, staged

FILE = "sources"
LOCK = ".sources.lock"

Parts = Mapping[str, Iterable[Part]]
"""By dataset."""


def parts_of(plan: Plan) -> Parts:
    return {survey.name: survey.parts for survey in plan.surveys}


def count_outdated(buffer: Path, parts: Parts) -> int:
    """Count the files that the buffer drew on and that have since changed or gone."""
    return len(np.setdiff1d(_recorded(buffer), _hashes(parts)))


def record(buffer: Path, parts: Parts) -> int:
    """Add the files that are about to be drawn on, and count as `count_outdated` does."""
    present = np.unique(_hashes(parts))
    with locked(buffer / LOCK):
        before = _recorded(buffer)
        after = np.union1d(before, present)
        if len(after) > len(before):
            with staged(buffer / FILE) as draft:
                after.astype("<u8").tofile(draft)
    return len(after) - len(present)


def _recorded(buffer: Path) -> Array:
    file = buffer / FILE
    return np.fromfile(file, "<u8") if file.exists() else np.empty(0, "<u8")


def _hashes(parts: Parts) -> Array:
    texts = (f"{name}/{part.fingerprint}" for name, own in parts.items() for part in own)
    return np.fromiter(map(hash_text, texts), "<u8")
