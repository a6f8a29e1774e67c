"""The preview's chart of a bag: when each topic has messages, and which times are steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.data.tracks import SECOND
from robofeed.images.frames import Array
from robofeed.inspection.report import one_line
from robofeed.inspection.topics import TopicInfo, first_log_time, measure_pace, publisher_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TOPICS = 24

_COLUMNS = 2000
"""Messages that are closer together than the width over this are drawn as one."""
_USED, _UNUSED, _GAP, _STEPS = "tab:blue", "0.6", "tab:red", "tab:green"


def charted(topics: Sequence[TopicInfo], used: Sequence[str]) -> list[TopicInfo]:
    """Choose the topics in use, and then those with the most messages."""
    if len(topics) > MOST_TOPICS:  # Leave out the settings that were sent at one time.
        topics = [t for t in topics if t.start < t.end or t.name in used] or topics
    ranked = sorted(topics, key=lambda topic: (topic.name not in used, -topic.messages))
    return ranked[:MOST_TOPICS]


def draw_topics(
    axes: "Axes", episode: EpisodeReader, topics: Sequence[TopicInfo], used: Sequence[str]
) -> None:
    """`used` is empty if the episode has no steps."""
    first, shown = first_log_time(episode.recording), charted(topics, used)
    length = max(topic.end for topic in topics) or 1.0
    labels = [one_line(topic.name)[-44:] for topic in shown]

    def mark(row: int, times: Array, colour: str) -> None:
        seconds = (times - first) / SECOND
        drawn = np.unique((seconds / length * _COLUMNS).astype(int), return_index=True)[1]
        axes.vlines(seconds[drawn], row - 0.3, row + 0.3, color=colour, linewidth=0.8)

    for row, topic in enumerate(shown):
        stream = episode.recording.streams[topic.name]
        mark(row, stream.log, _USED if topic.name in used else _UNUSED)
        for rows in publisher_rows(stream):
            if (pace := measure_pace(stream, rows)) and len(pace.gaps):
                after = rows[rows.searchsorted(pace.gaps) + 1]
                ends = ((stream.log[at] - first) / SECOND for at in (pace.gaps, after))
                axes.hlines(
                    np.full(len(after), row), *ends, color=_GAP, linewidth=4, capstyle="projecting"
                )
    rates = [f"{topic.hz:,.4g} Hz" if topic.hz else "" for topic in shown]
    if used:
        mark(len(shown), _logged_steps(episode), _STEPS)
        labels, rates = [*labels, "steps"], [*rates, f"{len(episode):,}"]
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.secondary_yaxis("right").set_yticks(range(len(rates)), rates, fontsize=8)
    axes.set(xlim=(-0.005 * length, 1.005 * length), ylim=(len(labels) - 0.4, -0.6))
    axes.set_xlabel("seconds of the log")
    more = f"; {len(shown)} of {len(topics)} topics" if len(topics) > len(shown) else ""
    axes.set_title(f"messages: blue in use, grey not; gaps in red{more}", loc="left")


def _logged_steps(episode: EpisodeReader) -> Array:
    """Give the steps' times on the log's clock, which the stamps' may differ from."""
    alignment = episode.alignment
    assert alignment is not None
    ticks: Array = alignment.ticks[np.asarray(episode.recorded_steps, int)]
    if alignment.time == "log":
        return ticks
    own = (track for track in alignment.tracks if track.topic == alignment.topic_of_clock)
    track = next(own, alignment.tracks[0])
    log, start = episode.recording.streams[track.topic].log[track.rows], track.times[0]
    return np.asarray(
        log[0] + np.interp(ticks - start, track.times - start, log - log[0]), np.int64
    )
