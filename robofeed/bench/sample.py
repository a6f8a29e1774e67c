"""Choose the episodes that are written in every format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from robofeed.bench.settings import EPISODES, Settings
from robofeed.data.listing import Listing
from robofeed.errors import DataError
from robofeed.formats.base import ArrayInfo, Conventions, Entry, Part, Recording
from robofeed.formats.parts import Parts
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.files import hash_text

_PIXEL_BYTES = 1 << 30
"""Unless a number of episodes is asked for, a sample ends once it decodes to this much."""


class Sample(NamedTuple):
    listing: Listing
    steps: int
    pixel_bytes: int


def take_sample(listing: Listing, settings: Settings) -> Sample:
    """Take a seeded sample of the episodes that the recipe keeps, as a single split."""
    places = list(listing.places())
    by_chance = sorted(enumerate(places), key=lambda at: hash_text(at[1][1].id, settings.seed))
    chosen: dict[int, Part] = {}
    steps = pixel_bytes = 0
    for number, (part, listed) in by_chance:
        entry = listed._replace(splits=())
        part = part._replace(entries=(entry,))
        episode = listing.view.episode(part, entry)
        if not listing.view.keeps(episode):
            continue
        if settings.max_steps and episode._recording.steps > settings.max_steps:
            part = part._replace(reader=partial(_Head, part.reader, settings.max_steps))
            episode = listing.view.episode(part, entry)
        if not len(episode) or not listing.view.keeps(episode):
            continue
        chosen[number] = part
        steps += len(episode)
        for camera in episode._roles.values():
            pixel_bytes += len(episode) * camera.height * camera.width * 3
            if not frames.is_video(camera):  # Else the first format would pay for the disk.
                for step in range(len(episode)):
                    episode._encoded(camera, step)
        full = settings.episodes is None and pixel_bytes >= _PIXEL_BYTES
        if full or len(chosen) == (settings.episodes or EPISODES):
            break
    if not chosen:
        raise DataError(
            f"{listing.path}: there is no episode to measure.",
            fix="Check the recipe's filters, and --max_steps.",
        )
    parts = Parts(chosen[number] for number in sorted(chosen))
    return Sample(replace(listing, parts=parts), steps, pixel_bytes)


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
