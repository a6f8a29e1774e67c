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
_LASTING_MESSAGES = 3
"""Fewer stamps that are off, such as that of a latched message, say nothing of their clock."""
_NO_SIMULATION = 86_400 * SECOND
"""Simulated time may start at zero. Where the next stamp is later than this, zero means unset."""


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
            if not header.all() and header[header != 0].min() > _NO_SIMULATION:
                return f"some header stamps of '{topic}' are zero"
            if len(np.unique(header)) < len(header):
                return f"the header stamps of '{topic}' repeat"
            if (np.diff(header) < -_OTHER_CLOCK).any():
                return f"the header stamps of '{topic}' jump back"
            stamped.append((topic, stream.log[rows], header))
    topic, log, header = max(stamped, key=lambda each: int(each[1][-1] - each[1][0]))
    for other, own_log, own_header in stamped:
        if (apart := _furthest_apart(own_log, own_header, log, header)) > _OTHER_CLOCK:
            return f"the header stamps of '{other}' and '{topic}' are {apart / SECOND:,.1f} s apart"
    return None


def _furthest_apart(log: Array, header: Array, its_log: Array, its_header: Array) -> float:
    """Give the median distance between two topics' stamps at one moment of the log.

    A clock may be set forward while it records, so each part between such jumps has its own.
    """
    shared = (log >= its_log[0]) & (log <= its_log[-1])
    if not shared.any():
        return abs(float(np.median(header - log) - np.median(its_header - its_log)))
    jumps = [
        logged[1:][np.diff(stamps - logged) > _OTHER_CLOCK]
        for logged, stamps in ((log, header), (its_log, its_header))
    ]
    log, header = log[shared], header[shared]
    # Simulated time need not keep pace with the log.
    expected = np.interp(log - its_log[0], its_log - its_log[0], its_header - its_header[0])
    apart = header - its_header[0] - expected
    parts = np.split(apart, log.searchsorted(np.sort(np.concatenate(jumps))))
    lasting = [part for part in parts if len(part) >= _LASTING_MESSAGES]
    return max(abs(float(np.median(part))) for part in (apart, *lasting))
