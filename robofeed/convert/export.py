"""Write datasets in another format: in parallel, safe to kill, and appearing whole."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert import appending, pipeline
from robofeed.convert.batches import cut_batches, read_output
from robofeed.convert.pipeline import Conversion
from robofeed.convert.planning import LOSSY, ExportPlan, plan_export
from robofeed.convert.reading_back import find_difference
from robofeed.convert.sizing import describe_size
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
from robofeed.support.sources import File
from robofeed.support.text import counted
from robofeed.support.workers import Progress

RECORD = "robofeed.json"
"""Says what a written dataset was made from."""

_SCHEMA, _VERSION = "robofeed-export", 1
_REVISION = 2
"""An export that records none copied neither video packets nor its sources' `meta`."""
_NEW_FOLDER = "Choose a new or empty folder, or delete this one."
_log = logging.getLogger(__name__)


def export(
    tables: Sequence[EpisodeTable],
    destination: Path,
    to: str,
    *,
    frames: Frames | None = None,
    verify: bool = False,
    append: bool = False,
    notes: Sequence[str] = (),
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write the episodes of one or more datasets, through their recipes, as one dataset.

    `to` is a name in `TARGETS`. What the format cannot hold is logged before the
    work starts, and follows `notes` in the result's. The destination must be new or empty, or else
    hold this very conversion, in which case nothing is written. With `append`, it may hold an
    export, which gets the episodes that it lacks.
    """
    target = find_target(to)
    target.check_frames(frames or Frames())
    destination = destination.resolve()
    for table in tables:
        pipeline.check_outside(destination, table.path)
    name = " + ".join(table.name for table in tables)
    staging = destination.with_name(f".{destination.name}.partial")
    busy = f"{destination}: another conversion is writing this."
    if appending.is_interrupted(destination, staging):
        with locked(staging / ".lock", busy=busy):
            appending.restore(destination, staging)
    found = _read_record(destination)  # Refuses a folder that holds something else, before work.
    earlier = found if append else None
    target.first_revision = bool(found and not earlier and "revision" not in found)
    target.keeps_camera_keys = target.keeps_lerobot and all(t.format == "lerobot" for t in tables)
    if earlier:
        frames = frames or Frames.recorded(earlier["frames"])
        tables = _to_append(tables, destination, earlier, target, n_workers)
        if not tables[1:]:
            size = sum(_sizes(destination).values())
            shutil.rmtree(staging, ignore_errors=True)
            return Conversion(name, destination, 0, len(tables[0]), size, tuple(notes))
    planned = plan_export(
        tables, destination.name, target, frames or Frames(), n_workers, appending=bool(earlier)
    )
    planned = replace(planned, notes=[*notes, *planned.notes])
    for note in planned.notes:
        _log.info("%s: %s", name, note)
    record = _record(target, tables, planned, earlier)
    batches, workers = cut_batches(planned, target, n_workers)
    check = partial(_verify, target, planned.plan, batches, workers, progress)
    written = 0
    if _read_record(destination) == earlier:
        _log.info("%s: %s", name, describe_size(planned, target))
        staging.mkdir(parents=True, exist_ok=True)
        with locked(staging / ".lock", busy=busy), _writing(destination):
            if _read_record(destination) == earlier:
                work = Staging(staging, record["identity"])
                written = work.write(target, planned.plan, batches, workers, progress)
                write_json(work.out / RECORD, {**record, "files": _own_sizes(work.out, earlier)})
                if verify:
                    check(work.out)
                if earlier:
                    appending.swap(work.out, destination, staging)
                    written = sum(not source.earlier for source in planned.sources)
                else:
                    work.out.rename(destination)
                    sync(destination.parent)
    if not written:
        _check_finished(destination, record, check, verify, _lossy_files(planned, target))
    shutil.rmtree(staging, ignore_errors=True)  # Also what a kill just after the rename left.
    size, reused = sum(_sizes(destination).values()), len(planned.sources) - written
    return Conversion(name, destination, written, reused, size, tuple(planned.notes))


def _to_append(
    tables: Sequence[EpisodeTable],
    destination: Path,
    record: dict[str, Any],
    target: Target,
    n_workers: int | None,
) -> list[EpisodeTable]:
    """Give the export's own episodes, and then those of each source that it lacks."""
    if record.get("format") != target.name:
        raise UsageError(
            f"{destination}: this was written with `--to {record.get('format')}`.",
            fix="Append with the same `--to`.",
        )
    _check_files(destination, record)
    own = appending.open_export(destination, record)
    cameras = own.ref(0).open().recording.cameras
    target.camera_keys = {name: camera.key for name, camera in cameras.items()}
    return [own, *appending.only_new(tables, own, record["episodes"], target, n_workers)]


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
    destination: Path,
    wanted: dict[str, Any],
    compare: Callable[[Path], None],
    verify: bool,
    lossy: Iterable[File],
) -> None:
    """Refuse an earlier export unless it is whole, and is of these episodes as they are now."""
    found = _read_record(destination) or {}
    other = f"{destination}: this was converted from other episodes, or with other settings"
    if _settings(found) != _settings(wanted):
        more = " To add episodes to it, use `--append`." * ("lerobot" in wanted["format"])
        raise UsageError(f"{other}.", fix=_NEW_FOLDER + more)
    _check_files(destination, found)
    if found["identity"] == wanted["identity"]:
        return compare(destination) if verify else None
    written = (destination / RECORD).stat().st_mtime_ns
    if newer := next((file for file in lossy if file.tag or file.modified_ns > written), None):
        cause = f"{newer.path} may have changed since, and lossy frames cannot be compared"
        raise UsageError(f"{other}: {cause}.", fix=_NEW_FOLDER)
    try:  # The sources' sizes or times have changed, so their content decides.
        compare(destination)
    except DataError as fault:
        raise UsageError(f"{other}: {fault.message}", fix=_NEW_FOLDER) from None


def _lossy_files(planned: ExportPlan, target: Target) -> Iterator[File]:
    """Yield the files of the episodes whose frames are written with loss."""
    for source in planned.sources:
        keys = source.outline.cameras.keys() & planned.plan.schema.cameras.keys()
        if any(source.treatment(key, target, planned.plan) in LOSSY for key in keys):
            yield from (source.ref.part.file, *source.ref.part.companions)


def _check_files(destination: Path, record: dict[str, Any]) -> None:
    sizes = _sizes(destination)
    for name, size in record.get("files", {}).items():
        if sizes.get(name) != size:
            cause = "has changed" if name in sizes else "is missing"
            fix = f"Delete {destination}, and convert again."
            raise DataError(f"{destination / name}: this file of the export {cause}.", fix=fix)


def _settings(record: dict[str, Any]) -> str:
    sources = [{**source, "name": None, "path": None} for source in record.get("sources", ())]
    ids = [episode.partition("/")[2] for episode in record.get("episodes", ())]
    return digest([record.get("format"), record.get("frames"), sources, ids])


def _sizes(folder: Path) -> dict[str, int]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _own_sizes(folder: Path, earlier: dict[str, Any] | None) -> dict[str, int]:
    """Leave out the record, and the user's files that a killed append has copied already."""
    own = ("data/", "videos/", "meta/") if earlier else ""
    return {n: size for n, size in _sizes(folder).items() if n.startswith(own) and n != RECORD}


def _record(
    target: Target,
    tables: Sequence[EpisodeTable],
    planned: ExportPlan,
    earlier: dict[str, Any] | None,
) -> dict[str, Any]:
    sources = [{"name": t.name, "path": str(t.path), **t.options.record()} for t in tables]
    origins = earlier["episodes"] if earlier else []
    if earlier:
        sources = [*earlier["sources"], *(s for s in sources[1:] if s not in earlier["sources"])]
    record = {
        "format": target.name,
        "frames": planned.plan.frames.record(),
        "sources": sources,
        "episodes": [
            origins[each.ref.row] if each.earlier else f"{each.dataset}/{each.ref.entry.id}"
            for each in planned.sources
        ],
        **({} if target.first_revision else {"revision": _REVISION}),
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
        what = find_difference(take := read_output(target, plan, source), copy.recording)
        changing = len(set(take.tasks)) > 1 and target.holds_instructions
        if changing and not (what or target.first_revision):
            what = None if list(copy.instructions) == list(take.tasks) else "its instructions"
        if what:
            cause = f"it differs in {what} from its source, {source.entry.id}"
            raise copy.fault(cause, "Delete the hidden or written folder, and convert again.")

    list(batch.map(compare))
