"""Add episodes to a LeRobot export. It is written anew from itself, and then swapped in."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from robofeed.convert.mapping import KeyMapping
from robofeed.data.loop import Faults, raise_faults, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable, list_episodes
from robofeed.errors import DataError
from robofeed.formats.detect import find_dataset
from robofeed.formats.writing.base import Target
from robofeed.support.files import sync

_EARLIER = ".earlier"
"""In the staging folder: the export, between the two renames that swap it."""
_FOLDERS = ("data", "videos", "meta")


def open_export(destination: Path, record: dict[str, Any]) -> EpisodeTable:
    table = list_episodes(find_dataset(destination, "lerobot"))
    files = (file for name in _FOLDERS[:2] for file in (destination / name).rglob("*"))
    for file in filter(Path.is_file, files):
        if file.relative_to(destination).as_posix() not in record["files"]:
            message = f"{file}: this file is not part of the export, and appending would lose it."
            raise DataError(message, fix="Move it out of the folder.")
    return table


def only_new(
    tables: Sequence[EpisodeTable],
    export: EpisodeTable,
    origins: Sequence[str],
    target: Target,
    n_workers: int | None,
) -> list[EpisodeTable]:
    """Drop the episodes that the export has: those of the same id, state and action."""
    ids = [origin.partition("/")[2] for origin in origins]
    work, faults = partial(_digests, target), Faults()
    had: Counter[tuple[str, str]] = Counter()
    for id, (ref, digests, fault, _) in zip(ids, visit(export, work, n_workers), strict=True):
        had.update((id, digest) for digest in digests or ())
        faults |= {ref.row: fault} if fault else {}
    raise_faults(faults)
    left = []
    for table in tables:
        new = []
        for ref, digests, _, dropped in visit(table, work, n_workers):  # Planning reports faults.
            own = Counter((ref.entry.id, digest) for digest in digests or ())
            if own and all(had[key] >= count for key, count in own.items()):
                had.subtract(own)
            elif not dropped:
                new.append(ref.row)
        left.append(table.only(new))
    return [table for table in left if len(table)]


def _digests(target: Target, episode: EpisodeReader) -> list[str]:
    return [_digest(target, segment) for segment in episode.segments()]


def _digest(target: Target, episode: EpisodeReader) -> str:
    """Hash the state and the action as they are written; without them, all vectors of floats."""
    mapped = KeyMapping(episode, target)
    arrays = mapped.arrays((target.state_key, target.action_key))
    if not arrays:
        kinds = mapped.outline().arrays.items()
        keys = [k for k, kind in kinds if kind.dtype.startswith("float") and kind.shape > (1,)]
        arrays = mapped.arrays(keys)
    hashed = xxhash.xxh3_128(str(len(episode)).encode())
    for key in sorted(arrays):
        hashed.update(arrays[key].astype(np.float64).tobytes())
    return hashed.hexdigest()


def swap(new: Path, destination: Path, staging: Path) -> None:
    """Replace the export, and keep what the user has put beside it, such as a README."""
    for entry in destination.iterdir():
        if entry.name not in _FOLDERS and not (new / entry.name).is_file():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(new / entry.name, ignore_errors=True)  # From a run that was killed.
                shutil.copytree(entry, new / entry.name, symlinks=True)
            else:
                shutil.copy2(entry, new / entry.name, follow_symlinks=False)
    shutil.rmtree(staging / _EARLIER, ignore_errors=True)
    destination.rename(staging / _EARLIER)
    new.rename(destination)
    sync(destination.parent)


def is_interrupted(destination: Path, staging: Path) -> bool:
    return (staging / _EARLIER).exists() and not os.path.lexists(destination)


def restore(destination: Path, staging: Path) -> None:
    """Put the export back, if a run was killed between the two renames of `swap`."""
    if is_interrupted(destination, staging):
        (staging / _EARLIER).rename(destination)
