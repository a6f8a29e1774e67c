"""Compare an episode that was written with what the writer was given."""

import numpy as np

from robofeed.convert.planning import LOSSY
from robofeed.formats.base import Recording
from robofeed.formats.writing.base import OutputEpisode
from robofeed.formats.writing.values import as_bytes
from robofeed.images import frames
from robofeed.images.frames import Array


def find_difference(take: OutputEpisode, copy: Recording) -> str | None:
    """Name the first array or frame that differs. A lossy frame need only decode, at its size."""
    if copy.steps != take.steps:
        return "its length"
    if take.instruction and copy.instruction != take.instruction:
        return "its instruction"
    cameras = {camera.key: camera for camera in copy.cameras.values()}
    for key, values in take.arrays.items():
        if key in cameras:  # A reader can take an array of pictures for a camera.
            found = np.array([copy.frame(cameras[key], row) for row in range(take.steps)])
        elif not copy.has_array(key):
            return f"'{key}'"
        else:
            found = copy.array(key)
        if not _equal(values, found):
            return f"'{key}'"
    for key, feed in take.feeds.items():
        for step in range(take.steps):
            try:
                found = frames.decode(copy.frame(cameras[key], step), cameras[key])
            except (KeyError, ValueError):
                return f"frame {step} of '{key}'"
            wanted = feed.pixels(step)
            if found.shape != wanted.shape or not (
                feed.treatment in LOSSY or _equal(wanted, found)
            ):
                return f"frame {step} of '{key}'"
    return None


def _equal(wanted: Array, found: Array) -> bool:
    if wanted.dtype.hasobject:
        items = (item.tobytes() if isinstance(item, np.ndarray) else item for item in found.flat)
        strings = (found.tobytes(),) if found.dtype.kind not in "OSU" else items
        return list(map(as_bytes, wanted.flat)) == list(map(as_bytes, strings))
    return wanted.dtype == found.dtype and wanted.tobytes() == found.tobytes()
