"""LeRobot's language columns. They are read as JSON text, and written as lists of structs."""

import json

import numpy as np
import pyarrow as pa

from robofeed.errors import DataError
from robofeed.images.frames import Array

PERSISTENT, EVENTS = COLUMNS = ("language_persistent", "language_events")


def arrow_type(key: str) -> pa.DataType:
    """A persistent message has a time of its own. An event happens at the time of its row."""
    fields = dict.fromkeys(("role", "content", "style"), pa.string())
    fields |= {"timestamp": pa.float32()} if key == PERSISTENT else {}
    return pa.list_(
        pa.struct(fields | {"camera": pa.string(), "tool_calls": pa.list_(pa.string())})
    )


def to_column(key: str, texts: Array) -> pa.Array:
    kind = arrow_type(key)
    try:
        rows = [json.loads(text) for text in texts]
        used = {field for row in rows for message in row or () for field in message}
        if unknown := used - {field.name for field in kind.value_type}:
            raise ValueError(f"it has the field '{min(unknown)}'")
        return pa.array(rows, kind)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"'{key}' does not hold LeRobot's messages: {error}.",
            fix="Use `--to lerobot-v2.1`, which keeps it as text.",
        ) from None


def shifted(texts: Array, seconds: float) -> Array:
    """Move persistent messages to an episode that now starts this much later."""
    moved = {}
    for text in set(texts.tolist()):
        row = json.loads(text)
        for message in row or ():
            message["timestamp"] = float(np.float32(message["timestamp"] - seconds))
        moved[text] = json.dumps(row)
    return np.array([moved[text] for text in texts], object)
