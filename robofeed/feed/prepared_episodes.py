"""Turn an episode into what a prepared feed holds of it. Workers do this."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from robofeed.data.loop import Batch
from robofeed.data.prepared import Finish, Stamp
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef
from robofeed.data.vectors import FIELDS
from robofeed.formats.base import (
    ArrayInfo,
    ColumnNames,
    Conventions,
    Entry,
    Part,
    Recording,
    Stream,
)
from robofeed.formats.faults import undecodable
from robofeed.formats.identity import source_hint
from robofeed.formats.store.copying import Copied, ShardDraft, shard_draft
from robofeed.formats.store.manifest import Shard
from robofeed.formats.store.prepared import arrangement, rows_key
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame


def prepare_episodes(
    drafts: Path, finish: Finish, batch: Batch
) -> tuple[Shard, list[Copied]] | None:
    """Write a shard of a batch's episodes."""
    batch.refs = [_watching(ref, finish) for ref in batch.refs]
    with shard_draft(drafts, finish.frames) as draft:
        copies = [copy for _, copy in batch.map(partial(_prepare, draft, finish))]
        return draft.seal(copies) if copies else None


def finished_frame(finish: Finish, recording: Recording, camera: Camera, row: int) -> Array:
    """Decode and resize a frame with the very call that a loader makes."""
    try:
        return frames.decode(recording.frame(camera, row), camera, finish.size, fit=finish.fit)
    except ValueError as error:
        raise undecodable(recording, camera.key, row, error) from None


def _prepare(draft: ShardDraft, finish: Finish, episode: EpisodeReader, settings: str) -> Copied:
    watched = cast(_Watched, episode.recording)
    recording = watched.recording
    _read_as_samples_do(episode, finish)
    finished = _FinishedEpisode(recording, watched.used, _tracks(episode, finish), finish)
    copy = draft.add(finished, finished.source())
    recording.part.check_unchanged()
    hint, locator = source_hint(recording.part, recording.entry), recording.entry.locator
    stamp = Stamp(settings, hint, locator, len(episode), recording.linked_files())
    return copy._replace(entry=copy.entry._replace(fingerprint=stamp.text()))


def _read_as_samples_do(episode: EpisodeReader, finish: Finish) -> None:
    for field in FIELDS:
        episode.names(field)
    for key in finish.extras:
        episode.at_steps(key)
    _ = episode.instructions, episode.real_actions


class _Watched:
    """Stands for a recording, and notes which arrays are read."""

    def __init__(self, read: Callable[[Part, Entry], Recording], part: Part, entry: Entry) -> None:
        self.recording = read(part._replace(reader=read), entry)
        self.used: dict[str, Array] = {}

    def array(self, key: str) -> Array:
        if key not in self.used:
            self.used[key] = self.recording.array(key)
        return self.used[key].copy()  # What is stored must be as recorded, whatever callers do.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.recording, name)


def _watching(ref: EpisodeRef, finish: Finish) -> EpisodeRef:
    reader: Any = partial(_Watched, ref.part.reader)
    settings = finish.settings_digest(ref.options)
    return ref._replace(part=ref.part._replace(reader=reader), extra=settings)


class _Track(NamedTuple):
    """A camera as the recipe reads it, and its rows that some step shows."""

    role: str
    camera: Camera
    rows: Array


def _tracks(episode: EpisodeReader, finish: Finish) -> dict[str, _Track]:
    """Give each arrangement of a camera once, by its key in the store."""
    cameras = episode.sampled_cameras if finish.has_images else {}
    tracks: dict[str, _Track] = {}
    for role, camera in cameras.items():
        if arrangement(camera) not in (arrangement(track.camera) for track in tracks.values()):
            key = arrangement(camera) if camera.key in tracks else camera.key
            tracks[key] = _Track(role, camera, np.unique(episode.camera_rows(camera)))
    return tracks


class _FinishedEpisode(Recording):
    """The arrays that samples read, and the frames that they show, as a recording to copy."""

    def __init__(
        self,
        recording: Recording,
        arrays: Mapping[str, Array],
        tracks: Mapping[str, _Track],
        finish: Finish,
    ) -> None:
        super().__init__(recording.part, recording.entry)
        self._recording, self._tracks, self._finish = recording, tracks, finish
        self._rows = {
            rows_key(key): track.rows
            for key, track in tracks.items()
            if len(track.rows) != recording.frame_count(track.camera)
        }
        self._arrays = {**arrays, **self._rows}

    def source(self) -> dict[str, Any]:
        """Describe the whole recording, as `PreparedRecording` presents it."""
        recording = self._recording
        return {
            "arrays": dict(recording.arrays),
            "cameras": {name: asdict(camera) for name, camera in recording.cameras.items()},
            "frames": {c.key: recording.frame_count(c) for c in recording.cameras.values()},
            "finished": {arrangement(track.camera): key for key, track in self._tracks.items()},
        }

    @property
    def origin(self) -> str:
        return self._recording.origin

    @property
    def conventions(self) -> Conventions:
        return self._recording.conventions

    @property
    def steps(self) -> int:
        return self._recording.steps

    @property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {key: ArrayInfo(v.shape, v.dtype.name) for key, v in self._arrays.items()}

    def array(self, key: str) -> Array:
        return self._arrays[key]

    @property
    def cameras(self) -> Mapping[str, Camera]:
        return {track.role: self._finished(key, track) for key, track in self._tracks.items()}

    def frame_count(self, camera: Camera) -> int:
        return len(self._tracks[camera.key].rows)

    def frame(self, camera: Camera, row: int) -> Frame:
        _, recorded, rows = self._tracks[camera.key]
        return finished_frame(self._finish, self._recording, recorded, int(rows[row]))

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._recording.attributes

    @property
    def instruction(self) -> str:
        return self._recording.instruction

    @property
    def control_hz(self) -> float | None:
        return self._recording.control_hz

    @property
    def streams(self) -> Mapping[str, Stream]:
        return self._recording.streams

    def column_names(self, key: str) -> ColumnNames | None:
        return None if key in self._rows else self._recording.column_names(key)

    def _finished(self, key: str, track: _Track) -> Camera:
        height, width = self._finish.size or (track.camera.height, track.camera.width)
        form = track.camera.dtype, track.camera.depth
        return Camera(track.role, key, "raw", height, width, *form)
