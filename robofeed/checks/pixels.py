"""Checks of one camera's frames, decoded one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from robofeed.checks.curation.footage import Thumbnails
from robofeed.checks.findings import Finding, from_fault, numbered
from robofeed.errors import DataError
from robofeed.formats.base import Recording
from robofeed.images import frames
from robofeed.images.frames import Array, Camera

BLACK_LEVEL = 10
"""A frame is black if no value exceeds this, which allows for codec noise."""

FROZEN_STEPS = 8
"""Identical frames in a row that count as frozen; a slow camera repeats fewer."""

_VIDEO_NOISE = 16
"""Pixel difference that a video codec can add between identical frames."""

_STILL_CODECS = ("raw", "jpeg", "png", frames.LOSSLESS)
_MOST_FAILURES = 20


def check_frames(
    recording: Recording,
    camera: Camera,
    rows: Array,
    moves: Callable[[range], bool],
    thumbnails: Thumbnails | None = None,
) -> Iterator[Finding]:
    """Find undecodable, resized and black frames, and frozen ones where `moves(rows)`."""
    key, count = camera.key, len(rows)
    failed: dict[int, Finding] = {}
    black, resized, size = [], [], None
    runs: list[range] = []
    held: Array | None = None
    for row in rows.tolist():
        pixels = _decode(recording, camera, row)
        if isinstance(pixels, Finding):
            failed[row], held = pixels, None
            if len(failed) == _MOST_FAILURES:
                break
            continue
        size = size or pixels.shape[:2]
        if pixels.shape[:2] != size:
            resized.append(row)
        if thumbnails and not camera.depth:
            thumbnails.add(row, pixels)
        if _is_black(pixels, camera):
            black.append(row)
            held = None
        elif held is not None and runs[-1].stop == row and _is_same(pixels, held, camera):
            runs[-1] = range(runs[-1].start, row + 1)
        else:
            held = pixels
            runs.append(range(row, row + 1))

    if failed:
        first, steps = next(iter(failed.values())), list(failed)
        stopped = ", where the check of this camera stopped" if len(steps) == _MOST_FAILURES else ""
        others = f" (also {numbered('step', steps[1:])}{stopped})" if steps[1:] else ""
        yield replace(first, message=first.message + others)
    if size and resized:
        message = f"the frames are {size[0]}×{size[1]}, but not at {numbered('step', resized)}"
        yield Finding("error", "width", message, key, resized[0])
    if black:
        where = "every step" if len(black) == count else numbered("step", black)
        yield Finding(
            "warning", "black", f"the frame is black at {where}", key, black[0], stop=black[-1] + 1
        )
    frozen = [row for run in runs if len(run) >= FROZEN_STEPS and moves(run) for row in run[1:]]
    if frozen:
        message = f"the frame does not change at {numbered('step', frozen)}, while the arm moves"
        yield Finding("warning", "frozen", message, key, frozen[0], stop=frozen[-1] + 1)


def _decode(recording: Recording, camera: Camera, row: int) -> Array | Finding:
    try:
        return frames.decode(recording.frame(camera, row), camera)
    except ValueError as error:
        return Finding(
            "error", "undecodable", f"frame {row} does not decode: {error}", camera.key, row
        )
    except DataError as fault:
        return replace(from_fault(fault, camera.key, origin=recording.origin), step=row)


def _is_black(pixels: Array, camera: Camera) -> bool:
    if camera.depth:
        return not (np.isfinite(pixels) & (pixels != 0)).any()
    return all(part.max(initial=0) <= BLACK_LEVEL for part in (_middle(pixels), pixels))


def _is_same(pixels: Array, held: Array, camera: Camera) -> bool:
    if pixels.shape != held.shape:
        return False
    pairs = (_middle(pixels), _middle(held)), (pixels, held)
    if camera.codec in _STILL_CODECS or pixels.dtype != np.uint8:
        return all(one.tobytes() == other.tobytes() for one, other in pairs)
    return all((np.maximum(*pair) - np.minimum(*pair)).max() <= _VIDEO_NOISE for pair in pairs)


def _middle(pixels: Array) -> Array:
    """Give a few rows, which settle a test for most frames."""
    return pixels[len(pixels) // 2 :][:4]
