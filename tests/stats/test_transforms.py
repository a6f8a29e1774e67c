"""Chunks, relative actions and image fits, against loops and SciPy."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

from robofeed.errors import UsageError
from robofeed.images.resizing import ImageFit
from robofeed.profile import SampleSettings
from robofeed.recipes.spans import Span
from robofeed.transforms.actions import ActionChunks
from robofeed.transforms.layout import Layout

FORMS = {
    "quat_xyzw": lambda r: r.as_quat(canonical=True),
    "quat_wxyz": lambda r: np.roll(r.as_quat(canonical=True), 1, axis=-1),
    "axis_angle": lambda r: r.as_rotvec(),
    "euler_xyz": lambda r: r.as_euler("xyz"),
    "euler_ZYZ": lambda r: r.as_euler("ZYZ"),
    "6d": lambda r: np.concatenate([r.as_matrix()[..., 0], r.as_matrix()[..., 1]], axis=-1),
}


def layout(*pieces, names=None, dimensions=None, width=None):
    """Each piece is a width, a kind and perhaps a form of rotation."""
    spans, start = [], 0
    for number, (count, kind, *form) in enumerate(pieces):
        spans.append(Span(start, start + count, kind, form[0] if form else None, f"key{number}"))
        start += count
    return Layout(tuple(spans), dimensions or tuple(range(start)), width or start, names)


def chunks(state, action, **settings):
    return ActionChunks.of(SampleSettings(**{"action_chunk": 4, **settings}), state, action)


@pytest.mark.parametrize("mode", ["relative", "stepwise"])
@pytest.mark.parametrize("form", FORMS)
def test_relative_rotations_are_scipys(form, mode):
    rng, write = np.random.default_rng(0), FORMS[form]
    poses, targets = Rotation.random(9, rng=rng), Rotation.random(9, rng=rng)
    state, action = (
        np.hstack([rng.normal(size=(9, 2)), write(r), rng.random((9, 1))]) for r in (poses, targets)
    )
    both = layout((2, None), (state.shape[1] - 3, "absolute", form), (1, "gripper"))
    transform = chunks(both, both, action_mode=mode, action_stride=2, absolute_dims=[1])
    found = transform.apply(action, state, np.arange(9), 9)
    for step in range(9):
        origin, turn, rows = state[step, 0], poses[step], np.minimum(step + 2 * np.arange(4), 8)
        for got, row in zip(found[step], rows, strict=True):
            assert got[0] == action[row, 0] - origin
            assert (got[[1, -1]] == action[row, [1, -1]]).all()
            if mode == "stepwise" and turn.approx_equal(targets[row]) and form == "euler_ZYZ":
                np.testing.assert_allclose(got[2:-1], 0, atol=1e-12)  # SciPy warns of gimbal lock.
            else:
                np.testing.assert_allclose(got[2:-1], write(turn.inv() * targets[row]), atol=1e-12)
            if mode == "stepwise":
                origin, turn = action[row, 0], targets[row]
        np.testing.assert_array_equal(transform.apply(action, state, step, 9), found[step])
        np.testing.assert_allclose(transform.invert(found, state)[step], action[rows], atol=1e-12)
    some = transform.apply(action, state, np.arange(9), 9, range(2, 4))
    np.testing.assert_array_equal(some, found[:, 2:])


def test_a_turn_across_pi_is_small():
    both = layout((3, None, "euler_xyz"))
    state, action = np.array([[0, 0, 3.1]]), np.array([[0, 0, -3.1]])
    found = chunks(both, both, action_mode="relative").apply(action, state, 0, 1)
    np.testing.assert_allclose(found[0], [0, 0, 2 * np.pi - 6.2], atol=1e-12)


def test_a_stride_sums_deltas_up_to_the_cut():
    rng = np.random.default_rng(1)
    turns = Rotation.random(12, rng=rng)
    action = np.hstack([rng.normal(size=(12, 1)), turns.as_rotvec(), rng.normal(size=(12, 2))])
    own = layout((1, "delta"), (3, "delta", "axis_angle"), (1, "velocity"), (1, "gripper"))
    found = chunks(own, own, action_stride=3, action_mode="relative").apply(action, action, 2, 10)
    for got, rows in zip(found, ([2, 3, 4], [5, 6, 7], [8, 9], [9]), strict=True):
        total = Rotation.identity()
        for row in rows:
            total = total * turns[row]
        wanted = [action[rows, 0].sum(), *total.as_rotvec(), *action[rows[0], 4:]]
        np.testing.assert_allclose(got, wanted, atol=1e-12)


def test_unsigned_values_do_not_wrap():
    own, values = layout((1, None)), np.array([[9], [5], [2]], np.uint8)
    found = chunks(own, own, action_mode="stepwise").apply(values, values + 1, 0, 3)
    assert found.ravel().tolist() == [-1, -4, -3, 0]


def test_a_space_pairs_dimensions_whatever_the_order_of_pieces():
    state = layout((1, None), (2, None), dimensions=(7, 0, 1), width=9)
    action = layout((2, None), (1, None), dimensions=(0, 1, 7), width=9)
    transform = chunks(state, action, action_mode="relative", absolute_dims=[1])
    found = transform.apply(np.array([[10, 20, 30]]), np.array([[3, 1, 2]]), 0, 1)
    assert found[0].tolist() == [9, 20, 27]


@pytest.mark.parametrize(
    ("state", "action", "words"),
    [
        (layout((2, None)), layout((3, None)), "nothing for the action's dimension 2"),
        (layout((5, None)), layout((3, None)), "has 5 dimensions, and the action"),
        (layout((3, "velocity")), layout((3, None)), "is a velocity"),
        (layout((3, None)), layout((3, None, "euler_xyz")), "is no rotation"),
        (layout((4, None, "quat_wxyz")), layout((4, None, "quat_xyzw")), "quat_wxyz"),
        (layout((2, None), names=("a", "b")), layout((2, None), names=("b", "a")), "'b'.*'a'"),
        (layout((2, None), names=("a", "b")), layout((2, None), names=("a", "x")), "'x'.*'b'"),
    ],
)
def test_what_does_not_line_up_is_refused(state, action, words):
    with pytest.raises(UsageError, match=words):
        chunks(state, action, action_mode="relative")


def test_half_a_rotation_cannot_stay_absolute():
    own = layout((3, None, "axis_angle"))
    with pytest.raises(UsageError, match="only a part of the rotation 'key0'"):
        chunks(own, own, action_mode="relative", absolute_dims=[-1])


def test_a_wider_state_lines_up_by_its_pieces_or_names():
    action = layout((2, None), names=("a", "b"))
    for state in (layout((2, None), (2, "velocity")), layout((3, None), names=("a", "b", "c"))):
        assert chunks(state, action, action_mode="relative").relative.origins == (0, 1)


@pytest.mark.parametrize("shape", [(48, 64), (64, 48), (12, 24)])
def test_pad_and_crop_are_pillows(shape):
    rows, columns = np.indices(shape)
    pixels = np.stack([3 * rows, 3 * columns, rows + columns + 50], axis=2).astype(np.uint8)
    image, bilinear = Image.fromarray(pixels), Image.Resampling.BILINEAR
    padded, cropped = (ImageFit((24, 24), mode).apply(pixels) for mode in ("pad", "crop"))
    np.testing.assert_array_equal(padded, ImageOps.pad(image, (24, 24), bilinear))
    assert np.abs(cropped.astype(int) - ImageOps.fit(image, (24, 24), bilinear)).max() <= 1


def test_depth_is_padded_with_zeros_in_its_own_type():
    padded = ImageFit((4, 4), "pad").apply(np.full((4, 8, 1), 900, np.uint16))
    assert padded.dtype == np.uint16
    assert padded[:, 0, 0].tolist() == [0, 900, 900, 0]
