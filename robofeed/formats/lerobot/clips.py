"""An episode's time range in a video file, and which of its frames belongs to each row."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from robofeed.formats.video import TOLERANCE_SECONDS
from robofeed.images.frames import Array
from robofeed.support.sources import File

if TYPE_CHECKING:
    import av

    from robofeed.formats.video.decoder import ContainerSource

_REORDERING_SECONDS = 2
"""With B-frames a seek can land late, so demuxing starts this much earlier."""


class Clip(NamedTuple):
    """An episode's time range in a video file, in seconds."""

    file: File
    start: float = 0.0
    end: float = math.inf


def demux(source: "ContainerSource", start: float, end: float) -> Iterator["av.Packet[Any]"]:
    """Yield, in decoding order, the packets from a keyframe before `start` until `end`."""
    stream, tick = source.stream, source.tick
    source.container.seek(int(max(start - _REORDERING_SECONDS, 0) / tick), stream=stream)
    for packet in source.container.demux(stream):
        if packet.pts is None or (packet.dts or 0) * tick > end:
            return
        yield packet


def frame_times(clip: Clip, header: "ContainerSource") -> Array:
    """Return the time of each frame in a clip. Raises `BadVideo`.

    The header is enough for a video of constant rate. Any other has its packets read.
    """
    from robofeed.formats.video.decoder import ContainerSource, decoding  # Imports PyAV.

    stream, rate = header.stream, header.rate
    # A clip's ends are sums of durations, and drift. Each belongs to the frame that is nearest.
    margin = 0.5 / float(stream.base_rate or rate or 30)
    start, end = clip.start - margin, clip.end - margin
    if rate and header.frame_count and stream.average_rate == stream.base_rate:
        first = (stream.start_time or 0) * header.tick
        count = min(header.frame_count, round((stream.duration or 0) * header.tick * rate))
        stop = count if end == math.inf else min(count, math.ceil((end - first) * rate))
        return first + np.arange(max(0, math.ceil((start - first) * rate)), stop) / rate
    with decoding(), closing(ContainerSource(clip.file.pinned)) as source:
        times = np.sort([(packet.pts or 0) * source.tick for packet in demux(source, start, end)])
    return np.asarray(times[(times >= start) & (times < end)])


def frames_at(shown: Array, wanted: Array) -> Array:
    """Return the number of the frame at each wanted time, or -1. `shown` is sorted."""
    numbers = np.searchsorted(shown, wanted - TOLERANCE_SECONDS)
    found = np.append(shown, np.inf)[numbers] <= wanted + TOLERANCE_SECONDS
    return np.where(found & (numbers < len(shown)), numbers, -1)


def pair_rows(shown: Array, timestamps: Array) -> Array:
    """Return each row's frame number, or -1.

    With as many frames as rows, row i has frame i, as the timestamps may be a real clock's.
    Otherwise, and where the timestamps give each frame to one row, they decide.
    """
    numbers = frames_at(shown, timestamps)
    in_order = np.arange(len(timestamps))
    if len(shown) == len(timestamps) and not np.array_equal(np.sort(numbers), in_order):
        return in_order
    return numbers


def find_overlaps(clips: Mapping[int | str, Clip], period: float) -> dict[int | str, int | str]:
    """Map each episode whose clip shares a frame with another's to that other episode."""
    by_file = defaultdict(list)
    for episode, clip in clips.items():
        by_file[clip.file].append(episode)
    overlaps: dict[int | str, int | str] = {}
    for episodes in by_file.values():
        longest, *later = sorted(episodes, key=lambda episode: clips[episode].start)
        for episode in later:
            if min(clips[longest].end, clips[episode].end) - clips[episode].start > period / 2:
                overlaps[episode] = longest
                overlaps.setdefault(longest, episode)
            if clips[episode].end > clips[longest].end:
                longest = episode
    return overlaps
