"""A copy of the benchmark's episodes in one format."""

import random
import re
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robofeed.bench.formats import BenchFormat
from robofeed.bench.readers import Layout
from robofeed.bench.settings import Settings
from robofeed.convert.export import RECORD, export
from robofeed.convert.store import convert_table
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable, list_episodes
from robofeed.formats.detect import find_dataset
from robofeed.formats.writing import STORE, find_target
from robofeed.images.recoding import Frames
from robofeed.support.workers import worker_pool

_WINDOW_EPISODES = 200
_WINDOWS = 5000


@dataclass(frozen=True)
class Copy:
    contender: BenchFormat
    table: EpisodeTable
    episodes: Sequence[int]
    """Each sampled episode's position in this copy."""
    write_seconds: Sequence[float] = ()
    notes: Sequence[str] = ()

    def episode(self, number: int) -> EpisodeReader:
        return self.table.ref(number).open()

    @cached_property
    def files(self) -> list[Path]:
        found = self.table.path.rglob("*")
        return sorted(file for file in found if file.is_file() and file.name != RECORD)

    @cached_property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @cached_property
    def arrays(self) -> dict[str, str]:
        """Map format-independent names, such as `state`, to this copy's numeric arrays."""
        recording = self.episode(self.episodes[0]).recording
        roles = {recording.conventions.state: "state", recording.conventions.action: "action"}
        return {
            roles.get(key, key.replace("/", ".")): key
            for key, (shape, dtype) in recording.arrays.items()
            if re.match("u?int|float|bool", dtype) and shape and min(shape) > 0
            if shape[0] - recording.steps in (0, 1)
        }

    @cached_property
    def cameras(self) -> dict[str, tuple[int, int]]:
        """The height and width of each, by its key."""
        cameras = self.episode(self.episodes[0]).roles.values()
        return {camera.key: (camera.height, camera.width) for camera in cameras}

    def layout(self, arrays: Collection[str]) -> Layout:
        places = [(ref.part.file.path, ref.entry.locator) for ref in self.table]
        keys = [self.arrays[name] for name in arrays]
        return Layout(str(self.table.path), self.contender.format, places, keys, self.cameras)

    def windows(self, seed: int) -> list[tuple[int, int]]:
        """Draw episodes and steps, so that each step of those episodes is as likely."""
        chance = random.Random(seed)
        numbers = chance.sample(self.episodes, min(len(self.episodes), _WINDOW_EPISODES))
        lengths = {number: len(self.episode(number)) for number in numbers}
        drawn = chance.choices(numbers, list(lengths.values()), k=_WINDOWS)
        return [(number, chance.randrange(lengths[number])) for number in drawn]


def find_copy(contender: BenchFormat, folder: Path) -> Copy:
    table = list_episodes(find_dataset(folder, contender.format))
    return Copy(contender, table, range(len(table)))


def write_copy(
    contender: BenchFormat, sample: EpisodeTable, folder: Path, settings: Settings
) -> Copy:
    """Write the sample, each time in a fresh process. A slow write is not repeated."""
    times: list[float] = []
    while not times or (len(times) < settings.repeats and times[0] < settings.seconds):
        shutil.rmtree(folder, ignore_errors=True)
        with worker_pool(1) as pool:
            work = pool.submit(_write, contender, sample, folder, settings.n_workers)
            seconds, notes = work.result()
        times.append(seconds)
    found = find_copy(contender, folder)
    episodes = found.episodes
    if contender.format == STORE:  # It has an order of its own; the others keep the sample's.
        numbers = {id: number for number, id in enumerate(found.table.ids())}
        episodes = [numbers[id] for id in sample.ids()]
    return Copy(contender, found.table, episodes, times, notes)


def _write(
    contender: BenchFormat, sample: EpisodeTable, folder: Path, n_workers: int | None
) -> tuple[float, Sequence[str]]:
    # Imports, the source's and the writer's, come before the clock starts.
    sample.ref(0).open().roles  # noqa: B018
    if contender.format != STORE:
        find_target(contender.format)
    frames, start = Frames(contender.frames), time.perf_counter()
    if contender.format == STORE:
        done = convert_table(sample, folder, frames=frames, n_workers=n_workers)
    else:
        done = export([sample], folder, contender.format, frames=frames, n_workers=n_workers)
    return time.perf_counter() - start, done.notes
