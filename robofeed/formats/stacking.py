"""Turn per-step pickled values and JSON values into arrays and attributes."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from robofeed.errors import DataError, FaultKind, marked
from robofeed.formats.base import ArrayInfo, Recording
from robofeed.images.frames import Array

_SMALLEST_FRAME = 8


def stack(recording: Recording, key: str, values: Iterable[Any]) -> Array:
    """Stack per-step values, which must agree in shape. Text gets the dtype `object`."""
    rows = [_row(recording, key, step, value) for step, value in enumerate(values)]
    for step, row in enumerate(rows):
        if row.shape != rows[0].shape:
            cause = f"has the shape {row.shape} at step {step}, but {rows[0].shape} at step 0"
            raise _fault(recording, "width", key, step, cause)
        if row.dtype.hasobject != rows[0].dtype.hasobject:
            cause = f"changes between text and numbers at step {step}"
            raise _fault(recording, "unreadable", key, step, cause)
    return np.stack(rows) if rows else np.empty(0)


def describe(recording: Recording, key: str, first: Any, rows: int) -> ArrayInfo:
    """Describe an array by its first value."""
    row = _row(recording, key, 0, first)
    return ArrayInfo((rows, *row.shape), row.dtype.name)


def from_json(value: Any) -> Any:
    """Turn a JSON value into an attribute: text, a NumPy scalar, or else JSON text."""
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return np.asarray(value)[()]
    return value if isinstance(value, str) else json.dumps(value, default=repr)


def is_frame(key: str, shape: tuple[int, ...], dtype: str) -> bool:
    """Whether raw values of this shape and dtype are camera frames."""
    if len(shape) not in (2, 3) or min(shape[:2]) < _SMALLEST_FRAME:
        return False
    return is_depth(key, shape) or (dtype == "uint8" and shape[2:] == (3,))


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an array of frames is [T, C, H, W]."""
    return len(shape) == 4 and shape[1] in (1, 3) and shape[3] > 4


def is_depth(key: str, shape: tuple[int, ...]) -> bool:
    return "depth" in key and shape[2:] in ((), (1,))


def _row(recording: Recording, key: str, step: int, value: Any) -> Array:
    # By default NumPy gives text a fixed width, and strips trailing zero bytes.
    items = value if isinstance(value, list | tuple) else [value]
    text = any(isinstance(item, str | bytes) for item in items)
    try:
        row = np.asarray(value, object if text else None)
    except ValueError:
        cause = f"has rows of unequal length at step {step}"
        raise _fault(recording, "width", key, step, cause) from None
    if row.dtype.hasobject and not all(isinstance(item, str | bytes) for item in row.flat):
        cause = f"is neither numbers nor text at step {step}"
        raise _fault(recording, "unreadable", key, step, cause)
    return row.astype(object) if row.dtype.kind in "SU" else row


def _fault(recording: Recording, kind: FaultKind, key: str, step: int, cause: str) -> DataError:
    return marked(recording.fault(f"'{key}' {cause}"), kind, key, step)
