"""Line up the topics of a bag: choose a clock, and the message that each of its ticks takes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from robofeed.data.tracks import (
    SECOND,
    Track,
    by_publisher,
    doubt_stamps,
    measure_rate,
    usual_interval,
)
from robofeed.errors import DataError, suggest
from robofeed.formats.base import Recording
from robofeed.images.frames import Array
from robofeed.recipes import rotations
from robofeed.recipes.columns import pick_columns, read_columns
from robofeed.recipes.model import Clock, Piece, Recipe

TimeSource = Literal["header", "log"]

_MAX_AGE_INTERVALS = 5
_WHOLE_RATE = 0.005
"""A measured rate within this share of a whole number is that number."""
_MOST_TICKS = 50_000_000


class Use(NamedTuple):
    """An array or a camera that an episode's samples read, and which of its columns."""

    key: str
    piece: Piece | None = None


class Alignment:
    """The clock of a recording with streams. Its ticks are the rows that a timeline counts."""

    def __init__(self, recording: Recording, recipe: Recipe, uses: Sequence[Use]) -> None:
        self._recording = recording
        self._settings = settings = recipe.clock or Clock()
        self.method = settings.method
        clock_topic = [self._known(settings.topic)] if settings.topic else []
        self.provisional = not (uses or clock_topic)
        """No topic is in use, so the fullest gives the steps until a recipe names a state."""
        if self.provisional:
            uses = [Use(max(recording.streams, key=lambda t: len(recording.streams[t].log)))]
        topics = dict.fromkeys([*(self.topic(use.key) for use in uses), *clock_topic])
        self._streams = streams = {topic: recording.streams[topic] for topic in topics}
        if empty := [topic for topic, stream in streams.items() if not len(stream.log)]:
            raise recording.fault(f"the topic '{empty[0]}' has no message")
        self.doubt = doubt_stamps(streams)
        """Why the header stamps of the topics in use cannot be trusted, if they cannot."""
        self.time: TimeSource = settings.time or ("log" if self.doubt else "header")
        self._tracks: dict[str, dict[int, Track]] = {}
        used = {id(track): track for use in uses for track in self._tracks_of(use)}
        self.topic_of_clock = None if settings.rate else self._clock_topic(clock_topic, uses)
        self._clock = self._clock_track(used.values())
        self.tracks = list(
            (used | ({id(self._clock): self._clock} if self._clock else {})).values()
        )
        """Those in use."""

    @cached_property
    def ticks(self) -> Array:
        """The time of each tick, in nanoseconds."""
        if self._clock:
            return self._clock.times
        assert self._settings.rate
        start = max(int(track.times[0]) for track in self.tracks)
        seconds = (max(int(track.times[-1]) for track in self.tracks) - start) / SECOND
        if (count := int(seconds * self._settings.rate + 1e-6) + 1) > _MOST_TICKS:
            cause = f"its clock would have {count:,} steps, and the limit is {_MOST_TICKS:,}"
            raise self._recording.fault(cause, "Lower the clock's `rate`, or split the episodes.")
        offsets: Array = np.rint(np.arange(count) * (SECOND / self._settings.rate))
        return start + offsets.astype(np.int64)

    @property
    def clock(self) -> dict[str, Any]:
        """Say which ticks these are, as a decision records it."""
        if self.topic_of_clock:
            return {"topic": self.topic_of_clock}
        return {"rate": self._settings.rate, "start": int(self.ticks[0])}

    @cached_property
    def control_hz(self) -> float | None:
        """The clock's rate, leaving dropped messages aside."""
        if not self._clock or not self._clock.interval:
            return self._settings.rate
        rate = measure_rate(self.ticks)[0]
        return (
            float(round(rate)) if abs(rate - round(rate)) < _WHOLE_RATE * rate else round(rate, 3)
        )

    @cached_property
    def stretches(self) -> Array:
        """For each tick, the number of its stretch without a gap; -1 where a value is too old."""
        fresh = np.logical_and.reduce([t.is_fresh(self.ticks, self.method) for t in self.tracks])
        starts = np.append(True, ~fresh[:-1])
        if self._clock and self._clock.max_age:
            starts[1:] |= np.diff(self.ticks) > self._clock.max_age
        return np.where(fresh, np.cumsum(starts & fresh) - 1, -1)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The first and the last tick of each stretch."""
        ticks = np.flatnonzero(self.stretches >= 0)
        changes = np.flatnonzero(np.diff(self.stretches[ticks], prepend=-1, append=-1))
        return ticks[changes[:-1]], ticks[changes[1:] - 1]

    def no_steps(self) -> DataError:
        """Explain why no tick has a value from every topic."""
        worst = min(self.tracks, key=lambda track: track.is_fresh(self.ticks, self.method).sum())
        return self._recording.fault(
            f"no step has a recent message of every topic, by {self.time} time; "
            f"'{worst.topic}' has the fewest",
            "Look at the topics with `robofeed inspect`. In the recipe's `clock`, choose the other "
            "`time` or raise `max_age`; or leave that topic out.",
        )

    def topic(self, key: str) -> str:
        if (topic := self._recording.topic_of(key)) is None:
            raise self._recording.missing(key)
        return topic

    def times(self, key: str) -> Array:
        """Give the time of each message of a key, in nanoseconds and in the recorded order."""
        stream = self._recording.streams[self.topic(key)]
        if self.time == "log" or stream.header is None or self._is_unstamped(self.topic(key)):
            return stream.log
        return stream.header

    def _is_unstamped(self, topic: str) -> bool:
        """Tell whether a topic that is not in use lacks stamps of the clock of the others."""
        stream = self._recording.streams[topic]
        if topic in self._streams or not len(stream.log):
            return False
        return bool(doubt_stamps({**dict([next(iter(self._streams.items()))]), topic: stream}))

    def _on_clock(self, topic: str) -> Array:
        times = self.times(topic)
        if self.time == "log" or not self._is_unstamped(topic):
            return times
        other = next(iter(self._streams.values()))
        assert other.header is not None
        offsets = other.header - other.log  # Carries log time over to the others' stamps.
        drift = np.interp(times - other.log[0], other.log - other.log[0], offsets - offsets[0])
        return np.asarray(times + offsets[0] + drift.astype(np.int64))

    def index(self, key: str, *, lasting: bool = False) -> Array:
        """Give the message that each tick takes, or -1 where there is none or it is too old.

        A `lasting` value, such as an instruction, holds until the next, and from the start.
        """
        topic = self.topic(key)
        if self._clock and topic == self._clock.topic and len(self._by_publisher(topic)) == 1:
            return self._clock.rows  # Also where two of its messages share a time.
        track = self._track(topic, np.arange(len(self.times(key))))
        if not len(track.rows):
            return np.full(len(self.ticks), -1)
        method = "previous" if lasting or self.method == "previous" else "nearest"
        rows: Array = track.rows[track.take(self.ticks, method)[0].clip(0)]
        return rows if lasting else np.where(track.is_fresh(self.ticks, self.method), rows, -1)

    def at_ticks(
        self, key: str, values: Array, columns: Sequence[int], rotation: str | None = None
    ) -> Array:
        """Turn a row a message into a row a tick. `values` are these `columns` of the array."""
        topic = self.topic(key)
        if len(self._by_publisher(topic)) == 1:
            return self._sample(self._by_publisher(topic)[0], values, rotation)
        aligned = np.empty((len(self.ticks), len(columns)), values.dtype)
        for track, among in self._column_tracks(key, columns):
            aligned[:, among] = self._sample(track, values[:, among], None)
        return aligned

    def _sample(self, track: Track, values: Array, rotation: str | None) -> Array:
        if track is self._clock:
            return values[track.rows]
        at = track.take(self.ticks, self.method)[0].clip(0)
        taken: Array = values[track.rows[at]]
        if self.method != "linear" or values.dtype.kind == "b":
            return taken
        later = np.minimum(at + 1, len(track.rows) - 1)
        gap, age = track.times[later] - track.times[at], self.ticks - track.times[at]
        between = (age > 0) & (gap > 0) & (gap <= (track.max_age or 0))  # Never across a gap.
        start, end = (v[between].astype(np.float64) for v in (taken, values[track.rows[later]]))
        share, result = age[between] / gap[between], taken.astype(np.float64)
        if rotation and values.shape[1] == rotations.WIDTHS[rotation]:
            result[between] = rotations.interpolate(start, end, share, rotation)
        else:
            result[between] = start + (end - start) * share[:, None]
        return result

    def _tracks_of(self, use: Use) -> list[Track]:
        own = self._by_publisher(topic := self.topic(use.key))
        if len(own) == 1 or use.key == topic:
            return list(own.values())
        width = read_columns(self._recording, use.key).shape[1]
        columns = pick_columns(self._recording, use.piece, width) if use.piece else range(width)
        return [track for track, _ in self._column_tracks(use.key, columns)]

    def _column_tracks(self, key: str, columns: Sequence[int]) -> Iterator[tuple[Track, list[int]]]:
        """Group columns by the publishers that give them, and give each group's messages."""
        topic = self.topic(key)
        own, values = self._by_publisher(topic), read_columns(self._recording, key)
        given: dict[int, Any] = {n: ~np.isnan(values[t.rows]).all(axis=0) for n, t in own.items()}
        groups: dict[tuple[int, ...], list[int]] = {}
        for place, column in enumerate(columns):
            givers = tuple(number for number in own if given[number][column])
            groups.setdefault(givers or tuple(own), []).append(place)
        for givers, among in groups.items():
            rows = np.sort(np.concatenate([own[number].rows for number in givers]))
            yield own[givers[0]] if len(givers) == 1 else self._track(topic, rows), among

    def _by_publisher(self, topic: str) -> dict[int, Track]:
        if topic not in self._tracks:
            stream = self._recording.streams[topic]
            if self._settings.time == "header" and topic in self._streams:
                self._require_stamps(topic, stream.header)
            rows = enumerate(by_publisher(stream))
            self._tracks[topic] = {number: self._track(topic, own) for number, own in rows}
        return self._tracks[topic]

    def _require_stamps(self, topic: str, header: Array | None) -> None:
        """By stamps that never change, every step would take the last message."""
        if header is None:
            cause = f"'{topic}' has no header stamps"
        elif len(header) > 1 and not np.ptp(header):
            cause = f"all header stamps of '{topic}' are the same"
        else:
            return
        cause = f"the recipe asks for `time: header`, but {cause}"
        raise self._recording.fault(cause, "Use `time: log`.")

    def _track(self, topic: str, rows: Array) -> Track:
        every = self._on_clock(topic)
        rows = rows[every[rows].argsort(kind="stable")]
        times, seconds = every[rows], self._settings.max_age
        max_age = seconds * SECOND if seconds else _MAX_AGE_INTERVALS * usual_interval(times)
        return Track(topic, rows, times, round(max_age) or None)

    def _clock_topic(self, named: Sequence[str], uses: Sequence[Use]) -> str:
        keys = {camera.key for camera in self._recording.cameras.values()}
        cameras = [self.topic(use.key) for use in uses if use.key in keys]
        if named or not cameras:
            return named[0] if named else self.topic(uses[0].key)
        return self._slowest([self._by_publisher(topic)[0] for topic in cameras]).topic

    def _clock_track(self, used: Iterable[Track]) -> Track | None:
        if not (topic := self.topic_of_clock):
            return None
        in_use = [track for track in used if track.topic == topic]
        return self._slowest(in_use or list(self._by_publisher(topic).values()))

    @staticmethod
    def _slowest(tracks: Sequence[Track]) -> Track:
        """Take the first of those that are about the slowest, so that jitter does not choose."""
        longest = max(track.interval for track in tracks)
        return next(track for track in tracks if track.interval >= 0.95 * longest)

    def _known(self, topic: str) -> str:
        camera = None if self._recording.topic_of(topic) else self._recording.cameras.get(topic)
        if (found := self._recording.topic_of(camera.key if camera else topic)) is None:
            advice = suggest(topic, self._recording.streams)
            raise self._recording.fault(f"there is no topic '{topic}' for the clock", advice)
        return found
