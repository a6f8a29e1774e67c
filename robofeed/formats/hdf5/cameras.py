"""Find which HDF5 datasets are cameras, and read their frames."""

import math
import re

import numpy as np

from robofeed.formats.base import name_cameras
from robofeed.formats.hdf5.access import Group, Tree
from robofeed.formats.hdf5.layouts import Layout
from robofeed.images.frames import Array, Camera, Frame, frame_size, sniff_codec

_LEAST_SIDE = 8
_LEAST_ENCODED_BYTES = 64
_MAX_BLOCK_BYTES = 64 << 20
_PNG_BIT_DEPTH = 24
"""The offset of the bit depth in a PNG's header."""

_PICTURE_WORDS = re.compile("image|img|cam|gray|grey", re.IGNORECASE)
_CAMERA_WORDS = re.compile("image|img|cam|rgb|colou?r|depth|vision|obs[a-z]*$", re.IGNORECASE)


class Cameras:
    """The cameras of one episode."""

    def __init__(self, group: Group, layout: Layout, tree: Tree) -> None:
        self._group = group
        self._layout = layout
        self._datasets = datasets = tree.datasets
        self._dangling = tree.dangling
        self._block_rows: dict[str, int] = {}
        self._blocks: dict[str, tuple[int, Array]] = {}
        # `next_obs` repeats the cameras of `obs`, a step later.
        keys = (key for key in datasets if not key.startswith("next_obs/"))
        self.keys = [key for key in keys if self._is_raw(key) or self._is_encoded(key)]

    def describe(self) -> dict[str, Camera]:
        for key in self._dangling:  # A camera that is left out would pass for one never recorded.
            if _CAMERA_WORDS.search(key) or self._layout.camera_keys.fullmatch(key):
                self._group.check_stored(key)
        return {name: self._camera(name, key) for key, name in name_cameras(self.keys).items()}

    def frame(self, key: str, row: int) -> Frame:
        shape = self._datasets[key].shape
        if len(shape) < 3:
            # Rows are padded with zeros, and no JPEG or PNG ends in one.
            return self._group.rows(key, row).tobytes().rstrip(b"\0")
        pixels = self._pixels(key, row)
        return np.moveaxis(pixels, 0, -1) if _has_channels_first(shape) else pixels

    def _pixels(self, key: str, row: int) -> Array:
        """Read a raw frame, and cache the other frames of its compressed chunk."""
        if key not in self._block_rows:
            shape, dtype = self._datasets[key]
            fitting = _MAX_BLOCK_BYTES // max(math.prod(shape[1:]) * np.dtype(dtype).itemsize, 1)
            self._block_rows[key] = min(self._group.rows_packed_together(key), fitting)
        if (size := self._block_rows[key]) <= 1:
            return self._group.rows(key, row)
        first, block = row - row % size, self._blocks.get(key)
        if block is None or block[0] != first:
            block = self._blocks[key] = first, self._group.rows(key, slice(first, first + size))
        return np.array(block[1][row - first])

    def _is_raw(self, key: str) -> bool:
        shape, dtype = self._datasets[key]
        if len(shape) not in (3, 4) or not re.match("u?int|float", dtype):
            return False
        height, width, channels = _frame_shape(shape)
        if min(height, width) < _LEAST_SIDE and not self._layout.camera_keys.fullmatch(key):
            return False
        if _is_depth(key) and channels == 1:
            return True
        pictured = channels in (3, 4) or (channels == 1 and bool(_PICTURE_WORDS.search(key)))
        return dtype == "uint8" and pictured

    def _is_encoded(self, key: str) -> bool:
        shape, dtype = self._datasets[key]
        padded = dtype == "uint8" and len(shape) == 2 and shape[1] >= _LEAST_ENCODED_BYTES
        if not padded and not (len(shape) == 1 and dtype.startswith(("bytes", "object", "void"))):
            return False
        if self._layout.camera_keys.fullmatch(key):
            return True
        ends = (0, shape[0] - 1) if shape[0] else ()
        return any(sniff_codec(bytes(self.frame(key, row))) for row in ends)

    def _camera(self, name: str, key: str) -> Camera:
        shape, dtype = self._datasets[key]
        flip = self._layout.flip(self._group)
        if len(shape) >= 3:
            height, width, channels = _frame_shape(shape)
            depth = _is_depth(key) and channels == 1
            return Camera(name, key, "raw", height, width, dtype, depth, flip=flip)
        # The first valid frame describes the camera. A damaged one fails when it is read.
        for row in range(shape[0]):
            data = bytes(self.frame(key, row))
            try:
                height, width = frame_size(data)
            except ValueError:
                continue
            codec = str(sniff_codec(data))
            wide = codec == "png" and data[_PNG_BIT_DEPTH] == 16
            depth = wide or _is_depth(key)
            order = "rgb" if depth else self._layout.encoded_order
            dtype = "uint16" if wide else "uint8"
            return Camera(name, key, codec, height, width, dtype, depth, order, flip)
        return Camera(name, key, "unknown", 0, 0, depth=_is_depth(key))


def _is_depth(key: str) -> bool:
    """Whether the key says depth, and does not end in a colour word as `depth_camera/rgb` does."""
    return "depth" in key.lower() and not key.endswith(("rgb", "color", "colors"))


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] in (1, 3) and shape[3] > 4


def _frame_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if _has_channels_first(shape):
        return shape[2], shape[3], shape[1]
    return shape[1], shape[2], shape[3] if len(shape) == 4 else 1
