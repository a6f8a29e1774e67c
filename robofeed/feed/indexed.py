"""Samples by number: item i depends only on the seed, the list of episodes and i."""

from functools import cached_property

import numpy as np

from robofeed.feed.order import Interleaving, derive_seed, shuffled
from robofeed.feed.plan import Plan
from robofeed.feed.recent import Cache, open_bytes
from robofeed.feed.sample import Sample
from robofeed.feed.windows import EpisodeArrays
from robofeed.formats.base import Recording
from robofeed.support.files import digest, digest_each

_BLOCK = 256
_ARRAYS_BYTES = 512 << 20
"""Each process keeps the states and actions of this much of the mixture."""
_EPISODE_BYTES = 4 << 10


class IndexedSamples:
    """An endless shuffled sequence, in which each dataset goes through its steps in passes."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self._plan = plan
        self._seed = seed
        self._turns = Interleaving(plan.shares)
        capped = [np.minimum(source.lengths, plan.settings.max_steps) for source in plan.sources]
        self._ends = [np.cumsum(lengths) for lengths in capped]
        self._arrays: Cache[EpisodeArrays] = Cache(_ARRAYS_BYTES)
        self._recordings: Cache[Recording] = Cache()
        self.steps = sum(int(ends[-1]) for ends in self._ends)
        """How many different samples one pass over every dataset has."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides which step an index means: episodes, weights and seed."""
        plan = self._plan
        episodes = [
            [s.name, digest_each(s.table.ids()), digest(s.lengths.tolist())] for s in plan.sources
        ]
        shares = [round(share, 12) for share in plan.shares]
        return digest([episodes, shares, plan.settings.max_steps, self._seed])

    def locate(self, index: int) -> tuple[int, int, int]:
        """Give the dataset, the episode and the step of a sample, reading nothing."""
        number, turn = self._turns.locate(self._shuffled_locally(index))
        source, ends = self._plan.sources[number], self._ends[number]
        epoch, place = divmod(turn, int(ends[-1]))
        seed = derive_seed(self._seed, source.name, epoch)
        place = shuffled(place, int(ends[-1]), seed)
        episode = int(ends.searchsorted(place, side="right"))
        step, length = place - (int(ends[episode - 1]) if episode else 0), source.lengths[episode]
        if length > self._plan.settings.max_steps:  # Each pass takes another choice of its steps.
            step = shuffled(step, int(length), derive_seed(seed, episode))
        return number, episode, step

    def __getitem__(self, index: int) -> Sample:
        """Cut a sample. Its frames are not read yet."""
        number, position, step = self.locate(index)
        key, source, episode = (number, position), self._plan.sources[number], None
        if (arrays := self._arrays.get(key)) is None:
            windows = source.windows(position, self._plan.settings)
            arrays, episode = windows.arrays, windows.episode
            self._arrays.put(key, arrays, _EPISODE_BYTES + arrays.nbytes)
        if not (cameras := arrays.template.cameras):
            return arrays.at(step, None)
        if (recording := self._recordings.get(key)) is None:
            episode = source.table.ref(position).open() if episode is None else episode
            recording = episode.recording
            self._recordings.put(key, recording, open_bytes(episode, cameras.values()))
        return arrays.at(step, recording)

    def _shuffled_locally(self, index: int) -> int:
        """Shuffle within short blocks. In strict turns, each rank would see only one dataset."""
        if len(self._ends) == 1:
            return index
        within = index % self.steps % _BLOCK
        first = index - within
        size = min(_BLOCK, self.steps - first % self.steps)
        return first + shuffled(within, size, derive_seed(self._seed, first))
