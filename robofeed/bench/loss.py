"""Measure the pixel error (PSNR) of a copy against its source."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from robofeed.bench.copies import Copy
from robofeed.convert.mapping import KeyMapping
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.formats.writing import STORE, find_target

_PIXEL_BYTES = 200 << 20
"""Above this many bytes of pixels, only evenly spaced steps are compared."""
_PAIRED_EPISODES = 16


class Loss(NamedTuple):
    verdict: str
    exact: bool = False
    psnr: float | None = None
    """In dB, of the mean squared error over all colour frames that were compared."""
    frames: int = 0


class Pair(NamedTuple):
    original: EpisodeReader
    copy: EpisodeReader
    cameras: Mapping[str, str]
    """The original's key for each of the copy's."""


def loss_from_sample(sample: EpisodeTable, copy: Copy) -> Loss:
    pairs = []
    for ref, number in zip(sample, copy.episodes, strict=True):
        original = ref.open()
        if copy.contender.format == STORE:
            cameras = {camera.key: camera for camera in original.roles.values()}
        else:
            cameras = KeyMapping(original, find_target(copy.contender.format)).cameras
        pairs.append(Pair(original, copy.episode(number), {k: c.key for k, c in cameras.items()}))
    return compare(pairs)


class Reference:
    """The prepared folder that others are compared with. Episodes are paired by their arrays."""

    def __init__(self, copy: Copy, arrays: Collection[str]) -> None:
        self._copy = copy
        self._arrays = sorted(arrays)
        self._numbers: dict[int, list[int]] = defaultdict(list)
        for number in copy.episodes if copy.cameras and arrays else ():
            self._numbers[self._mark(copy, number)].append(number)

    def loss(self, copy: Copy) -> Loss:
        if not copy.cameras and not self._copy.cameras:
            return compare([])
        if copy is self._copy:
            return Loss("reference", exact=True)
        theirs, ours = _by_last_word(self._copy.cameras), _by_last_word(copy.cameras)
        cameras = {ours.get(word, word): key for word, key in theirs.items()}
        pairs = []
        for number in copy.episodes[:_PAIRED_EPISODES]:
            if len(twins := self._numbers.get(self._mark(copy, number), [])) == 1:
                pairs.append(Pair(self._copy.episode(twins[0]), copy.episode(number), cameras))
        if not pairs or not cameras or len(theirs) < len(self._copy.cameras):
            return Loss("not compared")
        return compare(pairs)

    def _mark(self, copy: Copy, number: int) -> int:
        episode = copy.episode(number)
        arrays = (episode.array(copy.arrays[name])[: len(episode)] for name in self._arrays)
        return hash(tuple(values.astype(np.float32).tobytes() for values in arrays))


def _by_last_word(keys: Iterable[str]) -> dict[str, str]:
    return {re.split("[/.]", key)[-1]: key for key in keys}


def compare(pairs: Sequence[Pair]) -> Loss:
    sizes = (
        len(pair.original) * camera.height * camera.width * 3
        for pair in pairs
        for camera in map(pair.original.camera, pair.cameras.values())
    )
    # Odd, so that a video with a keyframe every second frame is not judged on those alone.
    stride = math.ceil(sum(sizes) / _PIXEL_BYTES) | 1
    squares = values = count = 0
    depth_differs = False
    for original, copy, cameras in pairs:
        if len(original) != len(copy):
            return Loss("other lengths")
        for key, source in cameras.items():
            if key not in (camera.key for camera in copy.roles.values()):
                return Loss("lacks a camera")
            for step in range(0, len(original), stride):
                wanted, found = original.frame(source, step), copy.frame(key, step)
                count += 1
                if wanted.shape != found.shape:
                    return Loss("other sizes")
                if original.camera(source).depth:
                    depth_differs |= not np.array_equal(wanted, found, equal_nan=True)
                    continue
                values += wanted.size
                if not np.array_equal(wanted, found):
                    squares += int(np.square(wanted.astype(np.int32) - found).sum(dtype=np.int64))
    if squares:
        psnr = 10 * math.log10(255**2 * values / squares)
        return Loss(f"{psnr:.1f} dB{', depth differs' * depth_differs}", False, psnr, count)
    if depth_differs:
        return Loss("depth differs", frames=count)
    return Loss("exact" if count else "no frames", exact=True, frames=count)
