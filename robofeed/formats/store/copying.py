"""Copy episodes into a new shard. Workers do this, and change nothing in the store."""

import errno
import json
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from robofeed.errors import PassingFault, explain_os_error
from robofeed.formats.base import Recording
from robofeed.formats.faults import undecodable
from robofeed.formats.identity import combine_digests, pack_value, source_hint, value_digest
from robofeed.formats.store.index import IndexEntry, write_index
from robofeed.formats.store.manifest import Shard
from robofeed.formats.store.names import describe
from robofeed.formats.store.recording import StoredRecording
from robofeed.formats.store.shard import Place, ShardWriter
from robofeed.images import frames
from robofeed.images.frames import Camera, Frame
from robofeed.images.recoding import Frames
from robofeed.support.files import sync
from robofeed.support.packing import Description

if TYPE_CHECKING:
    from robofeed.formats.store.video import EpisodeVideo

_WORTH_COMPRESSING_BYTES = 64 << 10


class Copied(NamedTuple):
    """An episode in a new shard, with what tells later whether its source has changed."""

    entry: IndexEntry
    hint: int | None
    digest: str | None


class ShardDraft:
    """An unfinished shard and its index, in a temporary folder."""

    def __init__(self, folder: Path, settings: Frames) -> None:
        self._folder = folder
        self._settings = settings
        self._name = secrets.token_hex(8)
        self._writer = ShardWriter(folder / f"{self._name}.lmdb")

    def add(self, recording: Recording) -> Copied:
        """Copy all that a recording holds, one array or frame at a time."""
        arrays, digests = {}, {}
        for key in recording.arrays:
            packed = pack_value(recording, key, recording.array(key))
            arrays[key], digests[key] = self._put_value(*packed), value_digest(*packed)
        description = {
            "steps": recording.steps,
            "instruction": recording.instruction,
            "control_hz": recording.control_hz,
            "conventions": asdict(recording.conventions),
            "arrays": arrays,
            **_names(recording),
            "attributes": {
                k: self._put_value(*pack_value(recording, k, v))
                for k, v in recording.attributes.items()
            },
            "cameras": {c.key: self._camera(recording, c) for c in recording.cameras.values()},
        }
        part, entry, place = recording.part, recording.entry, self._put_json(description)
        return Copied(
            IndexEntry(entry.id, recording.steps, entry.splits, part.name, part.fingerprint, place),
            source_hint(part, entry, recording.linked_files()),
            combine_digests(recording, digests),
        )

    def seal(self, copies: list[Copied]) -> Shard:
        size, checksum, blocks = self._writer.seal()
        index = self._folder / f"{self._name}.json"
        shard = Shard(
            self._name, size, checksum, write_index(index, blocks, [c.entry for c in copies])
        )
        sync(index)
        return shard

    def close(self) -> None:
        self._writer.close()

    def _put_json(self, content: dict[str, Any]) -> Place:
        return self._writer.put(zlib.compress(json.dumps(content).encode(), 1))

    def _put_value(self, description: Description, data: bytes) -> dict[str, Any]:
        # Masks, pictures and text can shrink greatly. Vectors stay raw, as every sample reads them.
        vectors = description["type"] == "array" and len(description["shape"]) <= 2
        if len(data) >= _WORTH_COMPRESSING_BYTES and not vectors:
            import imagecodecs

            if len(smaller := imagecodecs.zstd_encode(data, level=1)) < 0.8 * len(data):
                description, data = {**description, "zstd": True}, bytes(smaller)
        return {**description, "place": self._writer.put(data)}

    def _camera(self, recording: Recording, camera: Camera) -> dict[str, Any]:
        count, settings = recording.frame_count(camera), self._settings
        stored: dict[str, Any] = {"camera": asdict(camera), "frames": count}
        if settings.codec == "link":
            return stored
        if footage := kept_video(recording, camera, settings):
            stored["video"] = self._put_json(footage.describe())
            items = (footage.read(packet.offset, packet.size) for packet in footage.packets)
        else:
            stored["camera"] = asdict(stored_camera(camera, settings))
            items = (
                frames.encode(stored_frame(recording, camera, r, settings)) for r in range(count)
            )
        places = [self._writer.put(item) for item in items] or [(0, 0)]
        edges = np.array([*(start for start, _ in places), places[-1][1]], "<i8")
        return {**stored, "edges": self._writer.put(edges.tobytes())}


def _names(recording: Recording) -> dict[str, Any]:
    names = describe({key: recording.column_names(key) for key in recording.arrays})
    unknown = isinstance(recording, StoredRecording) and not (names or recording.records_names)
    return {} if unknown else {"names": names}


@contextmanager
def shard_draft(folder: Path, settings: Frames) -> Iterator[ShardDraft]:
    """Open a new shard, and turn LMDB's errors into ours."""
    import lmdb

    try:
        draft = ShardDraft(folder, settings)
        try:
            yield draft
        finally:
            draft.close()
    except lmdb.Error as error:
        raise lmdb_fault(error, folder) from error


def lmdb_fault(error: Exception, folder: Path) -> Exception:
    """Explain a write that failed in a folder of drafts."""
    import lmdb

    # LMDB reports a write that the disk cut short as an I/O error.
    if isinstance(error, lmdb.DiskError) or shutil.disk_usage(folder).free < 16 << 20:
        return explain_os_error(OSError(errno.ENOSPC, "The disk is full"), folder.parent)
    return PassingFault(
        f"{folder.parent}: writing failed ({error}).",
        fix="Check the disk and your quota, and run again; finished work is kept.",
    )


def kept_video(recording: Recording, camera: Camera, settings: Frames) -> "EpisodeVideo | None":
    """Give the packets of a camera that stays video."""
    if not (frames.is_video(camera) and settings.codec == "keep" and settings.keeps_size(camera)):
        return None
    if isinstance(recording, StoredRecording):
        return recording.footage(camera)
    from robofeed.formats.store.video import find_video

    return find_video(recording, camera)


def stored_camera(camera: Camera, settings: Frames) -> Camera:
    """Describe a camera as a store of single frames holds it."""
    height, width = settings.size_of(camera)
    if settings.to_jpeg(camera):
        codec = "jpeg"
    elif settings.keeps_size(camera) and camera.codec != "raw" and not frames.is_video(camera):
        codec = camera.codec
    else:
        codec = frames.LOSSLESS
    return replace(camera, codec=codec, height=height, width=width)


def stored_frame(recording: Recording, camera: Camera, row: int, settings: Frames) -> Frame:
    """Give what a store holds for a frame, before raw pixels are packed.

    Its channels and rows stay in the source's order, so that a recipe can still say what that is.
    """
    frame = recording.frame(camera, row)
    if not settings.to_jpeg(camera) and settings.keeps_size(camera):
        return frame
    try:
        pixels = frames.decode(frame, replace(camera, channel_order="rgb", flip="none"))
    except ValueError as error:
        raise undecodable(recording, camera.key, row, error) from None
    pixels = frames.resize(pixels, *settings.size) if settings.size else pixels
    return settings.jpeg(pixels) if settings.to_jpeg(camera) else pixels
