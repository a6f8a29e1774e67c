"""Estimate the size of an export before it is written, by encoding a few frames."""

import math
import zlib
from collections.abc import Iterator
from fractions import Fraction
from io import BytesIO

import numpy as np

from robofeed.convert.frames import CameraFrames
from robofeed.convert.planning import LOSSY, ExportEpisode, ExportPlan
from robofeed.errors import DataError
from robofeed.formats.writing.base import COPY, PACKETS, Target
from robofeed.formats.writing.values import Kind
from robofeed.support.text import byte_size

_EPISODES = 3
_FRAMES = 2
"""From each of those episodes. A video has a keyframe every 2 frames."""
_TEXT_BYTES = 32
_METADATA_BYTES = 64_000


def describe_size(planned: ExportPlan, target: Target) -> str:
    """Say how large the export will be, and which option would make it smaller."""
    sources, plan = planned.sources, planned.plan
    size = float(sum(s.steps * sum(map(_row_bytes, _kinds(s, planned))) for s in sources))
    size += _METADATA_BYTES + sum(file.size for file in plan.inheritance.files.values())
    exact = False
    for key, camera in plan.schema.cameras.items():
        having = [source for source in sources if key in source.outline.cameras]
        treatments = [s.treatment(key, target, plan) for s in having]
        pairs = list(zip(having, treatments, strict=True))
        size += sum(s.packet_bytes[key] for s, treatment in pairs if treatment == PACKETS)
        if others := [s for s, treatment in pairs if treatment != PACKETS]:
            sizes = list(_sample(others, key, target, planned)) or [0]
            size += np.mean(sizes) * sum(source.steps for source in others)
            exact |= not camera.depth and not set(treatments) <= {PACKETS, *LOSSY}
    before = sum(source.ref.part.episode_bytes for source in sources)
    said = f"Expected size: about {byte_size(int(size))}, from {byte_size(before)} of recordings."
    if exact:
        codec = "av1" if "av1" in target.codecs else "jpeg"
        return f"{said} `--frames {codec}` makes it smaller, and is lossy."
    return f"{said} `--resize` makes it smaller, and is lossy." if plan.schema.cameras else said


def _kinds(source: ExportEpisode, planned: ExportPlan) -> Iterator[Kind]:
    return (k for key, k in source.outline.arrays.items() if key in planned.plan.schema.arrays)


def _row_bytes(kind: Kind) -> int:
    return math.prod(kind.shape) * (
        np.dtype(kind.dtype).itemsize if kind.is_number else _TEXT_BYTES
    )


def _sample(
    sources: list[ExportEpisode], key: str, target: Target, planned: ExportPlan
) -> Iterator[float]:
    """Yield the bytes a frame of some episodes."""
    plan = planned.plan
    for source in sources[:: math.ceil(len(sources) / _EPISODES)]:
        how = source.frames(plan), source.treatment(key, target, plan)
        feed = CameraFrames(source.ref.open(), source.outline.cameras[key], *how)
        steps = range(source.steps)[source.steps // 2 :][:_FRAMES]
        try:
            yield _encoded_bytes(feed, steps) / len(steps)
        except DataError:
            continue  # The writing meets this fault too, and reports it with all others.


def _encoded_bytes(feed: CameraFrames, steps: range) -> int:
    if feed.treatment in (COPY, "png", "jpeg", "tiff"):
        return sum(len(feed.encode(step)) for step in steps)
    if feed.treatment == "zlib":
        return sum(len(zlib.compress(feed.pixels(step).tobytes(), 1)) for step in steps)
    if feed.treatment not in ("av1", "h264", "ffv1"):
        return sum(feed.pixels(step).nbytes for step in steps)
    import av

    from robofeed.formats.writing.video import VideoTrack

    frames = [feed.pixels(step) for step in steps]
    with av.open(written := BytesIO(), "w", format="matroska") as container:
        size, rate = (frames[0].shape[0], frames[0].shape[1]), Fraction(30)
        track = VideoTrack(container, feed.treatment, feed.settings, size, rate, 1 / rate)
        for time, pixels in enumerate(frames):
            track.add(pixels, time)
        track.flush()
    with av.open(BytesIO(written.getvalue()), "r") as video:
        return sum(packet.size for packet in video.demux())
