"""Split a long bag into episodes, at the messages of a marker topic or at gaps."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from robofeed.errors import DataError, suggest
from robofeed.formats.bags.recording import BagRecording, span_locator
from robofeed.formats.base import Entry, Part, Recording, ScanOptions
from robofeed.images.frames import Array

_END = re.compile(
    "stop(ped)?|end(ed)?|done|finish(ed)?|success|fail(ed|ure)?|abort(ed)?|discard(ed)?"
)
_FILLERS = ("episode", "recording", "record", "demo", "task", "of")

Span = tuple[int | None, int | None]


def split(part: Part, options: ScanOptions, notes: list[str]) -> Part:
    """Give a bag's part an entry for each episode. A bag that fails keeps one, which fails too."""
    (whole,) = part.entries
    recording = part.read(whole)
    assert isinstance(recording, BagRecording)
    try:
        if options.split_on:
            spans = _marked(recording, options.split_on, notes)
        else:
            spans = _between_gaps(recording, options.gap or 0)
    except DataError as fault:
        return part._replace(reader=_Failing(fault.message, fault.fix))
    entries = [Entry(f"{whole.id}/episode_{n}", span_locator(*s)) for n, s in enumerate(spans)]
    return part._replace(entries=tuple(entries), episode_bytes=part.episode_bytes // len(entries))


@dataclass(frozen=True)
class _Failing:
    message: str
    fix: str

    def __call__(self, part: Part, entry: Entry) -> Recording:
        raise DataError(self.message, fix=self.fix)


def _between_gaps(recording: BagRecording, seconds: float) -> list[Span]:
    """Split in the middle of each gap of the default clock."""
    if (clock := recording.default_clock) is None:
        return [(None, None)]
    times = recording.log_times(clock)
    before = np.flatnonzero(np.diff(times) > seconds * 1e9)
    middles = times[before] + (times[before + 1] - times[before] + 1) // 2
    return list(pairwise([None, *middles.tolist(), None]))


def _marked(recording: BagRecording, topic: str, notes: list[str]) -> list[Span]:
    if topic not in recording.streams:
        topic = topic.removesuffix(".data")
    if topic not in recording.streams:
        cause = f"it has no message on '{topic}', which should mark its episodes"
        raise recording.fault(cause, suggest(topic, recording.streams))
    times = recording.log_times(topic)
    key = f"{topic}.data"
    starts, ends = _meanings(recording.array(key) if recording.has_array(key) else None, len(times))
    borders = np.flatnonzero(starts | ends)
    edges = pairwise([*times[borders].tolist(), None])
    spans = [span for span, start in zip(edges, starts[borders], strict=True) if start]
    spans = [(start, stop) for start, stop in spans if start != stop]
    if not spans:
        raise recording.fault(f"no message on '{topic}' starts an episode")
    steps = recording.log_times(recording.default_clock or topic)
    limits = steps.searchsorted(
        np.array([(a, steps[-1] + 1 if b is None else b) for a, b in spans])
    )
    counts = np.maximum(limits[:, 1] - limits[:, 0], 0)
    if outside := len(steps) - int(counts.sum()):
        notes.append(
            f"{recording.origin}: {outside:,} of the {len(steps):,} messages on "
            f"{recording.default_clock} are in no episode that '{topic}' marks."
        )
    # A last marker may only close the episode before it.
    return [span for span, count in zip(spans, counts, strict=True) if count] or spans


def _ends_episode(text: str) -> bool:
    """Tell `episode_end` and `STOP 3` from a task such as `stop the ball`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", text)
    said = [word.lower() for word in words if word.lower() not in _FILLERS]
    return bool(said) and all(map(_END.fullmatch, said))


def _meanings(values: Array | None, count: int) -> tuple[Array, Array]:
    """Tell which of a marker's messages start an episode, and which only end one."""
    every = np.ones(count, bool)
    if values is None or values.ndim > 1:
        return every, ~every
    if values.dtype.hasobject:
        ends = np.array([_ends_episode(text) for text in values])
        return ~ends, ends
    if (values == values[0]).all() and (values.dtype != bool or values[0]):
        return every, ~every
    changed = np.concatenate([[True], values[1:] != values[:-1]])  # A state may be sent repeatedly.
    return (changed & values, ~values) if values.dtype == bool else (changed, ~every)
