"""Find an episode's instruction where its recipe says."""

from fnmatch import fnmatchcase

import numpy as np

from robofeed.formats.base import Recording, as_text, original_id
from robofeed.recipes.columns import RECIPE_FIX, array_or_attribute
from robofeed.recipes.model import Instruction


def find_instruction(recording: Recording, chosen: Instruction | None) -> str:
    """Give the first step's instruction, as it is recorded or as the recipe words it."""
    if chosen is None:
        return recording.instruction
    texts = chosen.by_id or {}
    id = original_id(recording.entry.id)
    if matching := [pattern for pattern in texts if fnmatchcase(id, pattern)]:
        # The longest and not the first, as a stored recipe need not keep its keys in order.
        return texts[max(sorted(matching), key=len)]
    if chosen.key is not None:
        return _read_text(recording, chosen.key)
    return recording.instruction if chosen.text is None else chosen.text


def _read_text(recording: Recording, key: str) -> str:
    values = array_or_attribute(recording, key, "to take the instruction from")
    if values.dtype.kind not in "biuf" or not values.size:
        return as_text(values)
    # Language Table and its like hold a row of UTF-8 bytes a step, as integers padded with zeros.
    if values.dtype.kind in "iu" and values.ndim == 2 and values.shape[1] > 1:
        codes = values[0]
        if codes.min() >= 0 and codes.max() < 256:
            return as_text(codes.astype(np.uint8).tobytes())
    raise recording.fault(f"'{key}' holds numbers, not the text of an instruction", RECIPE_FIX)
