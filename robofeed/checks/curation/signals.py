"""Choose the arrays that show how a robot moved."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from robofeed.images.frames import Array

FEWEST_STEPS = 8
_WIDEST = 128
_LARGEST = 1e19
"""Beyond this a value is garbage, which is a `jump`, and its square would overflow."""
_COMMAND = re.compile("action|command|target|reward", re.I)
"""Such arrays stand in for a missing state only if there are no others."""


class Signals(NamedTuple):
    """Each array has a row for each step that is kept."""

    key: str
    names: tuple[str, ...]
    pose: Array
    """The state, or what stands in for it."""
    commanded: bool
    """`pose` is the action, as there is no state."""
    action: Array | None
    rows: Array
    """The recording's row at each step."""
    cuts: Array


def choose_signals(
    arrays: Mapping[str, Array],
    fields: Mapping[str, str],
    names: Mapping[str, Sequence[str]],
    rows: Array,
    cuts: Array,
) -> Signals | None:
    """`fields` gives the keys of the state and the action, if there are any, in that order."""
    states = [key for key in arrays if not _COMMAND.search(key)]
    keys = list(fields.values())[:1] or states or list(arrays)
    if not keys or len(rows) < FEWEST_STEPS:
        return None
    if max(np.abs(array).max() for array in arrays.values()) > _LARGEST:
        return None
    columns: list[str] = []
    for key in keys:
        numbered = [f"{key}[{n}]" for n in range(arrays[key].shape[1])] if keys[1:] else []
        columns += names.get(key) or numbered
    pose = np.hstack([arrays[key] for key in keys])[:, :_WIDEST]
    action = arrays[fields["action"]][:, :_WIDEST] if len(fields) > 1 else None
    commanded = "state" not in fields if fields else not states
    return Signals(keys[0], tuple(columns[:_WIDEST]), pose, commanded, action, rows, cuts)
