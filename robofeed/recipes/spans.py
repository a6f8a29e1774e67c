"""What each run of columns of a state or an action means: its kind, and its form of rotation."""

from collections.abc import Iterable
from typing import NamedTuple

from robofeed.formats.base import Recording, as_text
from robofeed.formats.keys import json_field
from robofeed.recipes.model import Kind, Piece

_CONTROLLER = "env_args.env_kwargs.controller_configs"
_ARM_WIDTHS = {7: (7,), 14: (7, 7)}


class Span(NamedTuple):
    """The columns from `start` up to `stop` of a field's values, read from the array `key`."""

    start: int
    stop: int
    kind: Kind | None
    """None where neither the recipe nor the layout says; it then counts as `absolute`."""
    rotation: str | None
    """The form of the rotation that these columns hold, if they are one."""
    key: str


def piece_spans(pieces: Iterable[tuple[Piece, int]]) -> tuple[Span, ...]:
    """Lay pieces of these widths end to end."""
    spans, start = [], 0
    for piece, width in pieces:
        form = piece.rotation.target if piece.rotation and not piece.apply else None
        if width == 6 and (piece.place or "").endswith("rotation_6d"):
            form = "6d"
        spans.append(Span(start, start + width, piece.kind, form, piece.key))
        start += width
    return tuple(spans)


def layout_spans(recording: Recording, field: str, key: str, width: int) -> tuple[Span, ...]:
    """Give the kinds that a layout fixes for its default state or action.

    Controllers' scaled inputs, as LIBERO's are, are no rotation vectors, and so have no form.
    """
    spans, start = [], 0
    for kind, count in _layout_kinds(recording, field == "action", width) or [(None, width)]:
        spans.append(Span(start, start + count, kind, None, key))
        start += count
    return tuple(spans)


def _layout_kinds(recording: Recording, action: bool, width: int) -> list[tuple[Kind | None, int]]:
    layout = recording.conventions.layout
    if layout == "aloha" and action and width == 16:  # Mobile ALOHA appends the base's velocity.
        return [*_arms("absolute", 7, 7), ("velocity", 2)]
    if layout == "robotwin" and width == 16:
        return _arms("absolute", 8, 8)
    if layout in ("aloha", "robotwin"):
        return _arms("absolute", *_ARM_WIDTHS.get(width, ())) or [("absolute", width)]
    if layout == "droid" and width == 8:
        return _arms("velocity" if action else "absolute", 8)
    if action and layout in ("libero", "gr1-calvin") and width == 7:
        return _arms("delta", 7)
    if action and layout == "robomimic" and _commands_deltas(recording):
        return _arms("delta", *_ARM_WIDTHS.get(width, ()))
    if action and layout == "maniskill":
        mode = as_text(recording.attributes.get("control_mode", ""))
        if mode.startswith(("pd_ee_", "pd_joint_")) and width in (4, 7, 8):  # One arm.
            kind: Kind = "delta" if "delta" in mode else "velocity" if "vel" in mode else "absolute"
            return _arms(kind, width) if "gripper" not in mode and _is_panda(mode, width) else []
    return []


def _is_panda(mode: str, width: int) -> bool:
    """Tell whether a ManiSkill action has the width of an arm and one gripper."""
    return width == (8 if "joint" in mode else 7 if mode.endswith("pose") else 4)


def _arms(kind: Kind, *widths: int) -> list[tuple[Kind | None, int]]:
    """Describe arms whose last column is a gripper."""
    return [run for width in widths for run in ((kind, width - 1), ("gripper", 1))]


def _commands_deltas(recording: Recording) -> bool:
    # Diffusion Policy's `*_abs.hdf5` hold absolute actions, and keep the old `env_args`.
    converted = "abs" in recording.part.name.rpartition("/")[2]
    return (
        not converted and json_field(recording.attributes, f"{_CONTROLLER}.control_delta") is True
    )
