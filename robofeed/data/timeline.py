"""Which steps an episode has, and the row of each array and camera at each step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robofeed.formats.base import Recording
from robofeed.images.frames import Array
from robofeed.recipes.columns import RECIPE_FIX, read_columns
from robofeed.recipes.model import Piece, Recipe, StillStart


@dataclass(frozen=True, eq=False)
class Timeline:
    """An index from an episode's steps to the rows of its recording.

    The *clock* ticks once a step, also where steps are left out; a recipe's `shift` counts its
    ticks. The episode's steps are the ticks that are kept. A gap between them is a *cut*, which no
    window crosses. Each edit returns a new timeline; apply `align`, `keep`, then `resample`.
    """

    length: int
    """The number of rows in the recording."""
    clock: Array
    """The recording's row at each tick."""
    segments: Array
    """For each tick, the number of the uncut segment that it is in, or -1 if it is left out."""
    indexes: Mapping[str, Array] = field(default_factory=dict)
    """For a key with its own clock or a lag: its row at each row of the recording, or -1."""

    @classmethod
    def whole(cls, length: int) -> "Timeline":
        return cls(length, np.arange(length), np.zeros(length, int))

    def __len__(self) -> int:
        return len(self._ticks)

    def where(self, keep: Array) -> "Timeline":
        """Keep the steps at which `keep` is true."""
        segments = self.segments.copy()
        segments[self._ticks[~keep]] = -1
        return replace(self, segments=segments)

    def keep(self, ranges: Iterable[tuple[int, int]]) -> "Timeline":
        """Keep the steps in these ranges of the recording's rows, with a cut between ranges."""
        inside = np.full(self.length, -1)
        for number, (start, stop) in enumerate(ranges):
            inside[start:stop] = number
        inside = inside[self.clock]
        segments = self.segments * (inside.max(initial=0) + 1) + inside
        return replace(self, segments=np.where((self.segments < 0) | (inside < 0), -1, segments))

    def align(self, key: str, index: Array) -> "Timeline":
        """Give a key its own row for each row of the recording. A step with none (-1) is lost."""
        aligned = replace(self, indexes={**self.indexes, key: index})
        return aligned.where(index[self.clock[self._ticks]] >= 0)

    def resample(self, ticks: Array) -> "Timeline":
        """Make these ticks the new clock, as a lower rate does. Cuts between them remain."""
        numbered = np.full(len(self.clock), -1)
        numbered[self._ticks] = np.searchsorted(self.cuts, np.arange(len(self)), side="right")
        return replace(self, clock=self.clock[ticks], segments=numbered[ticks])

    def rows(self, key: str, count: int, shift: int = 0) -> tuple[Array, Array]:
        """Give each step's row in an array of `count` rows, and whether that row exists.

        Where a shift runs off either end of the array, the row is the nearest one.
        """
        ticks = self._ticks + shift
        if len(self.clock) == self.length and key not in self.indexes:
            nearest = np.minimum(np.maximum(ticks, 0), count - 1)  # It may have a trailing row.
            return nearest, nearest == ticks
        nearest = ticks.clip(0, len(self.clock) - 1)
        rows = (
            self.indexes[key][self.clock[nearest]] if key in self.indexes else self.clock[nearest]
        )
        return rows.clip(0), (nearest == ticks) & (rows >= 0)

    def segment(self, step: int) -> range:
        """Give the steps that a window at this step may use."""
        after = int(self.cuts.searchsorted(step, side="right"))
        start = self.cuts[after - 1] if after else 0
        return range(start, self.cuts[after] if after < len(self.cuts) else len(self))

    @cached_property
    def cuts(self) -> Array:
        """The steps that follow a cut."""
        apart = (np.diff(self._ticks) != 1) | (np.diff(self.segments[self._ticks]) != 0)
        return np.flatnonzero(apart) + 1

    @cached_property
    def recorded_steps(self) -> range | Array:
        """The recording's row at each step: a range where it can be."""
        rows: Array = self.clock[self._ticks]
        if (np.diff(rows) != 1).any():
            return rows
        return range(rows[0], rows[-1] + 1) if len(rows) else range(0)

    @cached_property
    def _ticks(self) -> Array:
        return np.flatnonzero(self.segments >= 0)


def changes_length(recipe: Recipe) -> bool:
    """Tell whether an episode may have fewer steps than its recording."""
    return bool(recipe.trim_still_start or any(p.shift and not p.pad for p in recipe.pieces))


def build_timeline(recording: Recording, recipe: Recipe) -> Timeline:
    """Apply a recipe's trims and shifts to a recording's steps."""
    timeline = Timeline.whole(recording.steps)
    if recipe.trim_still_start:
        start = _last_still_step(recording, recipe.trim_still_start)
        timeline = timeline.keep([(start, recording.steps)])
    for piece in recipe.pieces:
        if piece.shift and not piece.pad:
            timeline = timeline.where(has_rows(recording, timeline, piece))
    if recording.steps and not len(timeline):
        cause = f"the recipe's trims and shifts leave none of its {recording.steps} steps"
        raise recording.fault(cause, RECIPE_FIX)
    return timeline


def has_rows(recording: Recording, timeline: Timeline, piece: Piece) -> Array:
    """Tell for each step whether a shifted piece has a recorded row, and so needs no padding."""
    count = recording.steps
    if piece.shift > 0 and recording.conventions.trailing_row:
        count = len(read_columns(recording, piece.key))
    return timeline.rows(piece.key, count, piece.shift)[1]


def _last_still_step(recording: Recording, still: StillStart) -> int:
    values = read_columns(recording, still.key)
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    # NaN counts as movement, so that it stays in the episode and is reported there.
    with np.errstate(invalid="ignore"):
        moved = ~(np.abs(values[1:] - values[:1]) <= still.tolerance).all(axis=1)
    if not moved.any():
        cause = f"'{still.key}' never moves by more than {still.tolerance:g}, so all of it is still"
        raise recording.fault(cause, RECIPE_FIX)
    return int(moved.argmax())
