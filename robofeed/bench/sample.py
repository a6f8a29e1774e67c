"""Choose the episodes that are written in every format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from robofeed.bench.settings import EPISODES, Settings
from robofeed.data.selection import by_chance
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.errors import DataError
from robofeed.formats.base import ArrayInfo, Conventions, Entry, Part, Recording
from robofeed.formats.listing import Listing
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame

_PIXEL_BYTES = 1 << 30
"""Unless a number of episodes is asked for, a sample ends once it decodes to this much."""


class Sample(NamedTuple):
    table: EpisodeTable
    steps: int
    pixel_bytes: int


def take_sample(table: EpisodeTable, settings: Settings) -> Sample:
    """Take a seeded sample of the episodes that the recipe keeps, as a single split."""
    chosen: dict[int, Part] = {}
    steps = pixel_bytes = 0
    for number, part, listed, options, _ in table.refs(by_chance(table, settings.seed)):
        entry = listed._replace(splits=())
        part = part._replace(entries=(entry,))
        episode = EpisodeRef(number, part, entry, options).open()
        if options.reason_to_drop(episode):
            continue
        if settings.max_steps and episode.recording.steps > settings.max_steps:
            part = part._replace(reader=partial(_Head, part.reader, settings.max_steps))
            episode = EpisodeRef(number, part, entry, options).open()
        if not len(episode) or options.reason_to_drop(episode):
            continue
        chosen[number] = part
        steps += len(episode)
        for camera in episode.roles.values():
            pixel_bytes += len(episode) * camera.height * camera.width * 3
            if not frames.is_video(camera):  # Else the first format would pay for the disk.
                for step in range(len(episode)):
                    episode.encoded(camera, step)
        full = settings.episodes is None and pixel_bytes >= _PIXEL_BYTES
        if full or len(chosen) == (settings.episodes or EPISODES):
            break
    if not chosen:
        raise DataError(
            f"{table.path}: there is no episode to measure.",
            fix="Check the recipe's filters, and --max_steps.",
        )
    listing = Listing.of(chosen[number] for number in sorted(chosen))
    return Sample(replace(table, listing=listing, links={}), steps, pixel_bytes)


class _Head(Recording):
    """The first steps of a recording."""

    def __init__(
        self, read: Callable[[Part, Entry], Recording], steps: int, part: Part, entry: Entry
    ) -> None:
        super().__init__(part, entry)
        self._whole = read(part, entry)
        self._steps = steps

    def _rows(self, rows: int) -> int:
        spare = rows - self._whole.steps
        return self._steps + spare if spare in (0, 1) else rows

    @property
    def conventions(self) -> Conventions:
        return self._whole.conventions

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {
            key: info._replace(shape=(*map(self._rows, info.shape[:1]), *info.shape[1:]))
            for key, info in self._whole.arrays.items()
        }

    def array(self, key: str) -> Array:
        values = self._whole.array(key)
        return values[: self._rows(len(values))] if values.ndim else values

    @property
    def cameras(self) -> Mapping[str, Camera]:
        return self._whole.cameras

    def frame_count(self, camera: Camera) -> int:
        return self._rows(self._whole.frame_count(camera))

    def frame(self, camera: Camera, row: int) -> Frame:
        return self._whole.frame(camera, row)

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._whole.attributes

    @property
    def instruction(self) -> str:
        return self._whole.instruction

    @property
    def control_hz(self) -> float | None:
        return self._whole.control_hz
