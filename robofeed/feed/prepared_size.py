"""What is still to prepare of a feed, how large it will be, and whether the machine has room."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from robofeed.data.loop import Batch
from robofeed.data.prepared import DamagedFeed, Finish, PreparedStore, unprepared, without_readers
from robofeed.data.reader import EpisodeReader
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, RobofeedError
from robofeed.feed.prepared_episodes import finished_frame
from robofeed.formats.store.shard import stored_size
from robofeed.images import frames
from robofeed.images.recoding import PreparedFrames
from robofeed.profile import Profile
from robofeed.support.columns import Mask, is_among, numbers
from robofeed.support.text import byte_size, counted

_PROBES = 3
_EPISODE_BYTES = 8 << 10
_SPARE_BYTES = 50 << 20
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_log = logging.getLogger(__name__)


class _Step(NamedTuple):
    """The bytes that a step takes, as the profile asks and as JPEG, and its number of frames."""

    size: float = 0
    jpeg_size: float = 0
    cameras: float = 0


@dataclass(frozen=True)
class Work:
    """What a run has to do to one dataset's prepared feed."""

    name: str
    store: PreparedStore
    damaged: bool
    due: Sequence[EpisodeTable]
    """The training and the held-out episodes that are not prepared, with their lengths."""
    unused: Mask
    """The rows of the store's index to delete."""
    reused: int
    reused_steps: int
    step: _Step

    @property
    def episodes(self) -> int:
        return sum(map(len, self.due))

    @property
    def steps(self) -> int:
        return sum(int(numbers(table["steps"])[table.rows].clip(0).sum()) for table in self.due)

    @property
    def is_due(self) -> bool:
        return bool(self.episodes or self.unused.any() or self.damaged)

    @property
    def new_bytes(self) -> int:
        return int(self.steps * self.step.size) + self.episodes * _EPISODE_BYTES

    def stored_bytes(self, rows: Mask) -> int:
        return int(numbers(self.store.index.listing(rows).rows["bytes"]).sum())


@dataclass(frozen=True)
class Estimate:
    """A profile's whole prepared feed, once it is up to date."""

    work: Sequence[Work]

    @property
    def size(self) -> int:
        return sum(work.stored_bytes(~work.unused) + work.new_bytes for work in self.work)

    @property
    def jpeg_size(self) -> int:
        return sum(
            int((work.steps + work.reused_steps) * work.step.jpeg_size)
            + (work.episodes + work.reused) * _EPISODE_BYTES
            for work in self.work
        )


def plan_work(profile: Profile, spec: DatasetSpec, n_workers: int | None) -> Work:
    folder, finish = profile.prepared_folder / spec.name, Finish.of(profile)
    try:
        store, damaged = PreparedStore.read(folder, finish), False
    except DamagedFeed:
        store, damaged = PreparedStore.empty(folder, finish), True
    tables = spec.training(), spec.held_out()
    found = [store.match(table) for table in tables]
    due = [unprepared(*side, n_workers) for side in zip(tables, found, strict=True)]
    matches = [match for side in found for match in side.values()]
    unused = np.ones(len(store.live), bool)
    unused[[match.row for match in matches]] = False
    if profile.frozen:  # Episodes that came after this run are there for later ones.
        replaced = [id for table in due for id in table.ids()]
        unused &= ~store.live | is_among(store.index.rows["id"], replaced)
    step = _probe(finish, next((table for table in due if len(table)), tables[0]))
    steps = sum(match.steps for match in matches)
    return Work(spec.name, store, damaged, due, unused, len(matches), steps, step)


def check_room(profile: Profile, estimate: Estimate) -> None:
    """Say how large the feed will be. Refuse a disk that is too small, and warn about memory."""
    folder, work = profile.prepared_folder, estimate.work
    if episodes := sum(each.episodes for each in work):
        needed = sum(each.new_bytes for each in work)
        _log.info(
            "The prepared feed will take about %s in %s, as `%s` frames: %s more for %s.",
            *(byte_size(estimate.size), folder, profile.prepared.frames),
            *(byte_size(needed), counted(episodes, "episode")),
        )
        free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
        free += sum(map(_reclaimable, work))
        if needed + _SPARE_BYTES > free:
            raise DataError(
                f"{folder}: the prepared feed needs about {byte_size(needed)} more, and the disk "
                f"has {byte_size(free)} free.",
                fix=f"Free some space, or move `output`. {_smaller(profile, estimate)}",
            )
    if warning := beyond_memory(profile, estimate):
        _log.warning("%s. %s", warning[0][0].upper() + warning[0][1:], warning[1])


def beyond_memory(profile: Profile, estimate: Estimate) -> tuple[str, str] | None:
    """Give the problem and the advice, if the page cache cannot hold the feed."""
    if (size := estimate.size) <= (memory := memory_bytes()):
        return None
    return (
        f"the prepared feed, {byte_size(size)}, is larger than this machine's memory, "
        f"{byte_size(memory)}, so loading will run at the speed of the disk",
        _smaller(profile, estimate),
    )


def _smaller(profile: Profile, estimate: Estimate) -> str:
    if profile.prepared.frames == "jpeg":
        return "A lower `quality`, `sample.image_size` or `sample.rate` makes it smaller."
    size = byte_size(estimate.jpeg_size)
    return f"With `prepared: {{frames: jpeg}}`, which is lossy, it would take about {size}."


def _reclaimable(work: Work) -> int:
    if not work.unused.any():
        return 0
    with without_readers(work.store.index.store) as alone:
        return work.stored_bytes(work.unused) if alone else 0


def memory_bytes() -> int:
    """Give the machine's memory, or a container's limit if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    for file in map(Path, _MEMORY_LIMITS):
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits)


def _probe(finish: Finish, table: EpisodeTable) -> _Step:
    """Finish a step of a few episodes. Their faults are met again in the work itself."""
    spaced = np.unique(np.linspace(0, len(table) - 1, _PROBES).astype(int))
    batch = Batch(list(table.refs(table.rows[spaced])), collect=(RobofeedError,))
    steps = [step for _, step in batch.map(partial(_measure_step, finish))]
    return _Step(*np.mean(steps, axis=0).tolist()) if steps else _Step()


def _measure_step(finish: Finish, episode: EpisodeReader) -> _Step:
    steps = max(len(episode), 1)
    vectors = sum(episode.vectors(field).values.nbytes for field in FIELDS) / steps
    vectors *= episode.timeline.length / steps  # Arrays keep all their recorded rows.
    cameras = episode.sampled_cameras.values() if finish.has_images and len(episode) else ()
    sizes = np.full(2, vectors)
    for camera in cameras:
        row = int(episode.camera_rows(camera)[len(episode) // 2])
        pixels = finished_frame(finish, episode.recording, camera, row)
        for at, kept in enumerate((finish.frames, PreparedFrames("jpeg"))):
            if kept.codec == "raw":
                size = pixels.nbytes
            elif kept.codec == "jpeg" and not camera.depth:
                size = len(kept.jpeg(pixels))
            else:
                size = len(frames.encode(pixels))
            sizes[at] += stored_size(size)
    return _Step(sizes[0], sizes[1], len(cameras))
