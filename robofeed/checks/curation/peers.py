"""The episodes that a rule compares, and what is usual among them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robofeed.checks.curation.footage import Footage
from robofeed.checks.curation.movement import HIGH, LOW, MEAN, START, Movement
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
        """[episodes, 6, D]. An angle that wraps is given within half a turn of its usual value."""
        marks, turns = self.stack("marks"), self.stack("turns").max(axis=0)
        starts = marks[:, START]
        near_pi = (np.abs(starts).max(axis=0) <= np.pi + 0.001) & (median(np.abs(starts)) > 2.6)
        turns[near_pi & (turns == 0)] = 2 * np.pi
        for column in np.flatnonzero(turns):
            turn = float(turns[column])
            own = marks[:, :, column] / turn
            usual = np.angle(np.exp(2j * np.pi * own).sum(axis=0)) / (2 * np.pi)
            usual += np.round(median(own) - usual)
            marks[:, :, column] -= turn * np.round(own - usual)
        return marks

    @cached_property
    def scale(self) -> Array:
        """Each column's usual range within an episode."""
        reach = np.diff(self.stack("marks")[:, [LOW, HIGH]], axis=1)[:, 0]
        return np.asarray(np.quantile(reach, 0.7, axis=0) + TINY)

    @cached_property
    def active(self) -> Array:
        """The columns that move by more than their noise and their rounding."""
        rounding = 1e-5 * np.abs(self.marks[:, MEAN]).max(axis=0) + 10 * TINY
        return np.asarray(self.scale > np.maximum(10 * median(self.stack("noise")), rounding))

    @cached_property
    def switches(self) -> Array:
        """The pose's and the action's columns that go between two levels, and dwell at them."""
        return np.asarray(median(self.stack("dwell")) > 0.7)

    @cached_property
    def grippers(self) -> Array:
        names = self.episodes[0].movement.names or [""] * len(self.scale)
        named = np.array(["grip" in name.lower() or "finger" in name.lower() for name in names])
        return np.asarray(self.active & (named | self.switches[: len(named)]))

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

        The tasks that have too few episodes are taken together.
        """
        tasks = number_tasks(self.episodes)
        order = tasks.argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1):
            if len(own) >= FEWEST_PEERS:
                yield own, bool(tasks[own[0]])


def number_tasks(episodes: Sequence[Demonstration]) -> Array:
    """Number each episode's task from 1 on. The tasks that have too few episodes share 0."""
    counts = Counter(episode.task for episode in episodes)
    common = [task for task, count in counts.items() if count >= FEWEST_PEERS]
    numbers = {task: number for number, task in enumerate(common, 1)}
    return np.array([numbers.get(episode.task, 0) for episode in episodes])
