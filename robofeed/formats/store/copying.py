"""Copy episodes into a new shard. Workers do this, and change nothing in the store."""

import errno
import json
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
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
from robofeed.formats.store.shard import EpisodeWriter, ShardWriter
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.images.recoding import Frames
from robofeed.support.files import sync
from robofeed.support.packing import Description, pack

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

    def add(self, recording: Recording, source: Mapping[str, Any] | None = None) -> Copied:
        """Copy all that a recording holds, a value at a time. `source` is a prepared feed's."""
        part, entry, episode = recording.part, recording.entry, self._writer.episode()
        arrays, digests = {}, {}
        for key in recording.arrays:
            packed = pack_value(recording, key, recording.array(key))
            arrays[key] = _put_value(episode, "arrays", key, *packed)
            digests[key] = value_digest(*packed)
        description = {
            "id": entry.id,
            "steps": recording.steps,
            "instruction": recording.instruction,
            "control_hz": recording.control_hz,
            "conventions": asdict(recording.conventions),
            "arrays": arrays,
            **_names(recording),
            **_put_streams(episode, recording),
            "attributes": {
                key: _put_value(episode, "attributes", key, *pack_value(recording, key, value))
                for key, value in recording.attributes.items()
            },
            "cameras": _put_cameras(episode, recording, self._settings),
            **({"source": source} if source else {}),
        }
        episode.finish(json.dumps(description).encode())
        steps = None if recording.streams else recording.steps
        line = entry.id, steps, entry.splits, part.name, part.fingerprint
        return Copied(
            IndexEntry(*line, (0, 0), episode.prefix),  # `seal` finds its place.
            source_hint(part, entry, recording.linked_files()),
            combine_digests(recording, digests),
        )

    def seal(self, copies: Sequence[Copied]) -> tuple[Shard, list[Copied]]:
        """Finish a shard of just these episodes, and give them with their places in it."""
        size, checksum, places = self._writer.seal([copy.entry.key for copy in copies])
        placed = [
            copy._replace(entry=copy.entry._replace(description=place))
            for copy, place in zip(copies, places, strict=True)
        ]
        index = self._folder / f"{self._name}.json"
        index_checksum = write_index(index, [copy.entry for copy in placed])
        sync(index)
        return Shard(self._name, size, checksum, index_checksum), placed

    def close(self) -> None:
        """Free the space of a shard that was not sealed."""
        self._writer.close()
        if not (self._folder / f"{self._name}.json").exists():
            (self._folder / f"{self._name}.lmdb").unlink(missing_ok=True)


def _put_value(
    episode: EpisodeWriter, kind: str, key: str, description: Description, data: bytes
) -> dict[str, Any]:
    # Masks, pictures and text can shrink greatly. Vectors stay raw, as every sample reads them.
    vectors = description["type"] == "array" and len(description["shape"]) <= 2
    if len(data) >= _WORTH_COMPRESSING_BYTES and not vectors:
        import imagecodecs

        if len(smaller := imagecodecs.zstd_encode(data, level=1)) < 0.8 * len(data):
            description, data = {**description, "zstd": True}, bytes(smaller)
    return {**description, "item": episode.put(kind, key, data)}


def _put_streams(episode: EpisodeWriter, recording: Recording) -> dict[str, Any]:
    streams = {
        topic: {
            name: _put_value(episode, "streams", f"{topic}/{name}", *pack(values))
            for name, values in stream._asdict().items()
            if values is not None
        }
        for topic, stream in recording.streams.items()
    }
    return {"streams": streams} if streams else {}


def _put_cameras(episode: EpisodeWriter, recording: Recording, settings: Frames) -> dict[str, Any]:
    cameras = list(recording.cameras.values())
    described: dict[str, dict[str, Any]] = {
        camera.key: {"camera": asdict(camera), "frames": recording.frame_count(camera)}
        for camera in cameras
    }
    if settings.codec == "link":
        return described
    writers, contents, counts = [], [], []
    for camera in cameras:
        stored, footage = described[camera.key], kept_video(recording, camera, settings)
        stored["item"], writer = episode.camera(camera.name, packets=bool(footage))
        writers.append(writer)
        if footage:
            video = json.dumps(footage.describe()).encode()
            stored["video"] = episode.put("video", camera.name, video)
            contents.append(footage.contents())
        else:
            stored["camera"] = asdict(stored_camera(camera, settings))
            contents.append(_frame_contents(recording, camera, settings, stored))
        counts.append(len(footage.packets) if footage else stored["frames"])
    for number in _reading_order(recording, cameras, counts):
        writers[number].add(next(contents[number]))
    for writer in writers:
        writer.finish()
    return described


def _reading_order(recording: Recording, cameras: Sequence[Camera], counts: Sequence[int]) -> Array:
    """Give the camera of each frame in turn: by camera, or as they were logged if that is known."""
    numbers = np.repeat(np.arange(len(cameras), dtype=np.int32), counts)
    topics = [recording.topic_of(camera.key) for camera in cameras]
    logs = [recording.streams[topic].log for topic in topics if topic]
    if not logs or len(logs) < len(cameras) or not all(map(len, logs)):
        return numbers
    # Frames that are not one to a message, as in a prepared feed, are spread over the log.
    spread = zip(logs, counts, strict=True)
    times = [log[np.arange(count) * len(log) // max(count, 1)] for log, count in spread]
    return numbers[np.argsort(np.concatenate(times), kind="stable")]


def _frame_contents(
    recording: Recording, camera: Camera, settings: Frames, stored: dict[str, Any]
) -> Iterator[bytes]:
    """Yield each frame's value. For raw frames, note their type and shape in `stored`."""
    for row in range(stored["frames"]):
        frame = stored_frame(recording, camera, row, settings)
        if settings.codec != "raw" or isinstance(frame, bytes):
            yield frames.encode(frame)
            continue
        form = {"dtype": frame.dtype.str, "shape": frame.shape}
        if stored.setdefault("pixels", form) != form:
            raise recording.fault(f"the frames of '{camera.name}' differ in size or type")
        yield frame.tobytes()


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
    elif settings.codec == "raw":
        codec = "raw"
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
    unpack = settings.codec == "raw" and isinstance(frame, bytes)
    if not (unpack or settings.to_jpeg(camera)) and settings.keeps_size(camera):
        return frame
    try:
        pixels = frames.decode(frame, replace(camera, channel_order="rgb", flip="none"))
    except ValueError as error:
        raise undecodable(recording, camera.key, row, error) from None
    pixels = frames.resize(pixels, *settings.size) if settings.size else pixels
    return settings.jpeg(pixels) if settings.to_jpeg(camera) else pixels
