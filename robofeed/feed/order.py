"""Stateless shuffling and interleaving, with constant-time access to any position."""

import hashlib
from collections.abc import Sequence

_MASK = (1 << 64) - 1
_ROUNDS = 6
_RESOLUTION = 1 << 40


def derive_seed(*parts: object) -> int:
    """Hash the parts to a 64-bit seed."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def shuffled(index: int, size: int, seed: int) -> int:
    """Give the item at `index` of a seeded permutation of `range(size)`."""
    half = max(2, ((size - 1).bit_length() + 1) // 2)
    low = (1 << half) - 1
    while True:  # A Feistel network permutes a power of four; walk on until back in range.
        left, right = index >> half, index & low
        for turn in range(_ROUNDS):
            mixed = (right + seed + turn * 0x9E3779B97F4A7C15) & _MASK
            mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 & _MASK
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & _MASK
            left, right = right, left ^ (mixed >> 32) & low
        index = left << half | right
        if index < size:
            return index


class Interleaving:
    """Interleaves datasets so that any run of samples matches the mixture's weights."""

    def __init__(self, shares: Sequence[float]) -> None:
        self._weights = [max(1, round(share / sum(shares) * _RESOLUTION)) for share in shares]

    def locate(self, position: int) -> tuple[int, int]:
        """Map a position in the mixture to (dataset, position within that dataset)."""
        remaining = sum(self._weights)
        for source, weight in enumerate(self._weights):
            passed_on = position * (remaining - weight) // remaining
            if (position + 1) * (remaining - weight) // remaining == passed_on:
                return source, position - passed_on
            position, remaining = passed_on, remaining - weight
        raise AssertionError("the last source takes every position that reaches it")
