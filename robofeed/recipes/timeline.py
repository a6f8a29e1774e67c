"""Which episodes a recipe keeps, and which of their steps."""

import numpy as np

from robofeed.formats.base import Recording, as_text
from robofeed.images.frames import Array
from robofeed.recipes.columns import RECIPE_FIX, array_or_attribute, count_columns, read_columns
from robofeed.recipes.model import Condition, Piece, Recipe, StillStart
from robofeed.support.patterns import matcher


def drops_episodes(recipe: Recipe) -> bool:
    """Tell whether `keeps` can be false, so that counting the episodes means opening them."""
    return bool(recipe.keep_if or recipe.min_steps or recipe.exclude)


def keeps(recording: Recording, recipe: Recipe) -> bool:
    """Tell whether an episode passes all of the recipe's filters."""
    if not drops_episodes(recipe):
        return True
    if any(map(matcher(recipe.exclude), (recording.entry.id, recording.part.name))):
        return False
    if recipe.min_steps and recording.steps < recipe.min_steps:
        return False
    return all(_holds(recording, condition) for condition in recipe.keep_if)


def kept_steps(recording: Recording, recipe: Recipe) -> range:
    """Give the recording's steps that make up the episode, for state, action and frames alike."""
    start, stop = 0, recording.steps
    if recipe.trim_still_start:
        start = _last_still_step(recording, recipe.trim_still_start)
    for piece in recipe.pieces:
        if piece.shift and not piece.pad:
            start, stop = max(start, -piece.shift), min(stop, _end_of(recording, piece))
    if start >= stop and recording.steps:
        cause = f"the recipe's trims and shifts leave none of its {recording.steps} steps"
        raise recording.fault(cause, RECIPE_FIX)
    return range(start, stop)


def count_real_actions(recording: Recording, recipe: Recipe, steps: range) -> int:
    """Count the kept steps before the first whose action holds padding for a row past the end.

    Padding before the first row counts as real: it is the recipe's word on how an episode starts.
    """
    stop = min([steps.stop, *(_end_of(recording, piece) for piece in recipe.action or ())])
    return max(0, stop - steps.start)


def _end_of(recording: Recording, piece: Piece) -> int:
    """Give the first step for which a piece's array has run out of rows."""
    rows = recording.steps
    if piece.shift > 0 and recording.conventions.trailing_row:
        rows = len(read_columns(recording, piece.key))
    return rows - piece.shift


def _last_still_step(recording: Recording, still: StillStart) -> int:
    values = read_columns(recording, still.key)
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    # NaN counts as movement, so that it stays in the episode and is reported there.
    with np.errstate(invalid="ignore"):
        moved = ~(np.abs(values[1:] - values[:1]) <= still.tolerance).all(axis=1)
    if not moved.any():
        cause = f"'{still.key}' never moves by more than {still.tolerance:g}, so all of it is still"
        raise recording.fault(cause, RECIPE_FIX)
    return int(moved.argmax())


def _holds(recording: Recording, condition: Condition) -> bool:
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
