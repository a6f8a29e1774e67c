"""Limits on a pickle's content and size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_BYTES = 1 << 30
MAX_INSTRUCTIONS = 5_000_000
MAX_DEPTH = 32
MAX_GROWTH = 16
"""What a pickle expands to is at most this many times its size, plus `_SPARE_BYTES`."""

_SPARE_BYTES = 1 << 20
SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)


class BadPickle(ValueError):
    """A pickle is refused. The message follows a prefix such as "'action' does not load:"."""


class Budget:
    """The bytes and opcodes that a pickle, with its nested pickles, may still use."""

    def __init__(self, size: int) -> None:
        self._bytes = MAX_GROWTH * size + _SPARE_BYTES
        self._instructions = 0

    def count_instruction(self) -> None:
        self._instructions += 1
        if self._instructions > MAX_INSTRUCTIONS:
            raise BadPickle(f"the pickle has over {MAX_INSTRUCTIONS:,} instructions")

    def spend(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise BadPickle(f"the pickle expands to over {MAX_GROWTH} times its size")


def expect(condition: object, cause: str) -> None:
    if not condition:
        raise BadPickle(f"the pickle is damaged ({cause})")


def checked_keys(values: Sequence[Any]) -> Sequence[Any]:
    """Admit only keys that are cheap to hash: scalars, and short flat tuples of them."""
    for key in values:
        for item in key if type(key) is tuple and len(key) <= MAX_DEPTH else (key,):
            if not isinstance(item, SCALARS) or (type(item) is int and item.bit_length() > 64):
                raise BadPickle("the pickle has a key that is not a number, text or a flat tuple")
    return values
