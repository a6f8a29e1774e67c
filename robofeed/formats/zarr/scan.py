"""List the episodes of a replay buffer, and tell its cameras from its other arrays."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import xxhash

from robofeed.errors import DataError
from robofeed.formats.base import Contents, Entry, Part, Recording, file_part, name_cameras
from robofeed.formats.stacking import is_channels_first, is_depth, is_frame
from robofeed.formats.zarr import ENDS
from robofeed.formats.zarr.arrays import METADATA, ZarrArray
from robofeed.formats.zarr.containers import Archive, Directory
from robofeed.formats.zarr.recording import ZarrReader
from robofeed.formats.zarr.replay import Location, ReplayBuffer, as_levels
from robofeed.images.frames import Camera
from robofeed.support.sources import File, reading

_COPY_AGAIN = "Copy the dataset again, with its hidden files (`.zarray`, `.zattrs`)."
_SAMPLED_FRAMES = 16


def scan_folder(path: Path) -> Contents:
    """List a folder as one part, whose digests cover the size and times of every chunk."""
    keys, size, head = [], 0, None
    stamps, changes = xxhash.xxh3_64(), xxhash.xxh3_64()
    for key, file in Directory(str(path)).files():
        if "/" in key or key in (".zattrs", "zarr.json"):
            keys.append(key)
            size += max(file.size, 0)
            stamps.update(ascii((key, file.size, file.tag or file.modified_ns)).encode())
            changes.update(b"%d " % file.changed_ns)
        if key.removeprefix(f"{ENDS}/") in METADATA and "/" in key:
            head = key, file
    if head is None:
        raise DataError(f"{path}: `{ENDS}` has no metadata file.", fix=_COPY_AGAIN)
    stamp = stamps.hexdigest() + changes.hexdigest()
    notes: list[str] = []
    with reading(head[1]):
        part = _part(*head, Location(str(path), _metadata(keys), stamp), keys, "", notes)
    if (path.parent / "videos").is_dir() and path.name == "replay_buffer.zarr":
        notes.append(f"Passed over the videos beside {path}: only frames inside it are read.")
    part = part._replace(digest=stamps.hexdigest(), names_digest=changes.hexdigest())
    return Contents([part._replace(episode_bytes=size // max(len(part.entries), 1))], notes)


def scan_archive(name: str, file: File, notes: list[str]) -> Part:
    with reading(file):
        keys = Archive(file).members.keys()
        return _part(name, file, Location(file, _metadata(keys)), keys, f"{name}/", notes)


def unreadable(name: str, file: File) -> Part:
    """List a damaged archive as one episode, which gives the error and can be excluded."""
    return file_part(name, file, [Entry(name)], _scan_again)


def _scan_again(part: Part, entry: Entry) -> Recording:
    scan_archive(part.name, part.file, [])
    raise DataError(f"{part.file.path}: it did not load when it was listed.", fix="Run again.")


def _metadata(keys: Iterable[str]) -> tuple[str, ...]:
    own = (key for key in keys if key.startswith(("data/", "meta/")) and key.count("/") > 1)
    return tuple(sorted(key for key in own if key.rpartition("/")[2] in METADATA))


def _part(
    name: str, file: File, location: Location, keys: Collection[str], prefix: str, notes: list[str]
) -> Part:
    buffer = location.open()
    _count_chunks(buffer, keys, notes)
    ends = _episode_ends(buffer)
    spare = [key for key, array in buffer.data.items() if array.shape[0] > ends[-1]]
    if spare:
        notes.append(
            f"{buffer.path}: the rows of '{spare[0]}' from {ends[-1]} on are in no episode."
        )
    entries = (
        Entry(f"{prefix}episode_{number}", f"{number}:{start}:{stop}")
        for number, (start, stop) in enumerate(pairwise(ends))
    )
    return file_part(name, file, entries, ZarrReader(location, _cameras(buffer, notes)))


def _episode_ends(buffer: ReplayBuffer) -> list[int]:
    """Read the borders of the episodes, with a 0 before them."""
    fix = "Copy the dataset again, or write it again."
    ends = buffer.meta["episode_ends"].read() if "episode_ends" in buffer.meta else np.empty(())
    whole = ends.dtype.kind in "iuf" and (ends % 1 == 0).all()
    if ends.ndim != 1 or not whole:
        raise DataError(f"{buffer.path}: `{ENDS}` is not a list of whole numbers.", fix=fix)
    borders = [0, *map(int, ends)]
    for number, (start, stop) in enumerate(pairwise(borders)):
        if stop < start:
            cause = f"`{ENDS}` falls from {start} to {stop} at episode {number}"
            raise DataError(f"{buffer.path}: {cause}.", fix=f"It holds running totals. {fix}")
    if flat := [key for key, array in buffer.data.items() if not array.shape]:
        raise DataError(f"{buffer.path}: 'data/{flat[0]}' has no rows.", fix="Move it to `meta`.")
    return borders


def _count_chunks(buffer: ReplayBuffer, keys: Iterable[str], notes: list[str]) -> None:
    """Refuse chunks that have no metadata, and warn of arrays that lack chunks."""
    arrays = {array.key: array for array in (*buffer.data.values(), *buffer.meta.values())}
    found = Counter[str]()
    for key in keys:
        folder, _, name = key.rpartition("/")
        if key.startswith(("data/", "meta/")) and (name[0].isdigit() or name.split(".")[0] == "c"):
            while folder and folder not in arrays:
                folder = folder.rpartition("/")[0]
            if not folder:
                cause = "this chunk's array has no metadata file"
                raise DataError(f"{buffer.path}/{key}: {cause}.", fix=_COPY_AGAIN)
            found[folder] += 1
    for key, array in arrays.items():
        if (lacking := array.chunk_files - found[key]) > 0:
            effect = "read as its fill value, as Zarr 3 stores no chunk that holds only that"
            notes.append(
                f"{buffer.path}: '{key}' lacks {lacking} of its {array.chunk_files} chunks, which "
                f"{'cannot be read' if array.has_every_chunk else effect}. Is the copy complete?"
            )


def _cameras(buffer: ReplayBuffer, notes: list[str]) -> tuple[Camera, ...]:
    found = {}
    for key, array in buffer.data.items():
        shape = array.shape[1:]
        shape = (*shape[1:], shape[0]) if is_channels_first(array.shape) else shape
        if array.dtype.kind not in "iuf" or not is_frame(key, shape, "uint8"):
            continue
        if is_depth(key, shape):
            found[key] = "raw", shape[0], shape[1], array.dtype.name, True
        elif array.dtype == np.uint8:
            codec = None if is_channels_first(array.shape) else array.still_codec
            found[key] = codec or "raw", shape[0], shape[1], "uint8", False
        elif _holds_levels(array):
            found[key] = "raw", shape[0], shape[1], "uint8", False
        else:
            notes.append(
                f"{buffer.path}: '{key}' is an array and no camera, as its values are not whole "
                "numbers from 0 to 255."
            )
    return tuple(Camera(name, key, *found[key]) for key, name in name_cameras([*found]).items())


def _holds_levels(array: ZarrArray) -> bool:
    """Judge by the first frames. Later ones are checked as they are read."""
    rows = max(min(_SAMPLED_FRAMES, (32 << 20) // math.prod(array.shape[1:])), 1)
    try:
        return as_levels(array.read(0, rows)) is not None
    except DataError:  # It fails again for those who read its frames.
        return True
