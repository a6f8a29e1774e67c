"""Convert between rotation representations, through unit quaternions (x, y, z, w)."""

from collections.abc import Callable
from itertools import product

import numpy as np

from robofeed.images.frames import Array

_SEQUENCES = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]

WIDTHS = {
    "quat_xyzw": 4,
    "quat_wxyz": 4,
    "axis_angle": 3,
    "6d": 6,
    # Lower case turns about the fixed axes, and upper case about the body's own.
    **{f"euler_{axes}": 3 for lower in _SEQUENCES for axes in (lower, lower.upper())},
}
"""Columns of each representation."""

_SHORTEST = 1e-6
_GIMBAL_LOCK = 1e-7


def convert(values: Array, source: str, target: str) -> Array:
    """Convert each row, in float64. NaN stays NaN; an invalid rotation raises `ValueError`."""
    with np.errstate(invalid="ignore"):  # Infinity becomes NaN, which the caller reports.
        return _write(_read(values.astype(np.float64), source), target)


def compose(first: Array, second: Array, form: str) -> Array:
    """Give R_first·R_second, over any leading axes that broadcast."""
    return _combine(_after, form, first, second)


def relative(origin: Array, target: Array, form: str) -> Array:
    """Give R_origin⁻¹·R_target, which `compose` with `origin` turns back into `target`."""
    return _combine(lambda a, b: _after(a * (-1, -1, -1, 1), b), form, origin, target)


def interpolate(start: Array, end: Array, share: Array, form: str) -> Array:
    """Turn each row of `start` towards `end` by its `share` of the shortest way."""
    turn = _write(_read(relative(start, end, form), form), "axis_angle") * share[:, None]
    return compose(start, convert(turn, "axis_angle", form), form)


def _combine(join: Callable[[Array, Array], Array], form: str, *operands: Array) -> Array:
    with np.errstate(invalid="ignore"):
        turns = [
            _read(each.reshape(-1, WIDTHS[form]).astype(np.float64), form).reshape(
                *each.shape[:-1], 4
            )
            for each in operands
        ]
        first, second = np.broadcast_arrays(*turns)
        joined = _write(join(first.reshape(-1, 4), second.reshape(-1, 4)), form)
    return joined.reshape(*first.shape[:-1], WIDTHS[form])


def _read(values: Array, form: str) -> Array:
    if form.startswith("quat"):
        return _unit(values if form == "quat_xyzw" else np.roll(values, -1, axis=1))
    if form == "axis_angle":
        half = np.linalg.norm(values, axis=1, keepdims=True) / 2
        return np.hstack([values * np.sinc(half / np.pi) / 2, np.cos(half)])
    if form == "6d":
        x = _unit(values[:, :3])
        z = _unit(np.cross(x, values[:, 3:]))
        return _from_matrix(np.stack([x, np.cross(z, x), z], axis=2))
    axes, order = _fixed_axes(form)
    turns = np.zeros((3, len(values), 4))
    for turn, axis, angles in zip(turns, axes, values[:, order].T, strict=True):
        turn[:, axis], turn[:, 3] = np.sin(angles / 2), np.cos(angles / 2)
    return _after(turns[2], _after(turns[1], turns[0]))


def _write(quaternions: Array, form: str) -> Array:
    quaternions = np.where(quaternions[:, 3:] < 0, -quaternions, quaternions)
    if form.startswith("quat"):
        return quaternions if form == "quat_xyzw" else np.roll(quaternions, 1, axis=1)
    vector, w = quaternions[:, :3], quaternions[:, 3:]
    if form == "axis_angle":
        half = np.arctan2(np.linalg.norm(vector, axis=1, keepdims=True), w)
        return np.asarray(2 * vector / np.sinc(half / np.pi))
    if form == "6d":  # Where the rotation takes the x axis, and then the y axis.
        swings = [(axis, 2 * np.cross(vector, axis)) for axis in np.eye(3)[:2]]
        return np.hstack([axis + w * swing + np.cross(vector, swing) for axis, swing in swings])
    axes, order = _fixed_axes(form)
    return _to_euler(quaternions, *axes)[:, order]


def _fixed_axes(form: str) -> tuple[list[int], slice]:
    """Return an Euler sequence's extrinsic axes, and the slice that orders its angles."""
    letters = form.removeprefix("euler_")
    order = slice(None, None, -1 if letters.isupper() else 1)
    return ["xyz".index(letter) for letter in letters.lower()][order], order


def _unit(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if (lengths < _SHORTEST).any():
        raise ValueError(f"row {np.argmax(lengths < _SHORTEST)} is not a rotation")
    return np.asarray(vectors / lengths)


def _after(second: Array, first: Array) -> Array:
    """Multiply quaternions."""
    u, a, v, b = second[:, :3], second[:, 3:], first[:, :3], first[:, 3:]
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, axis=1, keepdims=True)])


def _from_matrix(matrices: Array) -> Array:
    """Build 4·q·qᵀ from the entries, and take its longest row, which loses the least precision."""
    transposed = matrices.transpose(0, 2, 1)
    trace = np.trace(matrices, axis1=1, axis2=2)
    outer = np.empty((len(matrices), 4, 4))
    outer[:, :3, :3] = matrices + transposed + (1 - trace)[:, None, None] * np.eye(3)
    outer[:, :3, 3] = outer[:, 3, :3] = (matrices - transposed)[:, (2, 0, 1), (1, 2, 0)]
    outer[:, 3, 3] = 1 + trace
    longest = np.diagonal(outer, axis1=1, axis2=2).argmax(axis=1)
    return _unit(outer[np.arange(len(outer)), longest])


def _to_euler(quaternions: Array, i: int, j: int, last: int) -> Array:
    """Return extrinsic Euler angles, by the method of Bernardes and Viollet (2022)."""
    k = 3 - i - j
    parity = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = quaternions[:, 3], quaternions[:, i], quaternions[:, j], parity * quaternions[:, k]
    if last != i:  # A quarter turn about the middle axis makes the last axis the same as the first.
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    mean, spread = np.arctan2(b, a), np.arctan2(d, c)
    # In gimbal lock only one of the two is defined, and the first turn takes all of it.
    spread = np.where(middle < _GIMBAL_LOCK, -mean, spread)
    mean = np.where(middle > np.pi - _GIMBAL_LOCK, -spread, mean)
    first, third = mean - spread, mean + spread
    if last != i:
        middle, third = middle - np.pi / 2, parity * third
    angles = np.stack([first, middle, third], axis=1)
    return np.where(np.abs(angles) > np.pi, angles - np.copysign(2 * np.pi, angles), angles)
