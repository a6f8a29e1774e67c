"""Write datasets in another format: in parallel, safe to kill, and appearing whole."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert import pipeline
from robofeed.convert.batches import cut_batches, read_output
from robofeed.convert.pipeline import Conversion
from robofeed.convert.planning import ExportPlan, plan_export
from robofeed.convert.reading_back import find_difference
from robofeed.convert.staging import Staging
from robofeed.data.loop import Batch, Faults, raise_faults, run_batches
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef, EpisodeTable, list_episodes
from robofeed.errors import DataError, UsageError, explain_os_error
from robofeed.formats.detect import find_dataset
from robofeed.formats.writing import find_target
from robofeed.formats.writing.base import Plan, Target
from robofeed.images.recoding import Frames
from robofeed.support.files import digest, locked, read_document, sync, write_json
from robofeed.support.text import counted
from robofeed.support.workers import Progress

RECORD = "robofeed.json"
"""Says what a written dataset was made from."""

_SCHEMA, _VERSION = "robofeed-export", 1
_NEW_FOLDER = "Choose a new or empty folder, or delete this one."
_log = logging.getLogger(__name__)


def export(
    tables: Sequence[EpisodeTable],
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
    for table in tables:
        pipeline.check_outside(destination, table.path)
    name = " + ".join(table.name for table in tables)
    _read_record(destination)  # Refuses a folder that holds something else, before any work.
    planned = plan_export(tables, destination.name, target, settings, n_workers)
    planned = replace(planned, notes=[*notes, *planned.notes])
    for note in planned.notes:
        _log.info("%s: %s", name, note)
    record = _record(to, tables, planned)
    batches, workers = cut_batches(planned, target, n_workers)
    check = partial(_verify, target, planned.plan, batches, workers, progress)
    written, staging = 0, destination.with_name(f".{destination.name}.partial")
    if not _read_record(destination):
        staging.mkdir(parents=True, exist_ok=True)
        busy = f"{destination}: another conversion is writing this."
        with locked(staging / ".lock", busy=busy), _writing(destination):
            if not _read_record(destination):
                work = Staging(staging, record["identity"])
                written = work.write(target, planned.plan, batches, workers, progress)
                write_json(work.out / RECORD, {**record, "files": _sizes(work.out)})
                if verify:
                    check(work.out)
                work.out.rename(destination)
                sync(destination.parent)
    if not written:
        _check_finished(destination, record, check, verify)
    shutil.rmtree(staging, ignore_errors=True)  # Also what a kill just after the rename left.
    size, reused = sum(_sizes(destination).values()), len(planned.sources) - written
    return Conversion(name, destination, written, reused, size, tuple(planned.notes))


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    """Name the destination in a fault of the disk, where a library would name a hidden draft."""
    try:
        yield
    except OSError as error:
        plain = OSError(error.errno, os.strerror(error.errno)) if error.errno else error
        raise explain_os_error(plain, destination) from error


def _read_record(destination: Path) -> dict[str, Any] | None:
    """Read what a folder was converted from; None if it is new or empty. Refuses any other."""
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        if destination.is_mount():
            raise UsageError(f"{destination}: this is a mount point.", fix="Give a folder in it.")
        return None
    if not (destination / RECORD).is_file():
        raise UsageError(f"{destination}: this already holds something else.", fix=_NEW_FOLDER)
    return read_document(destination / RECORD, schema=_SCHEMA, version=_VERSION, fix=_NEW_FOLDER)


def _check_finished(
    destination: Path, wanted: dict[str, Any], compare: Callable[[Path], None], verify: bool
) -> None:
    """Refuse an earlier export unless it is whole, and is of these episodes as they are now."""
    found = _read_record(destination) or {}
    other = f"{destination}: this was converted from other episodes, or with other settings"
    if _settings(found) != _settings(wanted):
        raise UsageError(f"{other}.", fix=_NEW_FOLDER)
    sizes = _sizes(destination)
    for name, size in found.get("files", {}).items():
        if sizes.get(name) != size:
            cause = "has changed" if name in sizes else "is missing"
            fix = f"Delete {destination}, and convert again."
            raise DataError(f"{destination / name}: this file of the export {cause}.", fix=fix)
    if found["identity"] == wanted["identity"]:
        return compare(destination) if verify else None
    try:  # The sources' sizes or times have changed, so their content decides.
        compare(destination)
    except DataError as fault:
        raise UsageError(f"{other}: {fault.message}", fix=_NEW_FOLDER) from None


def _settings(record: dict[str, Any]) -> str:
    sources = [{**source, "name": None, "path": None} for source in record.get("sources", ())]
    ids = [episode.partition("/")[2] for episode in record.get("episodes", ())]
    return digest([record.get("format"), record.get("frames"), sources, ids])


def _sizes(folder: Path) -> dict[str, int]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _record(to: str, tables: Sequence[EpisodeTable], planned: ExportPlan) -> dict[str, Any]:
    record = {
        "format": to,
        "frames": planned.plan.frames.record(),
        "sources": [{"name": t.name, "path": str(t.path), **t.options.record()} for t in tables],
        "episodes": [f"{source.dataset}/{source.ref.entry.id}" for source in planned.sources],
    }
    identity = digest([record, [source.hint for source in planned.sources]])
    head = {"schema": _SCHEMA, "version": _VERSION, "identity": identity}
    return {**head, **record, "notes": planned.notes}


def _verify(
    target: Target,
    plan: Plan,
    batches: Sequence[Batch],
    workers: int,
    progress: Progress | None,
    folder: Path,
) -> None:
    """Read the dataset back, and compare each episode with what was to be written."""
    copies = list(list_episodes(find_dataset(folder, target.reader)))
    if len(copies) != (total := sum(len(batch.refs) for batch in batches)):
        raise DataError(
            f"{folder}: it holds {counted(len(copies), 'episode')}, not {total:,}.",
            fix="Delete it, and convert again.",
        )
    pairs = (Batch([copies[ref.row]._replace(extra=ref) for ref in b.refs]) for b in batches)
    job, faults = partial(_compare_batch, target, plan), Faults()
    for _, result in run_batches(job, pairs, total, workers, progress):
        faults |= result.faults
    raise_faults(faults)
    _log.info("%s: All of %s read back as written.", plan.name, counted(total, "episode"))


def _compare_batch(target: Target, plan: Plan, batch: Batch) -> None:
    def compare(copy: EpisodeReader, source: EpisodeRef) -> None:
        if what := find_difference(read_output(target, plan, source), copy.recording):
            cause = f"it differs in {what} from its source, {source.entry.id}"
            raise copy.fault(cause, "Delete the hidden or written folder, and convert again.")

    list(batch.map(compare))
