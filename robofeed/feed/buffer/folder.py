"""Create, check and reset a buffer's folder."""

import logging
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from robofeed.errors import UsageError
from robofeed.feed.buffer import activity, numbers, provenance, rdt_record
from robofeed.feed.buffer.manifest import MANIFEST, RESET_FIX, Manifest
from robofeed.feed.buffer.rdt import is_rdt_file
from robofeed.feed.buffer.slots import Slot
from robofeed.feed.plan import Plan
from robofeed.feed.source import SampleSource
from robofeed.images.frames import is_video
from robofeed.profile import Profile, SampleSettings
from robofeed.support.files import is_draft, locked
from robofeed.support.text import byte_size, counted

_LOCK = ".lock"
_FILES = (MANIFEST, *numbers.FILES, provenance.FILE, provenance.LOCK)
_BLOCK_BYTES = 4096
_HEADER_BYTES = 1024
_log = logging.getLogger(__name__)


def prepare(profile: Profile, plan: Plan, *, reset: bool = False) -> activity.Activity:
    """Make the profile's buffer, or check the one that is there, and join it as a producer."""
    buffer, wanted = profile.buffer_folder, Manifest.of(profile, plan)
    if wanted.layout == "rdt":
        rdt_record.check_fit(profile, plan)
    if buffer.exists() and not (buffer / MANIFEST).exists():
        _refuse_foreign(buffer, reset)
    buffer.mkdir(parents=True, exist_ok=True)
    with locked(buffer / _LOCK):
        if (buffer / MANIFEST).exists() and not reset:
            present = Manifest.read(buffer)
            if mismatch := present.mismatch(profile, plan.shape):
                if not (reason := present.why_replaceable(profile)):
                    raise mismatch
                _log.info("%s is made anew, as %s.", buffer, reason)
            reset = bool(mismatch) or _is_outdated(buffer, plan)
        if reset or not (buffer / MANIFEST).exists():
            _clear(buffer)
            _check_room(buffer, wanted.slots, slot_bytes(wanted, plan))
            layout = wanted.open(buffer)
            for chunk in layout.chunks:
                layout.create(chunk)
            numbers.create_numbers(buffer)
            wanted.write(buffer)  # Last: until it is there, the folder is no buffer.
        else:
            kept = _migrate(buffer, wanted)
            _check_room(buffer, kept.open(buffer).count_unwritten(), slot_bytes(kept, plan))
        return activity.Activity(buffer, "producer")


def _migrate(buffer: Path, wanted: Manifest) -> Manifest:
    """Bring the manifest to this version, and begin to resize video if no one would be surprised.

    The samples stay, as each slot describes itself.
    """
    manifest = Manifest.read(buffer)
    if not manifest.video and not _users(buffer):
        manifest = replace(manifest, video=wanted.video)
    manifest.write(buffer)
    return manifest


def _users(buffer: Path) -> int:
    return sum(participant.alive for participant in activity.participants(buffer))


def _is_outdated(buffer: Path, plan: Plan) -> bool:
    """Tell whether to rebuild the buffer, because its recordings have changed or gone."""
    outdated = provenance.count_outdated(buffer, plan.tables)
    if not outdated:
        return False
    in_use = _users(buffer)
    outcome = "It is in use, so their samples stay until drawn" if in_use else "It is made anew"
    files = counted(outdated, "file")
    _log.warning("%s drew on %s since changed or removed. %s.", buffer, files, outcome)
    return not in_use


def check_shape(profile: Profile, plan: Plan) -> None:
    """Refuse new recordings that would change what a sample looks like."""
    if profile.buffer.layout == "rdt":
        rdt_record.check_fit(profile, plan)
    if mismatch := Manifest.read(profile.buffer_folder).mismatch(profile, plan.shape):
        raise mismatch


def slot_bytes(manifest: Manifest, plan: Plan) -> int:
    """Estimate the disk space of a slot."""
    if manifest.layout == "rdt":
        content = rdt_record.sample_bytes(plan)
    elif manifest.video:
        sizes = [_resized_bytes(source, plan.settings) for source in plan.sources]
        content = int(np.dot(sizes, plan.shares))
    else:
        content = plan.sample_bytes
    return content + _HEADER_BYTES + _BLOCK_BYTES // 2


def _resized_bytes(source: SampleSource, settings: SampleSettings) -> float:
    """Take the videos' share out of a sample's measured size, and add their resized frames."""
    cameras = source.cameras.values()
    if not (videos := list(filter(is_video, cameras))) or not settings.image_size:
        return source.sample_bytes
    share = sum(c.height * c.width for c in videos) / sum(c.height * c.width for c in cameras)
    pixel = sum(np.dtype(c.dtype).itemsize if c.depth else 3 for c in videos)
    vectors = 4 * (
        settings.state_history * len(source.state_dimensions)
        + settings.action_chunk * len(source.action_dimensions)
    )
    resized = settings.image_history * settings.image_size[0] * settings.image_size[1] * pixel
    return resized + vectors + (1 - share) * (source.sample_bytes - vectors)


def _check_room(buffer: Path, slots: int, each: int) -> None:
    free = shutil.disk_usage(buffer).free
    size = f"about {byte_size(slots * each)} ({byte_size(each)} a sample)"
    if slots * each > free:
        raise UsageError(
            f"{buffer}: filling {slots:,} slots takes {size}, "
            f"and the disk has {byte_size(free)} free.",
            fix="Lower `buffer.num_chunks`, or set `buffer.path` to a larger disk.",
        )
    if slots:
        _log.info("%s: filling %s takes %s.", buffer, counted(slots, "slot"), size)


def _contents(buffer: Path) -> Iterator[tuple[Path, bool]]:
    """Yield what the folder holds, and whether each is a buffer's own; a folder after its files.

    It lists one chunk at a time, as the names of all slots would take much memory.
    """
    for path in buffer.iterdir():
        if path.is_symlink() or not path.is_dir():
            draft = is_draft(path) and path.name.startswith(f".{MANIFEST}.")
            yield path, draft or path.name in _FILES
        elif re.fullmatch(r"chunk_\d+", path.name):
            yield from ((file, _is_slot_file(file)) for file in path.iterdir())
            yield path, True
        elif path.name == activity.FOLDER:
            yield from ((file, activity.is_own(file.name)) for file in path.iterdir())
            yield path, True
        else:
            yield path, False


def _is_slot_file(file: Path) -> bool:
    name = file.name[1:].removesuffix(".partial") if is_draft(file) else file.name
    return Slot.parse("", name) is not None or is_rdt_file(name)


def _refuse_foreign(buffer: Path, reset: bool) -> None:
    """Look at a folder without a manifest, which may be what a killed start left behind."""
    others = (p for p, own in _contents(buffer) if not own and p.name not in (_LOCK, "lost+found"))
    if not buffer.is_dir() or next(others, None):
        raise UsageError(
            f"{buffer}: this already holds something that is not a buffer.",
            fix="Set `buffer.path` to a new or empty folder.",
        )
    if not reset and any(path.suffix == ".npz" for path, _ in _contents(buffer)):
        raise UsageError(
            f"{buffer}: RDT's producer filled this buffer, so it is not known from what.",
            fix=RESET_FIX,
        )


def _clear(buffer: Path) -> None:
    if users := _users(buffer):
        raise UsageError(
            f"{buffer}: the buffer cannot be rebuilt while {users} process(es) use it.",
            fix="Stop its refill and its training job first.",
        )
    (buffer / MANIFEST).unlink(missing_ok=True)  # First: what a kill leaves is then no buffer.
    for path in (path for path, own in _contents(buffer) if own):
        if not path.is_dir():
            path.unlink(missing_ok=True)
        elif not any(path.iterdir()):
            path.rmdir()
