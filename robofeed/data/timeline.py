"""Which steps an episode has, and the row of each array and camera at each step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robofeed.data.alignment import Alignment
from robofeed.data.tracks import SECOND
from robofeed.images.frames import Array

_ROUNDING = 1e-6
"""Of a row: a step that falls this little before a row, by floating-point error, takes it."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """An index from an episode's steps to the rows of its recording.

    The *clock* ticks once a step, also where steps are left out; a recipe's `shift` counts its
    ticks. The episode's steps are the ticks that are kept. A gap between them is a *cut*, which no
    window crosses. Each edit returns a new timeline; apply `lag`, `keep`, then `resample`.
    """

    length: int
    """The number of rows in the recording. In a bag, the rows are the ticks of its alignment."""
    clock: Array
    """The recording's row at each tick. A tick that is left out may lie outside the recording."""
    segments: Array
    """For each tick, the number of the uncut segment that it is in, or -1 if it is left out."""
    lags: Mapping[str, int] = field(default_factory=dict)
    """For a key that lags, what to add to a step's row."""
    alignment: Alignment | None = None
    ends: Array | None = None
    """At a lower rate: for each tick, the row after the last that it stands for."""
    decided: Array | None = None
    """The start and the stop of each range of rows that a decision keeps. No shift leaves them."""

    @classmethod
    def whole(cls, length: int) -> "Timeline":
        return cls(length, np.arange(length), np.zeros(length, int))

    @classmethod
    def aligned(cls, alignment: Alignment) -> "Timeline":
        """Keep the ticks at which every topic in use has a recent message."""
        length = len(alignment.ticks)
        return cls(length, np.arange(length), alignment.stretches, alignment=alignment)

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
        inside = inside.take(self.clock, mode="clip")
        segments = self.segments * (inside.max(initial=0) + 1) + inside
        return replace(self, segments=np.where((self.segments < 0) | (inside < 0), -1, segments))

    def lag(self, key: str, rows: int, count: int) -> "Timeline":
        """Let a key of `count` rows be read so many rows later. A step with no such row is lost."""
        lagged = replace(self, lags={**self.lags, key: rows})
        return lagged.where(lagged.rows(key, count)[1])

    def resample(self, control_hz: float, rate: float, margin: int) -> "Timeline":
        """Tick `rate` times a second, from the first step of each segment.

        Each tick takes the latest row at or before its time. Each segment gets `margin` more ticks
        on both sides, which are left out, for shifts to reach.
        """
        rows, parts = self.clock[self._ticks], []
        for number, steps in enumerate(self.uncut()):
            first, stop = int(rows[steps.start]), int(rows[steps.stop - 1]) + 1
            ticks, clock = self._grid(first, stop, control_hz, rate, margin)
            kept = ((ticks >= 0) & (clock < stop))[:-1]
            ends = np.where(kept, np.minimum(clock[1:], stop), clock[1:])
            parts.append((clock[:-1], np.where(kept, number, -1), ends))
        clock, segments, ends = map(np.concatenate, zip(*parts, strict=True))
        return replace(self, clock=clock, segments=segments, ends=ends)

    def rows(self, key: str, count: int, shift: int = 0) -> tuple[Array, Array]:
        """Give each step's row in an array of `count` rows, and whether that row exists.

        Where a shift runs out of its `reach`, the row is the nearest one.
        """
        ticks = self._ticks + shift
        wanted = (ticks if self.ends is None else self.clock[ticks]) + self.lags.get(key, 0)
        first, last = self.reach(count, shifted=bool(shift))
        nearest = np.minimum(np.maximum(wanted, first), last)
        return nearest, nearest == wanted

    def stops(self, count: int, shift: int = 0) -> Array:
        """At a lower rate, give for each step the row after the last that it stands for."""
        assert self.ends is not None
        return np.asarray(np.minimum(self.ends[self._ticks + shift], self.reach(count)[1] + 1))

    def reach(self, count: int, *, shifted: bool = True) -> tuple[Array, Array]:
        """Give the first and the last row that each step may take from an array of `count` rows.

        In a bag, gaps set them, and `count` is not used. A decision's ranges limit only shifts.
        """
        rows = self.clock[self._ticks]
        first, last = self._stretch(rows) if self.alignment else np.array([0, count - 1])
        if shifted and self.decided is not None:
            start, stop = self.decided[self.decided[:, 0].searchsorted(rows, side="right") - 1].T
            first = np.maximum(first, start)
            last = np.where(stop < self.length, np.minimum(last, stop - 1), last)  # Trailing rows.
        return first, last

    def segment(self, step: int) -> range:
        """Give the steps that a window at this step may use."""
        after = int(self.cuts.searchsorted(step, side="right"))
        start = self.cuts[after - 1] if after else 0
        return range(start, self.cuts[after] if after < len(self.cuts) else len(self))

    def uncut(self) -> list[range]:
        """Give the steps of each segment."""
        edges = [0, *self.cuts.tolist(), len(self)]
        return list(map(range, edges, edges[1:])) if len(self) else []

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

    def _stretch(self, rows: Array) -> tuple[Array, Array]:
        """Give the first and the last row of the stretch of a bag that each row is in."""
        assert self.alignment
        own = self.alignment.stretches[rows]
        return self.alignment.bounds[0][own], self.alignment.bounds[1][own]

    def _grid(
        self, first: int, stop: int, control_hz: float, rate: float, margin: int
    ) -> tuple[Array, Array]:
        """Number some ticks from the row `first` until well after `stop`, and give their rows."""
        times = self.alignment.ticks if self.alignment else None
        rows = stop - 1 - first
        seconds = rows / control_hz if times is None else (times[stop - 1] - times[first]) / SECOND
        ticks = np.arange(-margin, int(seconds * rate) + margin + 4)
        if times is None:
            return ticks, first + np.floor(ticks * control_hz / rate + _ROUNDING).astype(int)
        moments = times[first] + np.rint(ticks * (SECOND / rate)).astype(np.int64) + 1
        last = int(self._stretch(np.array([first]))[1][0])
        over = moments >= times[last] + round(SECOND / control_hz)
        found = np.maximum(
            times.searchsorted(moments, side="right") - 1, np.where(ticks < 0, -1, first)
        )
        return ticks, np.where(over, last + 1, np.minimum(found, last))
