"""Find where a text stands in a long list, in 24 bytes a text, without keeping the texts."""

from collections.abc import Iterable

import numpy as np
import xxhash

from robofeed.images.frames import Array

_KEY = "S16"


def keys_of(texts: Iterable[str]) -> bytearray:
    """Give 128 bits for each text, too many for two ever to be alike. Results can be joined."""
    keys = bytearray()
    for text in texts:
        keys += _key(text)
    return keys


class Lookup:
    """The position of each text, of those whose keys are given. Of equal texts, the last counts."""

    def __init__(self, keys: bytearray) -> None:
        listed = np.frombuffer(keys, _KEY)
        order = listed.argsort(kind="stable")
        ordered = listed[order]
        last = np.ones(len(ordered), bool)
        last[:-1] = ordered[1:] != ordered[:-1]
        if not last.all():
            ordered, order = ordered[last], order[last]
        self._keys = ordered
        self.positions: Array = order

    def __contains__(self, text: str) -> bool:
        return self.find(text) is not None

    def find(self, text: str) -> int | None:
        key = np.frombuffer(_key(text), _KEY)[0]  # As NumPy has it, with no zeros at the end.
        at = self._keys.searchsorted(key)
        return int(self.positions[at]) if at < len(self._keys) and self._keys[at] == key else None


def _key(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode(errors="surrogatepass"))
