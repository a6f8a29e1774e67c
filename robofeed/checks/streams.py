"""Check a bag's topics: old values at the steps, dropped messages and clocks that disagree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np

from robofeed.checks.findings import Finding, Kind, numbered
from robofeed.data.alignment import Alignment, Use
from robofeed.data.reader import EpisodeReader
from robofeed.data.tracks import SECOND
from robofeed.errors import DataError
from robofeed.images.frames import Array
from robofeed.inspection.topics import (
    attribute_map,
    duration,
    measure_clock,
    measure_pace,
    publisher_rows,
)
from robofeed.recipes.model import Recipe
from robofeed.support.text import counted

SKEW_SECONDS = 0.25
"""Topics whose delays from stamp to log differ by more than this may be on clocks that differ."""

_LOST_SHARE = 0.1
"""Losing this share of the steps to a topic that starts late or ends early is worth a warning."""
_LEAP, _FEWEST_LEAPS = 0.1, 5
"""No joint moves this far, in radians or metres, and back within two messages so many times."""

Clock = dict[str, Any]
"""`ClockInfo` as JSON."""


def check_streams(episode: EpisodeReader) -> tuple[list[Finding], Clock | None]:
    """Give a bag's findings, and how its topics line up. Other recordings have neither."""
    if not episode.recording.streams:
        return [], None
    findings = list(_unread(episode))
    try:
        alignment, clock = episode.alignment, measure_clock(episode)
    except DataError:
        return findings, None  # Building the timeline reports it.
    assert alignment is not None and clock is not None
    if alignment.provisional:
        return findings, asdict(clock)
    wanted = np.ones(len(alignment.ticks), bool)
    if episode.decision and episode.decision.keep:  # What it leaves out is not reported.
        wanted[:] = False
        for start, stop in episode.decision.keep:
            wanted[start:stop] = True
    findings += [*_stale(alignment, wanted), *_dropped(episode, alignment, wanted)]
    findings += [*_clocks(episode, alignment), *_rivals(episode, alignment)]
    return findings, asdict(clock)


def describe_clocks(clocks: Iterable[Clock]) -> list[str]:
    """Sum up how a dataset's episodes line up: the clocks chosen, and each topic's age."""
    choices: dict[str, int] = defaultdict(int)
    ages: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for clock in clocks:
        by = f"{clock['topic'] or 'a fixed rate'}, by {clock['time']} time ({clock['reason']})"
        choices[by] += 1
        for age in clock["ages"]:
            ages[age["topic"]].append(age)
    lines = [f"The clock is {by}, in {counted(n, 'episode')}." for by, n in choices.items()][:5]
    width = max(map(len, ages), default=0)
    for topic, own in ages.items():
        median, largest = np.median([a["median"] for a in own]), max(a["largest"] for a in own)
        spread = f"median {duration(float(median))}, largest {duration(largest)}"
        lines.append(f"Age at the steps of {topic.ljust(width)}  {spread}")
    return lines


def _unread(episode: EpisodeReader) -> Iterator[Finding]:
    recording = episode.recording
    for file, damage in attribute_map(recording, "recovered").items():
        message = f"only the whole messages of {file} are read, as {damage}"
        yield Finding("warning", "recovered", message, score=0.5)
    for key, why in attribute_map(recording, "left_out").items():
        if key in recording.streams:  # A single field that is too large is no fault.
            cause, _, fix = why.partition(". ")
            message = f"'{key}' is not read: {cause.removesuffix('.')}"
            yield Finding("warning", "not_checked", message, key, fix=fix, score=0.05)


def _stale(alignment: Alignment, wanted: Array) -> Iterator[Finding]:
    """Report the ticks that are lost because a topic has no recent message."""
    ticks, fix = alignment.ticks, "If it only publishes changes, raise the clock's `max_age`."
    first, last = (int(tick) for tick in np.flatnonzero(alignment.stretches >= 0)[[0, -1]])
    for track in alignment.tracks:
        topic, limit = track.topic, duration((track.max_age or 0) / SECOND)
        lost = np.flatnonzero(wanted & ~track.is_fresh(ticks, alignment.method))
        if len(inside := lost[(lost > first) & (lost < last)]):
            oldest = duration(track.take(ticks[inside], alignment.method)[1].max() / SECOND)
            message = (
                f"'{topic}' is up to {oldest} old at {numbered('step', inside.tolist())}, "
                f"over the limit of {limit}, so the episode is cut there"
            )
            yield _finding("stale", message, topic, inside, 0.5, fix)
        for verb, own in (("begins", lost[lost < first]), ("ends", lost[lost > last])):
            if len(own) > max(_LOST_SHARE * len(ticks), 2):
                when = "late" if verb == "begins" else "early"
                message = f"'{topic}' {verb} {when}, which loses {numbered('step', own.tolist())}"
                yield _finding("stale", message, topic, own, 0.3)
    kept = wanted & (alignment.stretches >= 0)
    after = np.flatnonzero((np.diff(alignment.stretches) != 0) & kept[1:] & kept[:-1]) + 1
    if len(after) and (topic_of_clock := alignment.topic_of_clock):
        longest = duration((ticks[after] - ticks[after - 1]).max() / SECOND)
        message = (
            f"the clock '{topic_of_clock}' pauses for up to {longest} before "
            f"{numbered('step', after.tolist())}, so the episode is cut there"
        )
        fix = (
            "If that is harmless, raise the clock's `max_age`. "
            "If the pauses are between episodes, put `episodes: {gap: SECONDS}` in the recipe."
        )
        yield _finding("stale", message, topic_of_clock, after, 0.4, fix)


def _dropped(episode: EpisodeReader, alignment: Alignment, wanted: Array) -> Iterator[Finding]:
    for topic in dict.fromkeys(track.topic for track in alignment.tracks):
        stream, dropped, gaps = episode.recording.streams[topic], 0, list[int]()
        used = np.concatenate([track.rows for track in alignment.tracks if track.topic == topic])
        for rows in publisher_rows(stream):
            if rows[0] in used and (pace := measure_pace(stream, rows)) and pace.dropped:
                dropped, gaps = dropped + pace.dropped, [*gaps, *pace.gaps]
        at = alignment.ticks.searchsorted(alignment.times(topic)[gaps], side="right")
        steps = np.unique(at.clip(0, len(alignment.ticks) - 1))
        if wanted[steps].any():
            share = dropped / (dropped + len(used))
            message = (
                f"'{topic}' dropped about {counted(dropped, 'message')} ({share:.1%}) in "
                f"{counted(len(gaps), 'gap')}, at {numbered('step', steps.tolist())}"
            )
            yield _finding("dropped_messages", message, topic, steps, min(0.05 + 3 * share, 0.6))


def _rivals(episode: EpisodeReader, alignment: Alignment) -> Iterator[Finding]:
    """Find two nodes that publish the same joints. The steps alone may show only one of them."""
    recording = episode.recording
    for track in alignment.tracks:
        key = f"{track.topic}.position"
        if not (recording.has_array(key) and (known := recording.column_names(key))):
            continue
        values = recording.array(key)[track.rows].astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            away, back = np.abs(values[1:-1] - values[:-2]), np.abs(values[2:] - values[:-2])
            counts = ((away > _LEAP) & (back < away / 10)).sum(axis=0)
        if values.ndim == 2 and counts.max() >= max(_FEWEST_LEAPS, len(values) / 200):
            message = (
                f"'{known.names[counts.argmax()]}' leaps away and back in {counts.max():,} of "
                f"{len(values):,} messages on '{track.topic}', as if two nodes publish it"
            )
            fix = "Record again with one publisher. The other is often `joint_state_publisher`."
            yield Finding("warning", "jump", message, key, fix=fix, score=0.8)


def _clocks(episode: EpisodeReader, alignment: Alignment) -> Iterator[Finding]:
    recording, settings = episode.recording, episode.recipe.clock
    topics = dict.fromkeys(track.topic for track in alignment.tracks)
    stamped = [topic for topic in topics if recording.streams[topic].header is not None]
    if not stamped or (settings and settings.time == "log"):
        return
    if doubt := Alignment(recording, Recipe(), [*map(Use, stamped)]).doubt:
        if alignment.time == "log":
            fix = "Mend the stamps when you record, or say `clock: {time: log}` in the recipe."
            yield Finding("warning", "clocks", f"{doubt}, so log time is used", fix=fix, score=0.2)
        else:
            message = f"{doubt}, and the recipe aligns by them"
            yield Finding("warning", "clocks", message, fix="Use `time: log`.", score=0.8)
        return
    for one, other in combinations(stamped, 2):
        if abs(skew := _skew(episode, one, other)) > SKEW_SECONDS:
            late, early = (one, other) if skew < 0 else (other, one)
            message = (
                f"in messages that were logged together, the stamps of '{late}' are "
                f"{duration(abs(skew))} behind those of '{early}'"
            )
            fix = "If its computer's clock is off, and it is not just slow, use `time: log`."
            yield Finding("warning", "clocks", message, late, fix=fix)
            return


def _skew(episode: EpisodeReader, one: str, other: str) -> float:
    """Give the median seconds by which one topic's stamps are ahead of another's."""
    (log, header, _), (its_log, its_header, _) = map(
        episode.recording.streams.__getitem__, (one, other)
    )
    assert header is not None and its_header is not None
    shared = (log >= its_log[0]) & (log <= its_log[-1])
    if not shared.any():
        return 0.0
    then = np.interp(log[shared] - its_log[0], its_log - its_log[0], its_header - its_header[0])
    return float(np.median(header[shared] - its_header[0] - then)) / SECOND


def _finding(
    kind: Kind, message: str, topic: str, steps: Array, score: float, fix: str = ""
) -> Finding:
    """Make a warning about the first run of some steps."""
    run = np.flatnonzero(np.diff(steps, append=-1) != 1)[0]
    start, stop = int(steps[0]), int(steps[run]) + 1
    return Finding("warning", kind, message, topic, start, fix, stop=stop, score=score)
