"""Number the steps of all segments as LeRobot does, and open the episode that a step is in."""

from functools import partial

import numpy as np

from robofeed.compat.lerobot.source import Source
from robofeed.compat.lerobot.steps import Steps
from robofeed.compat.lerobot.survey import survey
from robofeed.data.reader import EpisodeReader
from robofeed.feed.recent import Cache, RecentEpisodes
from robofeed.formats.base import Recording
from robofeed.images.frames import Array


class Segments:
    """The surveyed episodes of a source. It pickles, and the copy opens its own files."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.survey = survey(source)
        self.borders = np.cumsum([0, *(len(each.steps) for each in self.survey.segments)])
        """Each segment's first `index`, and then the number of all steps."""
        self.task_numbers = {t: n for n, t in reversed(list(enumerate(self.survey.tasks)))}
        self._steps: Cache[Steps] = Cache()
        self._open: RecentEpisodes[Recording] = RecentEpisodes()

    def __len__(self) -> int:
        return len(self.survey.segments)

    def steps(self, number: int) -> Steps:
        """Give the values of the whole episode that a segment is part of."""
        if (steps := self._steps.get(place := self.survey.segments[number][:2])) is None:
            known = self.survey.features, self.task_numbers, self.source.settings
            steps = Steps(self._episode(*place)[1], *known)
            self._steps.put(place, steps, steps.nbytes)
        return steps

    def frames(self, number: int, key: str, steps: Array) -> Array:
        """Give a camera's frames at some steps of a segment, which count from its start."""
        segment = self.survey.segments[number]
        recording = self._open.get(segment[:2], partial(self._episode, *segment[:2]))
        return self.steps(number).frames(recording, key, segment.steps.start + steps)

    def columns(self, number: int, steps: Array) -> dict[str, Array]:
        """Give every column at some steps of a segment, which count from its start."""
        start = self.survey.segments[number].steps.start
        return {
            "timestamp": (steps / self.survey.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(len(steps), number),
            "index": self.borders[number] + steps,
        } | {key: rows[start + steps] for key, rows in self.steps(number).columns.items()}

    def _episode(self, table: int, row: int) -> tuple[Recording, EpisodeReader]:
        episode = next(self.source.tables[table].refs(np.array([row]))).open()
        return episode.recording, episode
