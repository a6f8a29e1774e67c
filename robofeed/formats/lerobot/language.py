"""LeRobot's language columns. They are read as JSON text, and written as lists of structs."""

import json

import numpy as np
import pyarrow as pa

from robofeed.formats.lerobot.columns import to_array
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
    return pa.array([json.loads(text) for text in texts], arrow_type(key))


def conform(key: str, recorded: Array, start: float) -> Array:
    """Return the text that a column will read back as. Raises `ValueError`.

    LeRobot lets Arrow infer these columns' types, so sources differ. `start` is the time of the
    first step, which the times of persistent messages now count from.
    """
    if recorded.dtype != object and not recorded.size:  # No row has a message.
        return np.full(len(recorded), "[]", object)
    fields, texts = {field.name for field in arrow_type(key).value_type}, {}
    try:
        for text in set(recorded.tolist()):
            messages = json.loads(text) or []
            for message in messages:
                if unknown := [
                    name for name in message.keys() - fields if message[name] is not None
                ]:
                    raise ValueError(f"a message has the field '{min(unknown)}'")
                if calls := message.get("tool_calls"):
                    message["tool_calls"] = [c if type(c) is str else json.dumps(c) for c in calls]
                if key == PERSISTENT:
                    message["timestamp"] -= start
            texts[text] = to_array(pa.array([messages], arrow_type(key)))[0]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"a row is not a list of messages ({error})") from None
    return np.array([texts[text] for text in recorded], object)
