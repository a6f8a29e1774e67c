"""Memory for frames that is used again once the trainer has let go of it.

The C allocator gives large blocks back to the system, and to touch fresh pages costs more than to
copy a frame into them.
"""

import math
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from robofeed.images.frames import Array

Allocate = Callable[[tuple[int, ...], DTypeLike], Array]
"""Gives an uninitialised array, as `np.empty` does."""

LARGE_BYTES = 128 << 10
"""An array under this size is not worth managing."""

_MOST_SIZES = 8
_MOST_IDLE_BYTES = 256 << 20
"""For each size."""

_idle: dict[int, list[Array]] = {}


def lend(memory: memoryview, give_back: Callable[[], object]) -> Array:
    """Wrap bytes in an array, and call `give_back` once it and all its views are gone."""
    lent = np.frombuffer(memory, np.uint8)
    weakref.finalize(lent, give_back).atexit = False
    return lent


def recycled(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array, in the memory of an earlier one of its size if there is some."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LARGE_BYTES:
        return np.empty(shape, dtype)
    if size not in _idle and len(_idle) >= _MOST_SIZES:
        _idle.clear()
    idle = _idle.setdefault(size, [])
    try:
        memory = idle.pop()
    except IndexError:
        memory = np.empty(size, np.uint8)

    def give_back() -> None:
        if len(idle) * size < _MOST_IDLE_BYTES:
            idle.append(memory)

    return np.ndarray(shape, dtype, lend(memory.data, give_back))
