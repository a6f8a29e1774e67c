"""Express actions relative to the state, and back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robofeed.errors import UsageError
from robofeed.images.frames import Array
from robofeed.recipes import rotations
from robofeed.recipes.spans import Span
from robofeed.transforms.layout import Layout

_SPARE = "list it in `sample.absolute_dims`"


class Turn(NamedTuple):
    """A rotation's columns in the action and in the state."""

    action: tuple[int, ...]
    state: tuple[int, ...]
    form: str


@dataclass(frozen=True)
class RelativeActions:
    """Takes chunks [..., H, D] relative to states [..., S], in float64.

    Column `columns[i]` has the state's column `origins[i]` subtracted, and a rotation becomes
    R_state⁻¹·R_action. With `stepwise`, each row but the first is relative to the row before.
    """

    columns: tuple[int, ...]
    origins: tuple[int, ...]
    turns: tuple[Turn, ...] = ()
    stepwise: bool = False

    def apply(self, chunk: Array, state: Array) -> Array:
        # Whole rows are subtracted, with zeros elsewhere: picking columns takes far longer.
        moves, sources = np.zeros(chunk.shape[-1]), np.zeros(chunk.shape[-1], int)
        moves[list(self.columns)], sources[list(self.columns)] = 1, self.origins
        result = chunk - self._before(chunk, state.take(sources, axis=-1)) * moves
        for turn in self.turns:
            own = chunk[..., turn.action]
            before = self._before(own, state[..., turn.state])
            result[..., turn.action] = rotations.relative(before, own, turn.form)
        return np.asarray(result, np.float64)

    def invert(self, chunk: Array, state: Array) -> Array:
        """Undo `apply`. Raises `ValueError` where a rotation's columns are not a rotation."""
        result = chunk.astype(np.float64)
        offsets = result[..., self.columns]
        offsets = offsets.cumsum(axis=-2) if self.stepwise else offsets
        result[..., self.columns] = offsets + state[..., None, self.origins]
        rows = [slice(k, k + 1) for k in range(chunk.shape[-2])] if self.stepwise else [slice(None)]
        for turn in self.turns:
            reached = state[..., None, turn.state]
            for row in rows:
                reached = rotations.compose(reached, chunk[..., row, turn.action], turn.form)
                result[..., row, turn.action] = reached
        return result

    def _before(self, chunk: Array, origin: Array) -> Array:
        if not self.stepwise:
            return origin[..., None, :]
        return np.concatenate([origin[..., None, :], chunk[..., :-1, :]], axis=-2)


def line_up(
    state: Layout, action: Layout, spared: Collection[int], *, stepwise: bool
) -> RelativeActions:
    """Pair each absolute dimension of the action with the same dimension of the state.

    Raises `UsageError` where the two do not mean the same.
    """
    columns: list[int] = []
    origins: list[int] = []
    turns = []
    for span in action.spans:
        own = tuple(c for c in range(span.start, span.stop) if action.dimensions[c] not in spared)
        if span.kind not in (None, "absolute") or not own:
            continue
        if span.rotation and len(own) < span.stop - span.start:
            raise UsageError(
                f"`sample.absolute_dims` names only a part of the rotation '{span.key}'.",
                fix=f"Name all of {list(action.dimensions_of(span))}, or none of them.",
            )
        theirs = tuple(_origin(state, action, column) for column in own)
        if span.rotation:
            turns.append(Turn(own, theirs, span.rotation))
        else:
            columns += own
            origins += theirs
    if columns:
        _check_widths(state, action, max(columns))
    return RelativeActions(tuple(columns), tuple(origins), tuple(turns), stepwise)


def _origin(state: Layout, action: Layout, column: int) -> int:
    """Find the state's column that a column of the action is relative to."""
    dimension, ours = action.dimensions[column], action.span_at(column)
    subject = f"the action's {action.describe(column)}"
    if dimension not in state.dimensions:
        raise _misfit(
            f"the state has nothing for {subject} to be relative to",
            f"Add it to `state` in a recipe, give its piece a `kind`, or {_SPARE}.",
        )
    origin = state.dimensions.index(dimension)
    theirs, other = state.span_at(origin), f"the state's {state.describe(origin)}"
    if theirs.kind in ("delta", "velocity"):
        raise _misfit(
            f"{subject} is absolute, but {other} is a {theirs.kind}",
            f"Give both the same pieces in a recipe, correct their `kind`, or {_SPARE}.",
        )
    if _rotation(action, ours) != _rotation(state, theirs):
        raise _misfit(
            f"{subject} is {_rotation(action, ours)}, but {other} is {_rotation(state, theirs)}",
            "Give both pieces a `rotation` with the same `to`, at the same dimensions.",
        )
    names = action.name_at(column), state.name_at(origin)
    if all(names) and names[0] != names[1]:
        raise _misfit(
            f"{subject} would be relative to {other}",
            "Put both in one order with `columns` in a recipe. If they are the same quantity, "
            f"give them the same `names`; if not, {_SPARE}.",
        )
    return origin


def _rotation(layout: Layout, span: Span) -> str:
    if not span.rotation:
        return "no rotation"
    first, *_, last = layout.dimensions_of(span)
    return f"part of a rotation ({span.rotation}, dimensions {first} to {last})"


def _check_widths(state: Layout, action: Layout, last: int) -> None:
    """Refuse a wider state, unless places, names or the end of a piece show where they match."""
    if state.width <= action.width or (action.name_at(last) and state.name_at(last)):
        return
    theirs = state.span_at(last)
    if last + 1 < theirs.stop and theirs.stop != action.width:
        raise _misfit(
            f"the state ('{theirs.key}') has {state.width} dimensions, and the action "
            f"('{action.span_at(last).key}') has {action.width}",
            "If the state begins with the action's quantities, make those a piece of their own in "
            f"a recipe, with `columns: {theirs.start}:{last + 1}`.",
        )


def _misfit(cause: str, fix: str) -> UsageError:
    return UsageError(
        f"the state and the action do not line up for `action_mode`: {cause}.", fix=fix
    )
