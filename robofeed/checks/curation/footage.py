"""Reduce a camera's frames to what the rules compare."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.flow import measure_flow
from robofeed.checks.curation.movement import Movement
from robofeed.checks.curation.series import TINY, median, softened
from robofeed.images.frames import Array, Camera
from robofeed.images.resizing import resize

SIDE = 32
"""Of a thumbnail."""
_COLOUR_SIDE = 4
_STILLS = 7
_GLIMPSES, _GLIMPSE_SIDE = 48, 16
_BLOCK = 64


class Footage(NamedTuple):
    key: str
    source: str
    """The name under which these frames were recorded, which a decision may have changed."""
    decided_lag: int
    views: Array
    """[2, SIDE, SIDE] in grey: the first frame, and the median of several, without what moves."""
    colours: Array
    """[4, 4, 3] of that median."""
    activity: Array
    """[8, 8]: how much each part of the picture changes from step to step."""
    follows: Array
    """For each column of the pose, how the picture's changes correlate with its speed."""
    change: Array
    """How much the picture changes at each of the movement's `timed` steps."""
    glimpses: Array
    """Small grey pictures, flattened, at the `glimpse_steps` of those."""
    flow: Array
    """Which way the picture's parts move over the timed steps; see `measure_flow`."""


def glimpse_steps(steps: int) -> Array:
    return np.linspace(0, steps - 1, _GLIMPSES).astype(int)


class Thumbnails:
    """Collects a thumbnail of each frame of a camera, as the frames are decoded."""

    def __init__(self, rows: Array, movement: Movement) -> None:
        """`rows` holds the number of the frame at each step."""
        distinct, self._steps = np.unique(rows[slice(*movement.timed)], return_inverse=True)
        self._missing = {row: place for place, row in enumerate(distinct.tolist())}
        self._sums = np.zeros((len(distinct), SIDE * SIDE), np.uint16)
        self._still_rows = set(rows[np.linspace(0, len(rows) - 1, _STILLS).astype(int)].tolist())
        self._stills: list[Array] = []
        self._velocity = movement.velocity

    def add(self, row: int, pixels: Array) -> None:
        if pixels.dtype != np.uint8 or not pixels.size:
            return
        if row in self._missing:
            room = self._sums[self._missing.pop(row)]
            np.add.reduce(pixels.take(_samples(*pixels.shape[:2])), 0, np.uint16, room)
        if row in self._still_rows:
            every = max(1, min(pixels.shape[:2]) // (4 * SIDE))
            self._stills.append(resize(pixels[::every, ::every], SIDE, SIDE))

    def measure(self, camera: Camera, lag: int) -> Footage | None:
        """Gives None unless every frame has been added."""
        if self._missing or len(self._steps) < 2 or not self._stills:
            return None
        background = median(np.array(self._stills, "f4"))
        views = np.array([self._stills[0].mean(axis=2), background.mean(axis=2)])
        colours = background.reshape(_COLOUR_SIDE, SIDE // _COLOUR_SIDE, _COLOUR_SIDE, -1, 3)
        change, activity = self._changes()
        speeds = softened(np.column_stack([change, np.abs(self._velocity)]).astype("f8"))
        speeds = (speeds - speeds.mean(axis=0)) / (speeds.std(axis=0) + TINY)
        cells = _GLIMPSE_SIDE, SIDE // _GLIMPSE_SIDE
        glimpses = self._sums[self._steps[glimpse_steps(len(self._steps))]]
        glimpses = (
            glimpses.reshape(-1, *cells, *cells).sum(axis=2).sum(axis=3).reshape(_GLIMPSES, -1)
        )
        return Footage(
            camera.key,
            camera.name,
            lag,
            views.round().astype(np.uint8),
            colours.mean(axis=(1, 3)).round().astype(np.uint8),
            np.sqrt(activity.reshape(8, SIDE // 8, 8, -1).mean(axis=(1, 3))).astype("f2"),
            (speeds[:, 0] @ speeds[:, 1:] / len(speeds)).astype("f2"),
            (change / (change.max() + TINY)).astype("f2"),
            (glimpses * (255 / (glimpses.max() + TINY))).round().astype(np.uint8),
            measure_flow(self._sums[self._steps].reshape(-1, SIDE, SIDE)),
        )

    def _changes(self) -> tuple[Array, Array]:
        """Give the change at each step, and its mean square at each pixel, exposure aside."""
        energy, activity = np.zeros(len(self._steps) - 1), np.zeros(SIDE * SIDE)
        for start in range(0, len(energy), _BLOCK):
            block = self._sums[self._steps[start : start + _BLOCK + 1]].astype(np.float32)
            block /= block.mean(axis=1, keepdims=True) + 1
            changes = block[1:] - block[:-1]
            energy[start : start + _BLOCK] = np.einsum("ij,ij->i", changes, changes)
            activity += np.einsum("ij,ij->j", changes, changes)
        return np.sqrt(energy), activity / len(energy)


@lru_cache(maxsize=16)
def _samples(height: int, width: int) -> Array:
    """Choose up to 16 bytes of an RGB frame for each pixel of its thumbnail, from every channel.

    That takes a few microseconds, where averaging a whole frame takes as long as decoding it.
    """
    each = int(np.clip(max(height, width) // SIDE, 2, 4))
    grid = np.arange(SIDE * each)
    y, x = (((grid + 0.5) * size / len(grid)).astype(int) for size in (height, width))
    places = (y[:, None] * width + x) * 3 + grid[:, None] % 2 + grid % 2
    cells: Array = places.reshape(SIDE, each, SIDE, each).transpose(1, 3, 0, 2)
    return cells.reshape(each**2, -1)
