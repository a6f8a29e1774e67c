"""Classify recorded values by shape and type, for the writers."""

import math
from typing import Any, NamedTuple

import numpy as np

from robofeed.images.frames import Array

TEXT, BYTES, RAGGED = "text", "bytes", "ragged"

SPOOL_BYTES = 64 << 20
"""Data that must be measured before it is written stays in memory up to this size."""


class Kind(NamedTuple):
    """A shape, and a NumPy type's name, or else `TEXT`, `BYTES` or `RAGGED`."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def is_string(self) -> bool:
        return self.dtype in (TEXT, BYTES)

    @property
    def is_number(self) -> bool:
        return self.dtype.startswith(("bool", "int", "uint", "float")) and self.dtype != "float128"

    @property
    def is_plain(self) -> bool:
        """Whether it is a non-empty array of numbers or strings."""
        return (self.is_string or self.is_number) and math.prod(self.shape) > 0

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}" if self.shape else self.dtype


def normalised(value: Any) -> tuple[Array, str]:
    """Return a value as a native-endian array, and its `Kind.dtype`.

    Strings become objects: `str` if all are UTF-8 without zeros, and otherwise `bytes`.
    """
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    if array.dtype.kind not in "OSU":
        if array.dtype.hasobject:
            return array, RAGGED
        return array.astype(array.dtype.newbyteorder("="), copy=False), array.dtype.name
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        return array, RAGGED
    encoded = [as_bytes(item) for item in items]
    try:
        texts = [item.decode() for item in encoded]
    except UnicodeDecodeError:
        texts = ["\0"]
    if any("\0" in text for text in texts):
        return np.array(encoded, object).reshape(array.shape), BYTES
    return np.array(texts, object).reshape(array.shape), TEXT


def as_bytes(item: str | bytes) -> bytes:
    if isinstance(item, bytes):
        return item
    try:
        return item.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return item.encode(errors="surrogatepass")


def as_utf8(text: str) -> str:
    """Remove NUL characters, and replace lone surrogates."""
    return text.replace("\0", "").encode(errors="replace").decode()
