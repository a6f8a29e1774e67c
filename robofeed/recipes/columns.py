"""Read a recorded array as rows of numbers, and refuse one that does not match its episode."""

import math

import numpy as np

from robofeed.errors import marked, suggest
from robofeed.formats.base import EXCLUDE_FIX, ColumnNames, Recording
from robofeed.formats.keys import json_field
from robofeed.images.frames import Array
from robofeed.recipes.model import Piece

RECIPE_FIX = "Correct the recipe, or add the episode to `exclude` in the profile."

_ANOTHER_RATE = 1.1
"""Rows and steps that differ by this factor, and by more than a few, may be of two rates."""
_FEW_ROWS = 2


def check_rows(recording: Recording, key: str, rows: int) -> None:
    """Refuse an array or a camera that does not have a row for each step."""
    steps = recording.steps
    if (
        rows == steps
        or recording.streams
        or (recording.conventions.trailing_row and rows == steps + 1)
    ):
        return
    fix, (fewer, more) = EXCLUDE_FIX, sorted((rows, steps))
    if fewer and more > max(_ANOTHER_RATE * fewer, fewer + _FEW_ROWS):
        fix = (
            f"If it was recorded at {rows / steps:.3g} times the rate of the steps, resample it "
            "to a row for each step, or use a recipe that leaves it out: robofeed does not "
            "resample. If only this episode is so, add it to `exclude` in the profile or to "
            "`--exclude`."
        )
    raise recording.fault(f"'{key}' has {rows} rows, but the episode has {steps} steps", fix)


def read_columns(recording: Recording, key: str) -> Array:
    """Read an array as [rows, columns], in its recorded type."""
    values = recording.array(key)
    if values.dtype.kind not in "biuf" or values.ndim == 0:
        raise recording.fault(f"'{key}' is not a row of numbers for each step", RECIPE_FIX)
    check_rows(recording, key, len(values))
    return values.reshape(len(values), math.prod(values.shape[1:]))


def recorded_names(recording: Recording, key: str, width: int) -> ColumnNames | None:
    """Give the file's names for an array's columns, if there is one for each."""
    found = recording.column_names(key)
    return found if found and len(found.names) == width else None


def pick_columns(recording: Recording, piece: Piece, width: int) -> list[int]:
    """Give the numbers of a piece's columns in an array of this width."""
    key, picked = piece.key, list[int]()
    if recording.streams and piece.names and not (piece.columns or piece.rotation or piece.apply):
        own = recorded_names(recording, key, width)
        if own and sorted(own.names) == sorted(piece.names):  # A bag's joints go by name.
            return [own.names.index(name) for name in piece.names]
    known = recorded_names(recording, key, width) if piece.picks_by_name else None
    for column in piece.columns or range(width):
        if isinstance(column, int):
            if not -width <= column < width:
                cause = f"'{key}' has {width} columns, but the recipe asks for column {column}"
                raise marked(recording.fault(cause, RECIPE_FIX), "width", key)
            picked.append(column % width)
        elif known is None:
            raise recording.fault(
                f"the recipe asks for the column '{column}', but those of '{key}' have no names",
                "Pick them by number. If this is a store of a source with names, run its "
                "conversion again.",
            )
        elif known.names.count(column) == 1:
            picked.append(known.names.index(column))
        elif column in known.groups:
            picked += range(*known.groups[column])
        elif column in known.names:
            raise recording.fault(f"'{key}' has several columns '{column}'", "Pick by number.")
        else:
            advice = suggest(column, [*known.names, *known.groups])
            raise marked(recording.fault(f"'{key}' has no column '{column}'", advice), "width", key)
    return picked


def count_columns(recording: Recording, key: str) -> int | None:
    """Give an array's width, or None where there is no such array or its rows differ in length."""
    info = recording.arrays.get(key)
    if info is None or not info.shape:
        return None
    if min(info.shape[1:], default=0) >= 0:
        return math.prod(info.shape[1:])
    values = recording.array(key)  # The file allows any length, so only the values can tell.
    return None if values.dtype == object else math.prod(values.shape[1:])


def array_or_attribute(recording: Recording, key: str, purpose: str) -> Array:
    """Read a key that may be recorded for each step, or once for the episode."""
    if recording.has_array(key):
        return recording.array(key)
    if key in recording.attributes:
        return np.asarray(recording.attributes[key])
    if (field := json_field(recording.attributes, key)) is not None:
        return np.asarray(field)
    raise recording.fault(
        f"there is no array or attribute '{key}' {purpose}",
        suggest(key, [*recording.arrays, *recording.attributes]),
    )
