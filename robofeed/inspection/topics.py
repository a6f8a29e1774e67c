"""Measure a bag's topics: their rates and gaps, and their ages at an episode's steps."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.data.tracks import SECOND, measure_rate
from robofeed.formats.base import Recording, Stream, as_text
from robofeed.images.frames import Array

GAP_INTERVALS = 1.75
"""An interval that is longer than this many median intervals is a gap."""

_STEADY_SHARE = 0.7
"""A topic has a steady rate if this share of its intervals is within half of the median."""
_FEWEST_INTERVALS = 4


@dataclass(frozen=True)
class TopicInfo:
    """One topic of one episode. Times are in seconds."""

    name: str
    type: str
    messages: int
    start: float
    """Its first log time, from the episode's first."""
    end: float
    hz: float | None
    steady: bool
    gaps: int
    """Only a topic with a steady rate has gaps, and dropped messages."""
    dropped: int
    longest_interval: float | None
    stamps: str
    """`none`, `zero`, `repeat` or `distinct`."""
    delay: float | None
    """The median time from a message's stamp to its log time."""
    publishers: int
    """The number of different sets of joints that its messages name."""
    not_read: str | None


@dataclass(frozen=True)
class Age:
    """How old a topic's message is at the steps, in seconds."""

    topic: str
    median: float
    largest: float
    limit: float | None


@dataclass(frozen=True)
class ClockInfo:
    """How an episode's topics were lined up."""

    topic: str | None
    """None for a fixed rate."""
    time: str
    reason: str
    """Why that `time`."""
    method: str
    ticks: int
    steps: int
    cuts: int
    ages: list[Age]


class Pace(NamedTuple):
    """The rhythm of one publisher."""

    hz: float
    steady: bool
    gaps: Array
    """The message before each gap."""
    dropped: int


def attribute_map(recording: Recording, name: str) -> dict[str, str]:
    """Read one of a bag's attributes `topics`, `left_out` and `recovered`."""
    attributes = recording.attributes
    return dict(json.loads(as_text(attributes[name]))) if name in attributes else {}


def measure_topics(recording: Recording) -> list[TopicInfo]:
    streams = recording.streams
    if not streams:
        return []
    types, left_out = attribute_map(recording, "topics"), attribute_map(recording, "left_out")
    first = first_log_time(recording)
    return [
        measure_topic(name, stream, first, types.get(name, ""), left_out.get(name))
        for name, stream in streams.items()
        if len(stream.log)
    ]


def first_log_time(recording: Recording) -> int:
    return min(int(stream.log[0]) for stream in recording.streams.values() if len(stream.log))


def measure_topic(
    name: str, stream: Stream, first: int = 0, type: str = "", not_read: str | None = None
) -> TopicInfo:
    log, header, groups = stream.log, stream.header, publisher_rows(stream)
    paces = [pace for rows in groups if (pace := measure_pace(stream, rows))]
    stamps = "none" if header is None else "zero" if not header.any() else "distinct"
    if header is not None and header.any() and any(_repeats(header[rows]) for rows in groups):
        stamps = "repeat"
    delays = log - header if header is not None and header.any() else None
    longest = max((int(np.diff(log[rows]).max()) for rows in groups if len(rows) > 1), default=None)
    return TopicInfo(
        name=name,
        type=type,
        messages=len(log),
        start=(int(log[0]) - first) / SECOND,
        end=(int(log[-1]) - first) / SECOND,
        hz=round(sum(pace.hz for pace in paces), 3) if paces else None,
        steady=bool(paces) and all(pace.steady for pace in paces),
        gaps=sum(len(pace.gaps) for pace in paces),
        dropped=sum(pace.dropped for pace in paces),
        longest_interval=None if longest is None else longest / SECOND,
        stamps=stamps,
        delay=None if delays is None else float(np.median(delays)) / SECOND,
        publishers=len(groups),
        not_read=not_read,
    )


def publisher_rows(stream: Stream) -> list[Array]:
    """Give the numbers of each publisher's messages."""
    if stream.publishers is None:
        return [np.arange(len(stream.log))]
    order = stream.publishers.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(stream.publishers[order])) + 1)


def measure_pace(stream: Stream, rows: Array) -> Pace | None:
    """Measure by the stamps if they always advance, as the recorder adds jitter of its own."""
    times = stream.log[rows]
    if stream.header is not None and (np.diff(stream.header[rows]) > 0).all():
        times = stream.header[rows]
    if not (intervals := np.diff(times)).any():
        return None
    median = float(np.median(intervals))
    usual = np.count_nonzero(np.abs(intervals - median) <= median / 2)
    if not median or usual < max(_STEADY_SHARE * len(intervals), _FEWEST_INTERVALS):
        return Pace(SECOND / float(intervals.mean()), False, rows[:0], 0)
    hz, dropped = measure_rate(times)
    return Pace(hz, True, rows[:-1][intervals > GAP_INTERVALS * median], dropped)


def measure_clock(episode: EpisodeReader) -> ClockInfo | None:
    """Raises `DataError` if the topics in use give no steps."""
    if (alignment := episode.alignment) is None:
        return None
    ticks = alignment.ticks[np.asarray(episode.recorded_steps, int)]
    ages = []
    for track in alignment.tracks if len(ticks) else ():
        age = track.take(ticks, alignment.method)[1] / SECOND
        limit = track.max_age and track.max_age / SECOND
        ages.append(Age(track.topic, float(np.median(age)), float(age.max()), limit))
    asked = episode.recipe.clock and episode.recipe.clock.time
    return ClockInfo(
        topic=alignment.topic_of_clock,
        time=alignment.time,
        reason="the recipe says so" if asked else alignment.doubt or "all are sound",
        method=alignment.method,
        ticks=len(alignment.ticks),
        steps=len(ticks),
        cuts=len(episode.timeline.cuts),
        ages=ages,
    )


def duration(seconds: float) -> str:
    size = abs(seconds)
    if size < 0.9995:
        return f"{seconds * 1000:.3g} ms" if size >= 1e-5 else "0 ms"
    if size < 86400:
        return f"{seconds:.3g} s" if size < 999 else f"{seconds:,.0f} s"
    return f"{seconds / 86400:,.0f} days"


def _repeats(stamps: Array) -> bool:
    return len(np.unique(stamps)) < len(stamps)
