"""Build an episode's state or action from the pieces that a recipe names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from robofeed.data.names import Names
from robofeed.data.timeline import Timeline
from robofeed.errors import UsageError, marked
from robofeed.formats.base import Recording
from robofeed.images.frames import Array
from robofeed.recipes import catalogue, rotations
from robofeed.recipes.columns import RECIPE_FIX, pick_columns, read_columns, recorded_names
from robofeed.recipes.model import Piece, Recipe, Rotation
from robofeed.recipes.plugins import apply_step
from robofeed.recipes.spaces import Space
from robofeed.recipes.spans import Span, layout_spans, piece_spans
from robofeed.transforms.deltas import sum_deltas

Field = Literal["state", "action"]
FIELDS: tuple[Field, ...] = ("state", "action")


class Vectors(NamedTuple):
    """A state or an action as [T, D], and the positions of its columns in a vector of `width`."""

    values: Array
    dimensions: tuple[int, ...]
    width: int
    spans: tuple[Span, ...] = ()
    """What the columns of `values` mean."""

    def placed(self) -> Array:
        """Copy the values into vectors of the full width, with zeros between."""
        spread = np.zeros((len(self.values), self.width), self.values.dtype)
        spread[:, self.dimensions] = self.values
        return spread

    def mask(self) -> Array:
        mask = np.zeros(self.width, bool)
        mask[list(self.dimensions)] = True
        return mask


def build_vectors(
    recording: Recording, recipe: Recipe, space: Space | None, field: Field, timeline: Timeline
) -> Vectors:
    """Read a field. A single piece that is only picked, sliced or shifted keeps its own type."""
    pieces: tuple[Piece, ...] | None = getattr(recipe, field)
    if pieces is None:
        return _conventional(recording, space, field, timeline)
    arrays = {key: _read(recording, recipe, key) for key in dict.fromkeys(p.key for p in pieces)}
    blocks = [
        _rows(_transform(recording, p, arrays[p.key], timeline), p, field, timeline) for p in pieces
    ]
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
    spans = piece_spans((p, block.shape[1]) for p, block in zip(pieces, blocks, strict=True))
    if space is None:
        return Vectors(values, tuple(range(values.shape[1])), values.shape[1], spans)
    placed = [(p.key, p.place, block.shape[1]) for p, block in zip(pieces, blocks, strict=True)]
    return Vectors(values, tuple(space.locate(placed)), space.width, spans)


def build_names(
    recording: Recording, recipe: Recipe, field: Field, vectors: Vectors
) -> Names | None:
    """Name each dimension of a field; None if no piece has names.

    Beside named pieces, a column with no name is called by its key and number.
    """
    pieces: tuple[Piece, ...] | None = getattr(recipe, field)
    if pieces is None:
        known = recorded_names(recording, getattr(recording.conventions, field), vectors.width)
        return known.names if known else None
    if not any(piece.names or recording.column_names(piece.key) for piece in pieces):
        return None
    own = [
        (piece, name)
        for piece, span in zip(pieces, vectors.spans, strict=True)
        for name in _piece_names(recording, recipe, piece, span.stop - span.start)
    ]
    keys: dict[str, set[str]] = {}
    for piece, name in own:
        keys.setdefault(name, set()).add(piece.key)
    names = [""] * vectors.width
    for dimension, (piece, name) in zip(vectors.dimensions, own, strict=True):
        names[dimension] = name if piece.names or len(keys[name]) == 1 else f"{piece.key}.{name}"
    return tuple(names)


def _piece_names(recording: Recording, recipe: Recipe, piece: Piece, given: int) -> list[str]:
    if piece.names:
        return list(piece.names)
    key, width = piece.key, _read(recording, recipe, piece.key).shape[1]
    picked = pick_columns(recording, piece, width)
    if piece.rotation or given != len(picked):
        step = piece.rotation.target if piece.rotation else piece.apply and piece.apply.name
        return [f"{key}_{step}_{number}" for number in range(given)]
    if known := recorded_names(recording, key, width):
        return [known.names[column] for column in picked]
    return [key] if width == 1 else [f"{key}_{column}" for column in picked]


def _conventional(
    recording: Recording, space: Space | None, field: Field, timeline: Timeline
) -> Vectors:
    conventions = recording.conventions
    key = getattr(conventions, field)
    if key is None or not recording.has_array(key):
        advice = catalogue.advice(recording)
        raise recording.fault(
            f"there is no {field}{f' under the usual key {key!r}' if key else ''}",
            f"{advice}{'Or say' if advice else 'Say'} which it is in a recipe of your own, as "
            f"`{field}: KEY` or a list of keys to join. "
            f"The keys are: {', '.join(recording.arrays)}.",
        )
    if space is not None:
        raise UsageError(
            f"The recipe does not say where '{key}' goes in the space.",
            fix=f"{catalogue.advice(recording)}In a recipe of your own, give each piece a "
            "`place`. Or use `space: pad`.",
        )
    values = read_columns(recording, key)
    width = values.shape[1]
    if timeline.alignment:
        values = timeline.alignment.at_ticks(key, values, range(width))
    shift = conventions.action_shift if field == "action" else 0
    rows, exist = timeline.rows(key, len(values), shift)
    if not exist.all():
        raise recording.fault(f"'{key}' ends before the {field} of the last step")
    spans = layout_spans(recording, field, key, width)
    taken = _take(values, rows, spans if field == "action" else (), timeline, shift)
    return Vectors(taken, tuple(range(width)), width, spans)


def _read(recording: Recording, recipe: Recipe, key: str) -> Array:
    values = read_columns(recording, key)
    expected = (recipe.widths or {}).get(key, values.shape[1])
    if values.shape[1] != expected:
        cause = f"'{key}' has {values.shape[1]} columns, but the recipe is for data with {expected}"
        fault = recording.fault(cause, "Check that the recipe is this dataset's.")
        raise marked(fault, "width", key)
    return values


def _transform(recording: Recording, piece: Piece, values: Array, timeline: Timeline) -> Array:
    columns = pick_columns(recording, piece, values.shape[1])
    if columns != list(range(values.shape[1])):
        values = values[:, columns]
    for name, numbers in (("scale", piece.scale), ("offset", piece.offset)):
        if numbers is None:
            continue
        if len(numbers) not in (1, values.shape[1]):
            cause = f"the recipe has {len(numbers)} numbers to {name} {values.shape[1]} columns"
            raise recording.fault(f"{cause} of '{piece.key}'", RECIPE_FIX)
        values = values * np.array(numbers) if name == "scale" else values + np.array(numbers)
    if timeline.alignment:
        form = piece.rotation.source if piece.rotation else None
        with _rotating(recording, piece.key, form):
            values = timeline.alignment.at_ticks(piece.key, values, columns, form)
    if piece.clip:
        values = np.clip(values.astype(np.float64), *piece.clip)
    if piece.rotation:
        values = _rotate(recording, piece.key, piece.rotation, values)
    if piece.apply:
        values = apply_step(recording, piece.key, piece.apply, values)
    if piece.names and len(piece.names) != values.shape[1]:
        cause = f"the recipe has {len(piece.names)} names for {values.shape[1]} columns"
        raise recording.fault(f"{cause} of '{piece.key}'", RECIPE_FIX)
    return values


def _rotate(recording: Recording, key: str, rotation: Rotation, values: Array) -> Array:
    form, width = rotation.source, values.shape[1]
    if width != rotations.WIDTHS[form]:
        cause = f"'{key}' has {width} columns, but '{form}' takes {rotations.WIDTHS[form]}"
        raise marked(recording.fault(cause, RECIPE_FIX), "width", key)
    with _rotating(recording, key, form):
        return rotations.convert(values, form, rotation.target)


@contextmanager
def _rotating(recording: Recording, key: str, form: str | None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise recording.fault(f"in '{key}', read as '{form}', {error}", RECIPE_FIX) from None


def _rows(values: Array, piece: Piece, field: Field, timeline: Timeline) -> Array:
    """Take each step's row. Where there is no `pad`, the timeline has kept only steps with one."""
    rows, exist = timeline.rows(piece.key, len(values), piece.shift)
    spans = piece_spans([(piece, values.shape[1])]) if field == "action" else ()
    taken = _take(values, rows, spans, timeline, piece.shift)
    if piece.pad == "zero":
        taken[~exist] = 0
    return taken


def _take(
    values: Array, rows: Array, spans: Sequence[Span], timeline: Timeline, shift: int
) -> Array:
    """At a lower rate, a delta is the sum of those of all the rows that its step stands for."""
    if timeline.ends is None or not any(span.kind == "delta" for span in spans):
        return values.take(rows, axis=0)
    stops = np.maximum(timeline.stops(len(values), shift), rows + 1)
    return sum_deltas(values, spans, rows, stops)
