"""Find an episode's instructions where its recipe says."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from robofeed.formats.base import STEP_INSTRUCTIONS, Recording, as_text, original_id
from robofeed.images.frames import Array
from robofeed.recipes.columns import RECIPE_FIX, array_or_attribute
from robofeed.recipes.model import Instruction


def find_instruction(recording: Recording, chosen: Instruction | None) -> str:
    """Give the first row's instruction, as it is recorded or as the recipe words it."""
    if (text := _fixed_text(recording, chosen)) is not None:
        return text
    if chosen is None or chosen.key is None:
        return recording.instruction
    values = array_or_attribute(recording, chosen.key, "to take the instruction from")
    if values.dtype.kind not in "biuf" or not values.size:
        return as_text(values)
    if not _holds_bytes(values[:1] if values.ndim else values):
        cause = f"'{chosen.key}' holds numbers, not the text of an instruction"
        raise recording.fault(cause, RECIPE_FIX)
    return as_text(values[0].astype(np.uint8).tobytes())


def find_changing_instructions(
    recording: Recording, chosen: Instruction | None
) -> list[str] | None:
    """Give each row's instruction, or None if all rows have the first.

    A row with no text keeps the instruction before it: some datasets record only the changes.
    """
    if _fixed_text(recording, chosen) is not None:
        return None
    if chosen and chosen.key is not None:
        texts = _texts(recording, chosen.key)
    elif has_lerobot_tasks(recording):
        tasks = json.loads(recording.attributes["tasks"])
        numbers = recording.array("task_index").ravel().tolist() if len(tasks) > 1 else []
        texts = [tasks.get(str(int(number)), "") for number in numbers]
    else:
        found: Iterable[list[str]] = (_texts(recording, key) for key in STEP_INSTRUCTIONS)
        texts = next((t for t in found if any(t) and t[0] == recording.instruction), [])
    if len(set(texts)) < 2:
        return None
    texts[0] = find_instruction(recording, chosen)
    for row in range(1, len(texts)):
        texts[row] = texts[row] or texts[row - 1]
    return texts if len(set(texts)) > 1 else None


def has_lerobot_tasks(recording: Recording) -> bool:
    """Tell whether a `task_index` points into the attribute `tasks`, in a source or a store."""
    laid_out = recording.conventions.state == "observation.state"
    return laid_out and recording.has_array("task_index") and "tasks" in recording.attributes


def _fixed_text(recording: Recording, chosen: Instruction | None) -> str | None:
    if chosen is None:
        return None
    texts = chosen.by_id or {}
    id = original_id(recording.entry.id)
    if matching := [pattern for pattern in texts if fnmatchcase(id, pattern)]:
        # The longest and not the first, as a stored recipe need not keep its keys in order.
        return texts[max(sorted(matching), key=len)]
    return chosen.text


def _texts(recording: Recording, key: str) -> list[str]:
    """Read a text for each step; none if the key does not hold that."""
    if not recording.has_array(key):
        return []
    values = recording.array(key)
    steps = len(values) if recording.streams else recording.steps
    if not values.ndim or not 0 <= len(values) - steps <= recording.conventions.trailing_row:
        return []
    if _holds_bytes(values):
        return [as_text(row.tobytes()) for row in values[:steps].astype(np.uint8)]
    return list(map(as_text, values[:steps])) if values.dtype.kind in "OSU" else []


def _holds_bytes(values: Array) -> bool:
    """Language Table and its like hold a row of UTF-8 bytes a step, as integers padded with 0."""
    rows = values.dtype.kind in "iu" and values.ndim == 2 and values.shape[1] > 1
    return bool(rows and values.size and values.min() >= 0 and values.max() < 256)
