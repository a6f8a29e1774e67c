"""Compare a stored episode with its source, value by value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robofeed.formats.base import Recording
from robofeed.formats.store.copying import kept_video, stored_frame
from robofeed.formats.store.recording import StoredRecording
from robofeed.images import frames
from robofeed.images.frames import Camera, Frame
from robofeed.images.recoding import Frames


def find_difference(source: Recording, stored: Recording, settings: Frames) -> str | None:
    """Name the first value that differs. `settings` are those that the store was made with."""
    return (
        compare_arrays(source, stored)
        or compare_metadata(source, stored)
        or compare_frames(source, stored, settings, decode=True)
    )


def compare_arrays(source: Recording, stored: Recording) -> str | None:
    if source.steps != stored.steps or set(source.arrays) != set(stored.arrays):
        return "its length or list of arrays"
    for key in source.arrays:
        if not same(source.array(key), stored.array(key)):
            return f"'{key}'"
    if source.streams.keys() != stored.streams.keys():
        return "its list of topics"
    for topic, stream in source.streams.items():
        if not all(map(same, stream, stored.streams[topic])):
            return f"the times of '{topic}'"
    return None


def compare_metadata(source: Recording, stored: Recording) -> str | None:
    for name in ("instruction", "control_hz", "conventions"):
        if getattr(source, name) != getattr(stored, name):
            return f"its {name}"
    if not isinstance(stored, StoredRecording) or stored.records_names:
        for key in source.arrays:
            if source.column_names(key) != stored.column_names(key):
                return f"the names of '{key}'"
    unlike = _first_unlike(source.attributes, stored.attributes)
    return None if unlike is None else f"the attribute '{unlike}'"


def compare_frames(
    source: Recording, stored: Recording, settings: Frames, *, decode: bool = False
) -> str | None:
    """Without `decode`, video whose packets are equal is taken to be equal."""
    if list(source.cameras) != list(stored.cameras):
        return "its list of cameras"
    for camera, copy in zip(source.cameras.values(), stored.cameras.values(), strict=True):
        count = source.frame_count(camera)
        arranged = (camera.channel_order, camera.flip) == (copy.channel_order, copy.flip)
        if count != stored.frame_count(copy) or not arranged:
            return f"the camera '{camera.name}'"
        if settings.codec == "link" or (
            not decode and _same_packets(source, stored, camera, settings)
        ):
            continue
        for row in range(count):
            wanted = stored_frame(source, camera, row, settings)
            if not _same_frame(wanted, stored.frame(copy, row), camera):
                return f"frame {row} of '{camera.name}'"
    return None


def same(one: Any, other: Any) -> bool:
    """Tell whether two values agree in type, shape and every bit, so that NaN equals NaN."""
    if isinstance(one, str | bytes) or isinstance(other, str | bytes) or one is None:
        return isinstance(other, str | bytes | None) and bool(one == other)
    one, other = np.asarray(one), np.asarray(other)
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.dtype.names:
        return all(same(one[name], other[name]) for name in one.dtype.names)
    if one.dtype.hasobject:
        return all(map(same, one.flat, other.flat))
    return bool(one.tobytes() == other.tobytes())


def _first_unlike(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    unlike = (key for key in ours if key not in theirs or not same(ours[key], theirs[key]))
    return next(unlike, next((key for key in theirs if key not in ours), None))


def _same_packets(source: Recording, stored: Recording, camera: Camera, settings: Frames) -> bool:
    ours, theirs = (kept_video(recording, camera, settings) for recording in (source, stored))
    if not (ours and theirs and ours.describe() == theirs.describe()):
        return False
    return all(a == b for a, b in zip(ours.contents(), theirs.contents(), strict=True))


def _same_frame(wanted: Frame, found: Frame, camera: Camera) -> bool:
    if isinstance(found, bytes) and not isinstance(wanted, bytes):
        try:
            found = frames.decompress(found, camera)
        except ValueError:
            return False
    return same(wanted, found)
