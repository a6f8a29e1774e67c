"""Every catalogue recipe, on episodes generated in its dataset's layout."""

import json
import pickle

import numpy as np
import pytest

from robofeed import Dataset, open_dataset
from robofeed.data.discovery import find_recordings
from robofeed.errors import DataError, UsageError
from robofeed.profile import load_profile
from robofeed.recipes import catalogue
from robofeed.recipes.model import catalogue_names, load_recipe
from tests.recipes.generated import (
    INSTRUCTION,
    STEPS,
    make_episode,
    write_dataset,
    write_step_records,
)
from tests.recipes.meanings import MEANINGS
from tests.support import aloha
from tests.support.cards import read_card

ROLES = ("exterior", "right_wrist", "left_wrist")
ALOHA_CAMERAS = ("cam_high", "cam_right_wrist", "cam_left_wrist")
ALOHA_DIMENSIONS = [*range(50, 56), 60, *range(6), 10]
RECIPES = {
    short: name
    for name in catalogue_names()
    if (short := name.removeprefix("rdt/").removesuffix("_converted_externally_to_rlds"))
    in MEANINGS
}


def written(folder, name, *episodes):
    return write_dataset(folder, name, episodes, RECIPES[name].removeprefix("rdt/"))


@pytest.mark.parametrize("name", MEANINGS)
def test_a_recipe_recovers_the_motion_that_was_recorded(tmp_path, name):
    motion, values, first_cards = make_episode(name)
    [episode] = open_dataset(written(tmp_path / "data", name, values), RECIPES[name], "rdt128")

    state, state_mask = motion.state.copy(), motion.mask.copy()
    action, action_mask = np.zeros((STEPS, 128)), np.zeros(128, bool)
    for column, commands in motion.commands.items():
        action[:, column], action_mask[column] = commands, True
    if RECIPES[name].startswith("rdt/"):  # It predicts the next state, and knows the last command.
        action += state[[*range(1, STEPS), -1]]
        state[1:, action_mask] = action[:-1, action_mask]
        state_mask = action_mask = state_mask | action_mask
    tolerance = 1e-3 if name == "roboset" else 2e-6  # RoboSet is float16.
    np.testing.assert_allclose(episode.state, state, rtol=0, atol=tolerance)
    np.testing.assert_allclose(episode.action, action, rtol=0, atol=tolerance)
    np.testing.assert_array_equal(episode.state_mask, state_mask)
    np.testing.assert_array_equal(episode.action_mask, action_mask)

    meaning = MEANINGS[name]
    cameras = zip(ROLES, meaning.cameras.replace("~", "").split(), strict=False)
    cards = {role: first_cards[camera] + 2 for role, camera in cameras if camera != "-"}
    assert {role: read_card(episode.frame(role, 2)) for role in episode.cameras} == cards
    assert episode.control_hz == meaning.hz
    assert episode.instruction == ("" if name == "roboset" else INSTRUCTION)
    assert RECIPES[name] in catalogue.fitting(episode._reader.recording)


@pytest.mark.parametrize(
    ("name", "key", "failed"),
    [
        ("kuka", "/success", np.array(False)),
        ("ucsd_pick_and_place_dataset", "/episode_metadata/success", np.array(False)),
        ("bc_z", "observation/episode_success", np.array([0.5, 1, 1, 1])),
        ("utokyo_xarm_bimanual", "language_instruction", [b"Reach a towel."] * STEPS),
        ("rh20t", "joint", np.zeros((STEPS, 14))),
        ("rh20t", "gripper", [np.ones(3), None, np.ones(3), np.ones(3)]),
        ("rh20t", "tcp_base", [None] * STEPS),
    ],
)
def test_a_filter_drops_only_its_episodes(tmp_path, name, key, failed):
    bad, good = make_episode(name, seed=1), make_episode(name, seed=2)
    folder = written(tmp_path, name, {**bad.values, key: failed}, good.values)
    [episode] = open_dataset(folder, RECIPES[name], "rdt128")
    np.testing.assert_allclose(episode.state[:, 30:33], good.motion.xyz(), atol=1e-6)


def test_roboset_takes_its_instructions_and_its_failures_from_the_folders(tmp_path):
    values = make_episode("roboset", steps=1).values
    for folder in (
        "set_12_bin_pick_eval",
        "set_1_blocks_897",
        "v0.3/pick_banana_place_in_mug_data",
    ):
        write_step_records(tmp_path / folder / "a_Trial0.tfrecord", "roboset", values)
    instructions = [episode.instruction for episode in open_dataset(tmp_path, "rdt/roboset")]
    assert instructions == ["Lift a block out of the bin.", "Put the banana in the mug."]


def test_dobbe_clips_positions_where_tracking_was_lost(tmp_path):
    values = make_episode("dobbe").values
    values["observation/xyz"][1] = 4000, -11, 9
    [episode] = open_dataset(written(tmp_path, "dobbe", values), "rdt/dobbe", "rdt128")
    assert episode.state[1, 30:33].tolist() == [10, -10, 9]


def test_agilex_scales_grippers_trims_the_start_and_drops_short_episodes(tmp_path):
    qpos = np.random.default_rng(5).normal(size=(128, 14)).astype(np.float32)
    qpos[:20] = qpos[0] + np.linspace(0, 0.009, 20)[:, None]
    aloha.write_episode(tmp_path / "episode_0.hdf5", steps=127, cameras=())
    arrays = aloha.write_episode(
        tmp_path / "episode_1.hdf5", 1, 128, cameras=ALOHA_CAMERAS, **{"observations/qpos": qpos}
    )
    [episode] = open_dataset(tmp_path, "rdt/agilex", "rdt128")

    state = qpos[19:] / [*[1] * 6, 4.7908, *[1] * 6, 4.7888]
    action = arrays["action"][19:] / [*[1] * 6, 11.8997, *[1] * 6, 13.9231]
    np.testing.assert_allclose(episode.state[:, ALOHA_DIMENSIONS], state, rtol=1e-15)
    np.testing.assert_allclose(episode.action[:, ALOHA_DIMENSIONS], action, rtol=1e-15)
    assert episode.state_mask.sum() == episode.action_mask.sum() == 14
    assert [read_card(episode.frame(role, 0)) for role in ROLES] == [19] * 3
    assert episode.control_hz == 25


def test_aloha_only_places_values(tmp_path):
    [arrays] = aloha.write_dataset(tmp_path, [5], cameras=ALOHA_CAMERAS)
    [episode] = open_dataset(tmp_path, "aloha", "rdt128")
    np.testing.assert_array_equal(episode.state[:, ALOHA_DIMENSIONS], arrays["observations/qpos"])
    np.testing.assert_array_equal(episode.action[:, ALOHA_DIMENSIONS], arrays["action"])


@pytest.mark.parametrize("name", catalogue_names())
def test_a_recipe_is_described_guarded_and_survives_being_stored(name):
    recipe = load_recipe(name)
    assert recipe.description and set(recipe.cameras or ()) <= set(ROLES)
    assert set(recipe.widths) == {piece.key for piece in recipe.pieces}
    assert catalogue._widths(name) == recipe.widths
    assert load_recipe(recipe.content()) == recipe == pickle.loads(pickle.dumps(recipe))  # noqa: S301


def test_another_datasets_recipe_is_refused(tmp_path):
    folder = written(tmp_path, "tokyo_u_lsmo", make_episode("tokyo_u_lsmo").values)
    [episode] = open_dataset(folder, "rdt/cmu_play_fusion")
    with pytest.raises(DataError, match=r"has 13 columns, but the recipe is for data with 8"):
        _ = episode.state


def test_a_missing_state_names_the_keys_and_a_recipe_that_fits(tmp_path):
    [episode] = open_dataset(written(tmp_path, "jaco_play", make_episode("jaco_play").values))
    assert episode.array("observation/joint_pos").shape == (STEPS, 8)
    with pytest.raises(DataError, match="there is no state") as caught:
        _ = episode.state
    for words in ("'rdt/jaco_play' fits", "`state: KEY`", "observation/joint_pos"):
        assert words in caught.value.fix


def test_rlds_keys_alone_do_not_make_a_recipe_fit(tmp_path):
    values = make_episode("utokyo_pr2_opening_fridge").values
    [theirs] = open_dataset(written(tmp_path / "a", "utokyo_pr2_opening_fridge", values))
    [ours] = open_dataset(write_dataset(tmp_path / "b", "utokyo_pr2_opening_fridge", [values], "x"))
    assert catalogue.fitting(theirs._reader.recording) == [RECIPES["utokyo_pr2_opening_fridge"]]
    assert catalogue.fitting(ours._reader.recording) == []


@pytest.mark.parametrize(
    ("folder", "options", "fitting"),
    [
        ("lab", {"cameras": ALOHA_CAMERAS}, ["aloha", "rdt/agilex"]),
        ("agilex", {"cameras": ALOHA_CAMERAS}, ["rdt/agilex", "aloha"]),
        ("lab", {"cameras": ALOHA_CAMERAS, "width": 16}, []),
        ("lab", {"cameras": ["top"]}, []),
    ],
)
def test_what_fits_follows_widths_cameras_and_the_path(tmp_path, folder, options, fitting):
    aloha.write_dataset(tmp_path / folder, [2], **options)
    assert catalogue.fitting(open_dataset(tmp_path)[0]._reader.recording) == fitting


def test_a_space_without_a_recipe_names_one_that_fits(tmp_path):
    aloha.write_dataset(tmp_path, [2], cameras=ALOHA_CAMERAS)
    with pytest.raises(UsageError, match=r"(?s)does not say where.*'aloha' fits"):
        _ = open_dataset(tmp_path, space="rdt128")[0].state


def test_the_pretraining_profile_holds_rdts_mixture(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOFEED_DATA", str(tmp_path))
    profile = load_profile("rdt-pretrain")
    specs = {spec.name: spec for spec in find_recordings(profile)}
    weights = {name: spec.settings.weight for name, spec in specs.items()}

    assert (profile.space, profile.feed, profile.weight_by) == ("rdt128", "buffer", "episode")
    assert (len(specs), sum(weights.values()), weights["droid"]) == (46, 3012, 303)
    assert {spec.settings.recipe for spec in specs.values()} == {
        name for name in RECIPES.values() if name.startswith("rdt/")
    }
    assert all(spec.settings.recipe == f"rdt/{name}" for name, spec in specs.items())
    for name, path in (("viola", "openx_embod/viola"), ("calvin", "calvin/tfrecords/training")):
        written(tmp_path / path, name, make_episode(name).values)
        [episode] = Dataset(specs[name].training())
        assert episode.state.shape == (STEPS, 128)


@pytest.mark.parametrize("name", catalogue_names())
def test_a_recipe_states_each_kind_and_that_makes_no_output_stale(name):
    recipe = load_recipe(name)
    assert all(piece.kind for piece in recipe.pieces)
    assert '"kind"' not in json.dumps(recipe.record())
