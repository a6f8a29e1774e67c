"""Load many similar pickles quickly, without interpreting each one."""

import random
from typing import Any, NamedTuple

import numpy as np

from robofeed.support.pickles import BadPickle, loads
from robofeed.support.pickles.limits import SCALARS

_LARGEST_BYTES = 64 << 10
_MAX_ATTEMPTS = 4
_MOST_PLACES = 16


class _Template(NamedTuple):
    """The pickle bytes around an array's data, which are usually the same at every step."""

    before: bytes
    after: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    scalar: bool


class Series:
    """Like `loads`, but learns the array's offset from the first few pickles and reuses it."""

    def __init__(self) -> None:
        self._templates: dict[int, _Template] = {}  # By the size of the pickle.
        self._repeated: dict[bytes, Any] = {}
        self._attempts = 0

    def loads(self, data: bytes) -> Any:
        template = self._templates.get(len(data))
        if template and data.startswith(template.before) and data.endswith(template.after):
            array = np.ndarray(template.shape, template.dtype, data, len(template.before)).copy()
            return array[()] if template.scalar else array
        if data in self._repeated:
            return self._repeated[data]
        value = loads(data)
        if self._attempts < _MAX_ATTEMPTS and len(data) <= _LARGEST_BYTES:
            self._attempts += 1
            if template := _find_template(data, value):
                self._templates[len(data)] = template
            elif isinstance(value, SCALARS):
                self._repeated[data] = value
        return value


def _find_template(data: bytes, value: Any) -> _Template | None:
    """Find the array's offset, and confirm it by loading the pickle with other bytes there."""
    if not isinstance(value, np.ndarray | np.number) or value.dtype.kind not in "biuf":
        return None
    own = value.tobytes()
    # Every probe byte differs and is non-ASCII, because protocol 2 stores bytes as text.
    probe = np.frombuffer(random.Random(0).randbytes(len(own)), np.uint8) | 0x80
    other = (probe ^ (probe == np.frombuffer(own, np.uint8))).tobytes()
    start = len(data)
    for _ in range(_MOST_PLACES if own else 0):
        if (start := data.rfind(own, 0, start + len(own) - 1)) < 0:
            break
        before, after = data[:start], data[start + len(own) :]
        try:
            found = loads(before + other + after)
        except BadPickle:
            continue
        alike = type(found) is type(value) and found.shape == value.shape
        if alike and found.dtype == value.dtype and found.tobytes() == other:
            return _Template(before, after, value.dtype, value.shape, isinstance(value, np.number))
    return None
