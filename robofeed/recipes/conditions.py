"""Test the conditions of a recipe's `keep_if`."""

import numpy as np

from robofeed.formats.base import Recording, as_text
from robofeed.images.frames import Array
from robofeed.recipes.columns import RECIPE_FIX, array_or_attribute, count_columns
from robofeed.recipes.model import Condition


def holds(recording: Recording, condition: Condition) -> bool:
    if condition.width is not None:
        return count_columns(recording, condition.key) == condition.width
    values = _tested_values(recording, condition.key)
    chosen = {"first": values[:1], "last": values[-1:]}.get(condition.at, values)
    passed = _compare(recording, condition, chosen)
    return bool(passed.all() if condition.at == "all" else passed.any())


def _tested_values(recording: Recording, key: str) -> Array:
    values = np.atleast_1d(array_or_attribute(recording, key, "for `keep_if` to test"))
    if not 0 < len(values) == values.size:
        cause = f"`keep_if` needs one value a step, but '{key}' has the shape {list(values.shape)}"
        raise recording.fault(cause, RECIPE_FIX)
    return values.ravel()


def _compare(recording: Recording, condition: Condition, values: Array) -> Array:
    key, numeric = condition.key, values.dtype.kind in "biuf"
    if numeric == isinstance(condition.equals, str):
        held, tested = ("numbers", "text") if numeric else ("text", "a number or a flag")
        raise recording.fault(
            f"'{key}' holds {held}, but `keep_if` tests it as {tested}",
            "Test text with `equals: TEXT` (in quotes), and numbers in any other way.",
        )
    if not numeric:
        return np.array([as_text(value) == condition.equals for value in values])
    if np.isnan(values).any():
        raise recording.fault(f"'{key}' is NaN, so `keep_if` cannot tell whether to keep it")
    if condition.equals is not None:
        return np.asarray(values == condition.equals)
    if condition.above is None and condition.below is None:
        return values.astype(bool)
    above = -np.inf if condition.above is None else condition.above
    below = np.inf if condition.below is None else condition.below
    return (values > above) & (values < below)
