"""Write datasets in another format: in parallel, safe to kill, and appearing whole."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert import pipeline
from robofeed.convert.batches import Batch, Item, cut_batches, read_takes
from robofeed.convert.pipeline import Conversion
from robofeed.convert.planning import Survey, survey
from robofeed.convert.reading_back import find_difference
from robofeed.convert.staging import Staging
from robofeed.data.listing import Listing, Progress, list_dataset
from robofeed.errors import DataError, RobofeedError, UsageError, explain_os_error
from robofeed.formats.base import Entry, Part
from robofeed.formats.detect import find_dataset
from robofeed.formats.writing import find_target
from robofeed.formats.writing.base import Plan, Target
from robofeed.images.recoding import Frames
from robofeed.support.files import digest, locked, read_document, sync, write_json
from robofeed.support.text import counted

RECORD = "robofeed.json"
"""Says what a written dataset was made from."""

_SCHEMA, _VERSION = "robofeed-export", 1
_log = logging.getLogger(__name__)


def export(
    listings: Sequence[Listing],
    destination: Path,
    to: str,
    *,
    frames: Frames | None = None,
    verify: bool = False,
    notes: Sequence[str] = (),
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write the episodes of one or more datasets, through their recipes, as one dataset.

    `to` is a name in `TARGETS`. What the format cannot hold is logged before the
    work starts, and follows `notes` in the result's. The destination must be new or empty, or else
    hold this very conversion, in which case nothing is written.
    """
    target, settings = find_target(to), frames or Frames()
    target.check_frames(settings)
    destination = destination.resolve()
    for listing in listings:
        pipeline.check_outside(destination, listing.path)
    name = " + ".join(listing.name for listing in listings)
    identity = digest([to, settings.record(), [listing.fingerprint() for listing in listings]])
    there = _is_there(destination, identity)
    surveyed = survey(listings, destination.name, target, settings, n_workers)
    surveyed = replace(surveyed, notes=[*notes, *surveyed.notes])
    for note in surveyed.notes:
        _log.info("%s: %s", name, note)
    batches, workers = cut_batches(surveyed, target, n_workers)
    check = partial(_verify, target, surveyed.plan, batches, workers, progress)

    written, staging = 0, destination.with_name(f".{destination.name}.partial")
    if not there:
        staging.mkdir(parents=True, exist_ok=True)
        busy = f"{destination}: another conversion is writing this."
        with locked(staging / ".lock", busy=busy), _writing(destination):
            if not _is_there(destination, identity):
                work = Staging(staging, identity)
                written = work.write(target, surveyed.plan, batches, workers, progress)
                write_json(work.out / RECORD, _record(identity, to, listings, surveyed))
                if verify:
                    check(work.out)
                work.out.rename(destination)
                sync(destination.parent)
    elif verify:
        check(destination)
    shutil.rmtree(staging, ignore_errors=True)  # Also what a kill just after the rename left.
    size = sum(file.stat().st_size for file in destination.rglob("*") if file.is_file())
    reused = len(surveyed.sources) - written
    return Conversion(name, destination, written, reused, size, tuple(surveyed.notes))


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    """Name the destination in a fault of the disk, where a library would name a hidden draft."""
    try:
        yield
    except OSError as error:
        plain = OSError(error.errno, os.strerror(error.errno)) if error.errno else error
        raise explain_os_error(plain, destination) from error


def _is_there(destination: Path, identity: str) -> bool:
    """Tell whether this conversion is done already, and refuse a folder that holds another."""
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        if destination.is_mount():
            raise UsageError(f"{destination}: this is a mount point.", fix="Give a folder in it.")
        return False
    fix = "Choose a new or empty folder, or delete this one."
    if not (destination / RECORD).is_file():
        raise UsageError(f"{destination}: this already holds something else.", fix=fix)
    record = read_document(destination / RECORD, schema=_SCHEMA, version=_VERSION, fix=fix)
    if record.get("identity") != identity:
        raise UsageError(
            f"{destination}: this was converted from other episodes, or with other settings.",
            fix=fix,
        )
    return True


def _record(identity: str, to: str, listings: Sequence[Listing], seen: Survey) -> dict[str, Any]:
    return {
        "schema": _SCHEMA,
        "version": _VERSION,
        "identity": identity,
        "format": to,
        "frames": seen.plan.frames.record(),
        "sources": [{"name": s.name, "path": str(s.path), **s.view.record()} for s in listings],
        "notes": seen.notes,
        "episodes": [f"{source.dataset}/{source.entry.id}" for source in seen.sources],
    }


def _verify(
    target: Target,
    plan: Plan,
    batches: Sequence[Batch],
    workers: int,
    progress: Progress | None,
    folder: Path,
) -> None:
    """Read the dataset back, and compare each episode with what was to be written."""
    parts = list_dataset(find_dataset(folder, target.reader)).parts
    copies = [(p._replace(entries=(entry,)), entry) for p in parts for entry in p.entries]
    if len(copies) != (total := sum(map(len, batches))):
        raise DataError(
            f"{folder}: it holds {counted(len(copies), 'episode')}, not {total:,}.",
            fix="Delete it, and convert again.",
        )
    pairs = [[(item, *copies[item.number]) for item in batch.items] for batch in batches]
    pipeline.run_batches(partial(_compare, target, plan), pairs, workers, None, progress)
    _log.info("%s: All of %s read back as written.", plan.name, counted(total, "episode"))


def _compare(
    target: Target, plan: Plan, pairs: list[tuple[Item, Part, Entry]]
) -> tuple[None, list[RobofeedError]]:
    faults: list[RobofeedError] = []
    takes = read_takes(target, plan, [item for item, _, _ in pairs])
    for take, (item, part, entry) in zip(takes, pairs, strict=True):
        copy = part.read(entry)
        if what := find_difference(take, copy):
            cause = f"it differs in {what} from its source, {item.entry.id}"
            faults.append(
                copy.fault(cause, "Delete the hidden or written folder, and convert again.")
            )
    return None, faults
