"""Each word of a recipe, through `open_dataset` on HDF5 files."""

import pickle

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robofeed import open_dataset
from robofeed.convert.store import convert_table
from robofeed.errors import DataError, UsageError
from robofeed.recipes.model import load_recipe
from tests.support import aloha
from tests.support.cards import read_card

QPOS = "observations/qpos"
CLOCK = np.arange(10, dtype=np.float32)[:, None]


@pytest.fixture
def through(tmp_path):
    """Write ten steps with these arrays, and open them through a recipe."""

    def open_episode(recipe, space=None, **arrays):
        aloha.write_episode(tmp_path / "episode_0.hdf5", steps=10, clock=CLOCK, **arrays)
        return open_dataset(tmp_path, recipe, space)[0]

    return open_episode


def cards(episode):
    return [read_card(episode.frame("cam_high", step)) for step in range(len(episode))]


def test_pieces_are_sliced_scaled_clipped_and_joined_in_order(through):
    grid = np.arange(60, dtype=np.int16).reshape(10, 2, 3)
    state = [
        {"key": "grid", "columns": ["4:6", 0, -4]},
        {"key": "clock", "scale": "1/4", "offset": -1, "clip": [-0.5, 1]},
        "flag",
    ]
    episode = through({"state": state}, grid=grid, flag=np.arange(10) > 4)
    assert episode.state[[0, 5, 9]].tolist() == [
        [4, 5, 0, 2, -0.5, 0],
        [34, 35, 30, 32, 0.25, 1],
        [58, 59, 54, 56, 1, 1],
    ]


def test_degrees_are_scaled_before_a_rotation_is_converted(through):
    degrees = np.random.default_rng(0).uniform(-180, 180, (10, 3))
    rotation = {"from": "euler_ZYX", "to": "axis_angle"}
    episode = through(
        {"state": {"key": "ypr", "scale": np.pi / 180, "rotation": rotation}}, ypr=degrees
    )
    wanted = Rotation.from_euler("ZYX", degrees, degrees=True).as_rotvec()
    np.testing.assert_allclose(episode.state, wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("state", "action", "kept", "states", "actions"),
    [
        ({}, {"shift": 2}, range(8), range(8), range(2, 10)),
        ({"shift": -3}, {"shift": 1}, range(3, 9), range(6), range(4, 10)),
        ({}, {"shift": 2, "pad": "edge"}, range(10), range(10), [*range(2, 10), 9, 9]),
        ({"shift": -2, "pad": "edge"}, {"shift": 1}, range(9), [0, 0, *range(7)], range(1, 10)),
        ({}, {"shift": 99, "pad": "edge"}, range(10), range(10), [9] * 10),
    ],
)
def test_a_shift_keeps_state_action_and_frames_aligned(
    through, state, action, kept, states, actions
):
    episode = through({"state": {"key": "clock", **state}, "action": {"key": "clock", **action}})
    assert cards(episode) == list(kept)
    assert episode.state.ravel().tolist() == list(states)
    assert episode.action.ravel().tolist() == list(actions)
    assert episode.action.dtype == np.float32


def test_zero_padding_comes_after_the_offset(through):
    episode = through({"state": {"key": "clock", "offset": 100, "shift": -1, "pad": "zero"}})
    assert episode.state.ravel().tolist() == [0, *range(100, 109)]


def test_a_shift_of_the_state_trims_the_conventional_action_too(through):
    episode = through({"state": {"key": "clock", "shift": -4}})
    np.testing.assert_array_equal(episode.action, aloha.episode_arrays(0, 10)["action"][4:])


def test_the_action_may_be_the_next_state(through):
    state = [{"key": "clock", "scale": 2}, {"key": "clock", "shift": -1, "pad": "zero"}]
    episode = through({"state": state, "action": {"from": "state", "shift": 1}})
    assert episode.state.tolist() == [[2 * t, max(t - 1, 0)] for t in range(9)]
    assert episode.action.tolist() == [[2 * t + 2, t] for t in range(9)]


def test_a_shift_uses_the_row_after_the_last_step_where_there_is_one(tmp_path):
    with h5py.File(tmp_path / "trajectory.h5", "w") as file:
        file["traj_0/obs"], file["traj_0/actions"] = CLOCK, CLOCK[:9]
        file["traj_0/terminated"] = np.zeros(9, bool)
    for key, wanted in (("obs", range(1, 10)), ("actions", range(1, 9))):
        [episode] = open_dataset(tmp_path, {"action": {"key": key, "shift": 1}})
        assert episode.action.ravel().tolist() == list(wanted)
        assert episode.state.ravel().tolist() == [step - 1 for step in wanted]


def test_a_trim_starts_at_the_last_still_step_and_shifts_reach_behind_it(through):
    # It creeps by less than the tolerance each step, and comes back to rest later.
    arm = np.array([[7, 10 + move] for move in (0, -1, -2, -2, -3, 0, 0, 0, 0, 0)], np.uint8)
    recipe = {
        "state": {"key": "clock", "shift": -1, "pad": "zero"},
        "trim_still_start": {"key": "arm", "tolerance": 2},
    }
    episode = through(recipe, arm=arm)
    assert cards(episode) == list(range(3, 10))
    assert read_card(episode.frame("cam_high", -7)) == 3
    assert episode.state.ravel().tolist() == list(range(2, 9))
    np.testing.assert_array_equal(episode.action, aloha.episode_arrays(0, 10)["action"][3:])
    np.testing.assert_array_equal(episode.array("arm")[episode.recorded_steps], arm[3:])


def test_a_store_keeps_the_recipe_and_the_steps_that_it_trims(tmp_path):
    aloha.write_episode(tmp_path / "raw" / "a.hdf5", steps=10, clock=CLOCK)
    recipe = {
        "state": "clock",
        "action": {"from": "state", "shift": 2},
        "trim_still_start": {"key": "clock", "tolerance": 3},
    }
    convert_table(open_dataset(tmp_path / "raw", recipe)._table, tmp_path / "store", n_workers=1)
    [stored] = open_dataset(tmp_path / "store")
    assert cards(stored) == stored.state.ravel().tolist() == list(range(3, 8))
    assert stored.action.ravel().tolist() == list(range(5, 10))
    assert cards(open_dataset(tmp_path / "store", {})[0]) == list(range(10))


def test_nan_is_not_trimmed_away_and_is_named_by_its_step_in_the_file(through):
    arm = np.array([0, 0, 0, np.nan, 0, 0, 1, 2, 3, 4])
    episode = through({"state": "arm", "trim_still_start": {"key": "arm", "tolerance": 0}}, arm=arm)
    with pytest.raises(DataError, match=r"the state \(arm\) is nan at step 3"):
        episode._reader.finite_vectors("state")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    for number, flags in enumerate([[0, 0, 1], [1, 0, 0, 0], [1, 1], [0, 0, 0]]):
        file = folder / f"episode_{number}.hdf5"
        success = np.array(flags, bool)
        aloha.write_episode(file, number, len(flags), cameras=(), success=success)
        with h5py.File(file, "a") as root:
            root.attrs.update(score=number / 2, operator="ann" if number % 2 else "bo")
        aloha.settle(file)
    return folder


@pytest.mark.parametrize(
    ("recipe", "kept"),
    [
        ({"keep_if": "success"}, [0, 2]),
        ({"keep_if": {"key": "success", "at": "first"}}, [1, 2]),
        ({"keep_if": {"key": "success", "at": "any"}}, [0, 1, 2]),
        ({"keep_if": {"key": "success", "at": "all"}}, [2]),
        ({"keep_if": {"key": "success", "equals": False}}, [1, 3]),
        ({"keep_if": {"key": "score", "above": 0}}, [1, 2, 3]),
        ({"keep_if": {"key": "score", "above": 0.5, "below": 1.5}}, [2]),
        ({"keep_if": {"key": "operator", "equals": "ann"}}, [1, 3]),
        ({"keep_if": ["success", {"key": "score", "below": 1}]}, [0]),
        ({"keep_if": {"key": QPOS, "width": 14}}, [0, 1, 2, 3]),
        ({"keep_if": {"key": QPOS, "width": 7}}, []),
        ({"min_steps": 3}, [0, 1, 3]),
        ({"exclude": "*_[12].*"}, [0, 3]),
    ],
)
def test_filters(outcomes, recipe, kept):
    restored = load_recipe(load_recipe(recipe).content())
    ids = [episode.id for episode in open_dataset(outcomes, restored)]
    assert ids == [f"episode_{number}.hdf5" for number in kept]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"keep_if": "clok"}, r"(?s)no array or attribute 'clok'.*mean 'clock'"),
        ({"keep_if": "word"}, "'word' holds text, but"),
        ({"keep_if": {"key": "clock", "equals": "9"}}, "'clock' holds numbers, but"),
        ({"keep_if": QPOS}, r"one value a step.*\[10, 14\]"),
        ({"keep_if": "gaps"}, "'gaps' is NaN"),
        ({"trim_still_start": {"key": "clock", "tolerance": 9}}, "never moves by more than 9"),
        ({"action": {"key": "clock", "shift": 10}}, "leave none of its 10 steps"),
        ({"state": {"key": "short", "shift": -1}}, "'short' has 9 rows, but the episode has 10"),
        ({"state": "word"}, "'word' is not a row of numbers"),
        ({"state": {"key": QPOS, "columns": 14}}, "asks for column 14"),
        ({"state": {"key": QPOS, "scale": [1, 2]}}, "2 numbers to scale 14 columns"),
        ({"state": {"key": QPOS, "rotation": {"from": "6d", "to": "6d"}}}, "'6d' takes 6"),
        (
            {"state": {"key": "zeros", "rotation": {"from": "quat_xyzw", "to": "6d"}}},
            "in 'zeros', read as 'quat_xyzw', row 0 is not a rotation",
        ),
        ({"instruction": "clock"}, "'clock' holds numbers, not the text"),
        ({"instruction": "tokens"}, "'tokens' holds numbers, not the text"),
        ({"instruction": "wrod"}, r"(?s)no array or attribute 'wrod'.*mean 'word'"),
    ],
)
def test_data_that_does_not_suit_the_recipe_is_named(through, recipe, message):
    arrays = {"word": "False", "gaps": CLOCK * np.nan, "short": CLOCK[1:]}
    with pytest.raises(DataError, match=message) as caught:
        episode = through(recipe, zeros=np.zeros((10, 4)), tokens=np.full((10, 4), 999), **arrays)
        _ = episode.state, episode.instruction
    assert "episode_0.hdf5" in caught.value.message and caught.value.fix


@pytest.mark.parametrize(
    ("rows", "fix"),
    [(20, "at 2 times the rate"), (5, "at 0.5 times the rate"), (8, "Restore"), (0, "Restore")],
)
def test_an_array_at_another_rate_is_told_from_one_that_is_cut_short(through, rows, fix):
    with pytest.raises(DataError, match=f"'force' has {rows} rows") as caught:
        _ = through({"state": "force"}, force=np.zeros((rows, 3))).state
    assert fix in caught.value.fix


@pytest.mark.parametrize(
    ("instruction", "text"),
    [
        ("word", "open"),
        ("codes", "Öffne"),
        ({"text": "Wave."}, "Wave."),
        ({"by_id": {"*": "Vague.", "*_1.*": "No.", "*_0.*": "Yes."}, "text": "Else."}, "Yes."),
        ({"by_id": {"*_1.*": "No."}, "key": "word"}, "open"),
        ({"by_id": {"*_1.*": "No."}}, "the layout's"),
    ],
)
def test_instructions(through, instruction, text):
    codes = np.array([[*"Öffne".encode(), 0, 0]] * 10)
    arrays = {"word": [b"open"] + [b"shut"] * 9, "codes": codes, "instruction": "the layout's"}
    assert through({"instruction": instruction}, **arrays).instruction == text


def test_a_space_of_ones_own_places_values(through, tmp_path):
    (tmp_path / "space.yaml").write_text("width: 6\ngroups: {arm: [0, 3], hand: [4, 6]}")
    state = [{"key": "clock", "place": "hand[1]"}, {"key": "clock", "offset": 1, "place": "arm"}]
    episode = through({"state": state}, tmp_path / "space.yaml")
    assert episode.state[3].tolist() == [4, 0, 0, 0, 0, 3]
    assert episode.state_mask.tolist() == [True, False, False, False, False, True]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"key": QPOS, "place": "right_arm_joints"}, "overrun"),
        ([{"key": "clock", "place": "left_gripper"}] * 2, "overlap"),
        ({"key": "clock", "place": "left_griper"}, "mean 'left_gripper'"),
        ("clock", "does not say where 'clock' goes"),
    ],
)
def test_a_bad_place_is_refused(through, state, message):
    with pytest.raises(UsageError, match=message):
        _ = through({"state": state}, "rdt128").state


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state: {key: a, rotation: {from: quat, to: 6d}}", "not a form of rotation.*'quat_"),
        ("state: {key: a, rotation: {from: euler_xxy, to: 6d}}", "not a form of rotation"),
        ("state: {key: a, columns: 0:3, rotation: {from: 6d, to: 6d}}", "takes 6 columns, not 3"),
        ("state: {key: a, columns: [0, 5:3]}", "'5:3' selects no column"),
        ("state: {key: a, scale: 1/0}", "valid number"),
        ("state: {key: a, clip: [1, -1]}", "lowest value and then the highest"),
        ("state: {key: a, pad: edge}", "there is no shift"),
        ("action: {from: state, shift: 1}", "needs the recipe to say what `state` is"),
        ("action: {from: state, shfit: 1}", "(?s)unknown key 'action.shfit'.*mean 'shift'"),
        ("keep_if: {key: a, equals: 1, above: 0}", "give one of"),
        ("instruction: {key: a, text: b}", "not both"),
        ("trim_still_start: {key: a}", "'trim_still_start.tolerance' is missing"),
    ],
)
def test_a_bad_recipe_names_its_file_and_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(f"control_hz: 5\n{text}\n")
    with pytest.raises(UsageError, match=message) as caught:
        load_recipe(tmp_path / "mine.yaml")
    assert "mine.yaml, line 2" in caught.value.message


def test_a_width_for_a_key_that_is_not_read_is_refused():
    with pytest.raises(UsageError, match="`widths` names 'b'"):
        load_recipe({"state": "a", "widths": {"b": 7}})


def test_every_word_survives_being_stored():
    piece = {"key": "a", "columns": "0:3", "scale": "1/3", "offset": [1, 2, 3], "clip": [0, 1]}
    piece |= {"rotation": {"from": "axis_angle", "to": "6d"}, "shift": -2, "pad": "zero"}
    recipe = load_recipe(
        {
            "state": {**piece, "apply": {"name": "smooth", "options": {"taps": [1, 2.5]}}},
            "action": {"from": "state", "shift": 2},
            "trim_still_start": {"key": "a", "tolerance": 0},
            "keep_if": [{"key": "a", "equals": value} for value in (0, False, "0", 0.5)],
            "instruction": {"by_id": {"b*": "B", "*": "A"}},
        }
    )
    for restored in (load_recipe(recipe.content()), pickle.loads(pickle.dumps(recipe))):  # noqa: S301
        assert repr(restored) == repr(recipe)


def test_a_recipe_extends_one_of_the_catalogue():
    base = load_recipe("aloha").record()
    extended = load_recipe({"extends": "aloha", "control_hz": 50, "cameras": None}).record()
    del base["cameras"]
    assert extended == {**base, "control_hz": 50}
    with pytest.raises(UsageError, match=r"no 'alhoa'\. Did you mean 'aloha'"):
        load_recipe({"extends": "alhoa"})
