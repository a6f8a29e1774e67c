"""The episodes that a rule compares, and what is usual among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robofeed.checks.curation.footage import Footage
from robofeed.checks.curation.movement import END, HIGH, LOW, MEAN, START, Movement
from robofeed.checks.curation.series import TINY, median
from robofeed.checks.findings import Finding, Kind, name_columns
from robofeed.images.frames import Array

FEWEST_PEERS = 4
"""Among fewer episodes, none can be said to be unlike the others."""


class Demonstration(NamedTuple):
    id: str
    file: str
    splits: tuple[str, ...]
    task: str
    control_hz: float | None
    movement: Movement
    cameras: dict[str, Footage]
    """By name."""

    def finding(self, kind: Kind, message: str, score: float, **more: Any) -> Finding:
        """Make a warning about this episode: by default, about the pose at all its steps."""
        step, stop = self.movement.span
        found = Finding("warning", kind, message, self.movement.key, step, stop=stop, score=score)
        return replace(found, file=self.file, episode=self.id, **more)

    def duration(self, steps: int) -> str:
        seconds = f" ({steps / self.control_hz:.2g} s)" if self.control_hz else ""
        return f"{steps:,} steps{seconds}"


@dataclass(frozen=True)
class Peers:
    """Demonstrations of one robot, in the order of their recording."""

    episodes: Sequence[Demonstration]

    def __len__(self) -> int:
        return len(self.episodes)

    def stack(self, field: str) -> Array:
        return np.array([getattr(episode.movement, field) for episode in self.episodes])

    @cached_property
    def marks(self) -> Array:
        """[episodes, 6, D]. An angle that rests near ±π is given on the positive side."""
        marks = self.stack("marks")
        starts = marks[:, START]
        wraps = (np.abs(starts).max(axis=0) <= np.pi + 0.001) & (median(np.abs(starts)) > 2.6)
        wraps &= (starts > 0).any(axis=0)
        marks[:, [START, END, LOW, HIGH, MEAN]] += 2 * np.pi * (wraps & (starts < 0))[:, None]
        return marks

    @cached_property
    def scale(self) -> Array:
        """Each column's usual range within an episode."""
        reach = self.marks[:, HIGH] - self.marks[:, LOW]
        return np.asarray(np.quantile(reach, 0.7, axis=0) + TINY)

    @cached_property
    def active(self) -> Array:
        """The columns that move by more than their noise and their rounding."""
        rounding = 1e-5 * np.abs(self.marks[:, MEAN]).max(axis=0) + 10 * TINY
        return np.asarray(self.scale > np.maximum(10 * median(self.stack("noise")), rounding))

    @cached_property
    def grippers(self) -> Array:
        """The columns that are named so, or that go between two levels and dwell at them."""
        names = self.episodes[0].movement.names or [""] * len(self.scale)
        named = np.array(["grip" in name.lower() or "finger" in name.lower() for name in names])
        return np.asarray(self.active & (named | (median(self.stack("dwell")) > 0.7)))

    def name(self, columns: Sequence[int] | Array) -> str:
        return name_columns([int(c) for c in columns], self.episodes[0].movement.names, most=3)

    def second(self, episode: Demonstration) -> float:
        """Give the steps in a second. With no rate, a demonstration is taken to last seven."""
        return episode.control_hz or self._guessed_rate

    @cached_property
    def _guessed_rate(self) -> float:
        return float(np.clip(median(self.stack("moving")) / 7, 8, 50))

    def by_task(self) -> Iterator[tuple[Array, bool]]:
        """Yield the positions of each task's episodes, and whether they are of one task.

        The tasks that have too few episodes come last, together.
        """
        tasks: dict[str, list[int]] = defaultdict(list)
        for number, episode in enumerate(self.episodes):
            tasks[episode.task].append(number)
        yield from ((np.array(own), True) for own in tasks.values() if len(own) >= FEWEST_PEERS)
        rest = sorted(n for own in tasks.values() if len(own) < FEWEST_PEERS for n in own)
        if len(rest) >= FEWEST_PEERS:
            yield np.array(rest), False
