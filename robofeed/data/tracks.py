"""A topic's times: its rate, its latest message at a tick, and whether its stamps are sound."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robofeed.formats.base import Stream
from robofeed.images.frames import Array

SECOND = 1_000_000_000
_OTHER_CLOCK = SECOND
"""Stamps that are further apart than this, at one moment of the log, are not of one clock."""


@dataclass(frozen=True, eq=False)
class Track:
    """The messages of one publisher on one topic, in the order of their times."""

    topic: str
    rows: Array
    times: Array
    max_age: int | None
    """In nanoseconds. None for a single message, which holds for good."""

    @cached_property
    def interval(self) -> float:
        return usual_interval(self.times)

    def take(self, ticks: Array, method: str) -> tuple[Array, Array]:
        """Give the position of the message that each tick takes (or -1), and how far off it is."""
        at = self.times.searchsorted(ticks, side="right") - 1
        if method == "nearest":
            later = np.minimum(at + 1, len(self.times) - 1)
            closer = self.times[later] - ticks < ticks - self.times[at]
            at = np.where((at >= 0) & closer, later, at)
        return at, np.abs(ticks - self.times[at])

    def is_fresh(self, ticks: Array, method: str) -> Array:
        at, age = self.take(ticks, method)
        return (at >= 0) & (age <= (np.inf if self.max_age is None else self.max_age))


def measure_rate(times: Array) -> tuple[float, int]:
    """Give the rate of a stream that would have dropped no message, and how many it dropped.

    A long interval that a short one makes up for is a late message, not a dropped one.
    """
    intervals, usual = np.diff(times), usual_interval(times)
    missing = np.rint(intervals[intervals > 1.75 * usual] / usual - 1).sum()
    dropped = max(int(missing) - int(np.count_nonzero(intervals < usual / 2)), 0)
    return SECOND * (len(intervals) + dropped) / float(intervals.sum()), dropped


def usual_interval(times: Array) -> float:
    """Give the median interval, or the mean where most messages share their time with another."""
    intervals = np.diff(times)
    return float(np.median(intervals) or intervals.mean()) if len(intervals) else 0.0


def by_publisher(stream: Stream) -> list[Array]:
    if stream.publishers is None:
        return [np.arange(len(stream.log))]
    return [np.flatnonzero(stream.publishers == number) for number in np.unique(stream.publishers)]


def doubt_stamps(streams: Mapping[str, Stream]) -> str | None:
    """Say why these topics' header stamps cannot serve as their common time, if they cannot."""
    stamped: list[tuple[str, Array, Array]] = []
    for topic, stream in streams.items():
        if stream.header is None:
            return f"'{topic}' has no header stamps"
        for rows in by_publisher(stream):
            header = stream.header[rows]
            if not header.any():
                return f"the header stamps of '{topic}' are zero"
            if len(np.unique(header)) < len(header):
                return f"the header stamps of '{topic}' repeat"
            if (np.diff(header) < -_OTHER_CLOCK).any():
                return f"the header stamps of '{topic}' jump back"
            stamped.append((topic, stream.log[rows], header))
    topic, log, header = max(stamped, key=lambda each: int(each[1][-1] - each[1][0]))
    for other, own_log, own_header in stamped:
        shared = (own_log >= log[0]) & (own_log <= log[-1])
        if shared.any():  # Simulated time need not keep pace with the log.
            expected = np.interp(own_log[shared] - log[0], log - log[0], header - header[0])
            apart = np.median(own_header[shared] - header[0] - expected)
        else:
            apart = np.median(own_header - own_log) - np.median(header - log)
        if abs(apart) > _OTHER_CLOCK:
            seconds = abs(apart) / SECOND
            return f"the header stamps of '{other}' and '{topic}' are {seconds:,.1f} s apart"
    return None
