"""Each HDF5 layout gives the arrays that were written, and upright RGB frames at their steps."""

import h5py
import numpy as np
import pytest
import simplejpeg
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import DataError, UsageError, open_dataset
from robofeed.support.packing import pack
from tests.support import aloha
from tests.support import hdf5_layouts as layouts
from tests.support.cards import card, read_card


def assert_episode(episode, arrays, *, steps, cameras, depth=()):
    assert len(episode) == steps
    assert sorted(episode.cameras) == sorted([*cameras, *depth])
    for key, values in arrays.items():
        assert key in episode.keys
        assert_array_equal(episode.array(key), values, strict=True)
    order = [*range(steps), 0, steps - 2]
    for camera in cameras:
        assert [read_card(episode.frame(camera, step)) for step in order] == order
    for camera in depth:
        assert_array_equal(episode.frame(camera, 3), layouts.depths(4)[3, :, :, None])
    for value in episode.attributes.values():
        pack(value)  # A store can hold it.


@pytest.mark.parametrize("jpeg", [True, False])
def test_aloha(tmp_path, jpeg):
    arrays = aloha.write_episode(tmp_path / "episode_0.hdf5", steps=6, jpeg=jpeg)
    (episode,) = open_dataset(tmp_path)
    assert_episode(episode, arrays, steps=6, cameras=["cam_high"])
    assert_array_equal(episode.state, arrays["observations/qpos"], strict=True)
    assert_array_equal(episode.action, arrays["action"], strict=True)
    assert (episode.instruction, episode.control_hz) == ("", None)


def test_mobile_aloha(tmp_path):
    arrays = layouts.write_mobile_aloha(tmp_path / "episode_0.hdf5")
    (episode,) = open_dataset(tmp_path)
    assert_episode(episode, arrays, steps=6, cameras=["cam_high", "cam_left_wrist"])
    assert episode.attributes["compress"]


@pytest.mark.parametrize("png_depth", [False, True])
@pytest.mark.parametrize("given", ["", "episode_0.hdf5"])
def test_agilex(tmp_path, png_depth, given):
    arrays = layouts.write_agilex(tmp_path / "episode_0.hdf5", png_depth=png_depth)
    (episode,) = open_dataset(tmp_path / given)
    assert_episode(episode, arrays, steps=6, cameras=["cam_high"], depth=["cam_high_depth"])
    assert episode.frame("cam_high_depth", 0).dtype == np.uint16
    assert episode.instruction == "Pour the water into the mug."
    (expanded,) = open_dataset(tmp_path, {"instruction": "expanded_instruction"})
    assert expanded.instruction == "Tilt the bottle over the mug."


def test_an_episode_s_own_instruction_comes_before_its_folder_s(tmp_path):
    layouts.write_agilex(tmp_path / "episode_0.hdf5", instruction="Pour half.")
    assert open_dataset(tmp_path)[0].instruction == "Pour half."


def test_a_damaged_instruction_file_is_named_and_spoils_nothing_else(tmp_path):
    arrays = layouts.write_agilex(tmp_path / "episode_0.hdf5")
    aloha.truncate(next(tmp_path.glob("*.json")))
    (episode,) = open_dataset(tmp_path)
    assert_array_equal(episode.action, arrays["action"])
    with pytest.raises(DataError, match=r"turbo\.json: this is not valid JSON"):
        _ = episode.instruction


def test_robomimic(tmp_path):
    lengths = [5, 7, 6] * 4
    masks = {"train": ["demo_10", "demo_2"], "valid": ["demo_1"], "20_percent": ["demo_2"]}
    written = layouts.write_robomimic(tmp_path / "image.hdf5", lengths, masks)
    dataset = open_dataset(tmp_path)
    assert [episode.id for episode in dataset] == [f"image.hdf5/data/demo_{n}" for n in range(12)]
    for episode, arrays, steps in zip(dataset, written, lengths, strict=True):
        assert_episode(episode, arrays, steps=steps, cameras=["agentview_image"])
        assert_array_equal(episode.state, arrays["states"])
        assert_array_equal(episode.action, arrays["actions"])
        assert (episode.control_hz, episode.attributes["num_samples"]) == (20, steps)
    assert dataset[0].attributes["/data@total"] == sum(lengths)
    assert read_card(dataset[0].array("next_obs/agentview_image")[0]) == 1
    for split, numbers in {"train": [2, 10], "valid": [1], "20_percent": [2]}.items():
        chosen = open_dataset(tmp_path, split=split)
        assert [episode.id for episode in chosen] == [dataset[n].id for n in numbers]


@pytest.mark.parametrize("convention", ["opengl", "opencv", None])
@pytest.mark.parametrize("recipe", [None, {"episodes": "data/demo_*"}])
def test_libero(tmp_path, convention, recipe):
    written = layouts.write_libero(tmp_path / "drawer_demo.hdf5", convention=convention)
    for episode, arrays in zip(open_dataset(tmp_path, recipe), written, strict=True):
        cameras, steps = ["agentview_rgb", "eye_in_hand_rgb"], len(arrays["actions"])
        assert_episode(episode, arrays, steps=steps, cameras=cameras, depth=["agentview_depth"])
        assert_array_equal(episode.state, arrays["obs/joint_states"])
        assert episode.instruction == ("open the top drawer" if convention else "")


def test_old_robosuite_has_arrays_but_no_conventional_keys(tmp_path):
    written = layouts.write_robosuite(tmp_path / "demo.hdf5")
    episode = open_dataset(tmp_path)[1]
    assert_episode(episode, written[1], steps=7, cameras=[])
    for field in ("state", "action"):
        with pytest.raises(DataError, match="joint_velocities"):
            getattr(episode, field)


def test_maniskill(tmp_path):
    written = layouts.write_maniskill(tmp_path / "trajectory.rgbd.h5")
    for number, (episode, arrays) in enumerate(zip(open_dataset(tmp_path), written, strict=True)):
        steps = len(arrays["actions"])
        assert_episode(
            episode, arrays, steps=steps, cameras=["base_camera"], depth=["base_camera_depth"]
        )
        assert_array_equal(episode.state, arrays["obs/agent/qpos"][:-1])
        assert_array_equal(episode.action, arrays["actions"])
        assert read_card(episode.frame("base_camera", -1)) == steps - 1
        assert episode.attributes["env_id"] == "Pick-v1"
        assert episode.attributes["success"] == (number == 1)


@pytest.mark.parametrize("given", ["", "data"])
def test_robotwin_s_action_is_the_next_row(tmp_path, given):
    written = [layouts.write_robotwin(tmp_path, number) for number in range(2)]
    for number, episode in enumerate(open_dataset(tmp_path / given)):
        cameras, joints = ["head_camera", "third_view_rgb"], written[number]["joint_action/vector"]
        assert_episode(
            episode, written[number], steps=6, cameras=cameras, depth=["head_camera_depth"]
        )
        assert_array_equal(episode.state, joints[:-1])
        assert_array_equal(episode.action, joints[1:])
        assert episode.instruction == f"lift pot {number}"


def test_rmbench(tmp_path):
    arrays = layouts.write_rmbench(tmp_path / "episode0.hdf5")
    (episode,) = open_dataset(tmp_path)
    assert_episode(episode, arrays, steps=6, cameras=["cam_head"], depth=["cam_head_depth"])
    assert episode.instruction == "swap the blocks"


def test_robodm(tmp_path):
    arrays = layouts.write_robodm(tmp_path / "output_0.h5")
    (episode,) = open_dataset(tmp_path)
    assert_episode(episode, arrays, steps=6, cameras=["image"])
    assert_array_equal(episode.state, arrays["observation/state"])
    assert_array_equal(episode.action, arrays["action"])
    assert episode.instruction == "sweep the café's table"


def test_robodm_with_a_group_of_actions(tmp_path):
    keys = ["action/world_vector", "action/rotation_delta"]
    arrays = layouts.write_robodm(tmp_path / "output_0.h5", action_keys=keys)
    with pytest.raises(DataError, match="action/world_vector"):
        _ = open_dataset(tmp_path)[0].action
    joined = np.hstack([arrays[key] for key in keys])
    assert_array_equal(open_dataset(tmp_path, {"action": keys})[0].action, joined)


def test_another_layout_gives_its_arrays_and_cameras(tmp_path):
    arrays = {
        "robot/q": np.arange(24.0).reshape(6, 4),
        "calibration/depth_intrinsics": np.ones((6, 3, 3)),
        "calibration/matrix": np.eye(3),
        "buttons": np.ones((6, 100), np.uint8),
        "notes": np.array([b"fine"] * 6),
    }
    jpegs = np.empty(6, h5py.vlen_dtype(np.uint8))
    jpegs[:] = [np.frombuffer(simplejpeg.encode_jpeg(card(i)), np.uint8) for i in range(6)]
    cameras = {"top": layouts.cards(6), "side": layouts.cards(6).transpose(0, 3, 1, 2)}
    cameras |= {"wrist": jpegs, "top_depth": layouts.depths(6).astype(">u2")}
    attributes = {"/": {"fps": 30, "instruction": "wipe"}, "robot": {"serial": "A1"}}
    layouts.write_file(tmp_path / "run.H5", {**arrays, **cameras}, attributes)
    (episode,) = open_dataset(tmp_path)
    assert_episode(episode, arrays, steps=6, cameras=["top", "side", "wrist"], depth=["top_depth"])
    assert episode.frame("top_depth", 0).dtype == np.dtype("=u2")
    assert (episode.control_hz, episode.instruction) == (30, "wipe")
    assert episode.attributes["robot@serial"] == "A1"
    with pytest.raises(DataError, match="robot/q"):
        _ = episode.state
    assert_array_equal(open_dataset(tmp_path, {"state": "robot/q"})[0].state, arrays["robot/q"])


def test_numbered_groups_are_episodes_and_may_end_with_an_observation(tmp_path):
    one = {"actions": np.ones((4, 2)), "observations": np.arange(10.0).reshape(5, 2)}
    layouts.write_file(
        tmp_path / "a.h5", {f"episode_{n}/{k}": one[k] for n in (2, 10) for k in one}
    )
    dataset = open_dataset(tmp_path, {"state": "observations"})
    assert [episode.id for episode in dataset] == ["a.h5/episode_2", "a.h5/episode_10"]
    assert_array_equal(dataset[1].state, one["observations"][:4])


def test_a_recipe_says_which_groups_are_episodes(tmp_path):
    arrays = {f"day1/take{n}/q": np.full((n, 2), n) for n in (10, 3)}
    layouts.write_file(tmp_path / "a.h5", {**arrays, "day1/takes": [1], "setup/q": [1.0]})
    dataset = open_dataset(tmp_path, {"episodes": "/day*/take*", "state": "q"})
    assert [episode.state.tolist() for episode in dataset] == [[[3, 3]] * 3, [[10, 10]] * 10]
    with pytest.raises(UsageError, match=r"no group matches `episodes: run_\*`"):
        open_dataset(tmp_path, {"episodes": "run_*"})


@pytest.mark.parametrize(
    "name", ["maniskill_pickcube", "robosuite_sawyer_lift", "robosuite_baxter_peg"]
)
def test_public_datasets(shared_data, expected, name):
    dataset, reference = open_dataset(shared_data / name), expected[name]
    assert [len(episode) for episode in dataset] == reference["episode_lengths"]
    assert (dataset[0].cameras, dataset[0].instruction) == ([], "")
    joined = {key: [episode.array(key) for episode in dataset] for key in reference["arrays"]}
    pairs = [(joined[key], numbers) for key, numbers in reference["arrays"].items()]
    if name == "maniskill_pickcube":
        pairs += [([e.state for e in dataset], reference["arrays"]["obs"]["without_last_row"])]
        pairs += [([e.action for e in dataset], reference["arrays"]["actions"])]
    for arrays, numbers in pairs:
        values = np.concatenate(arrays)
        assert (list(values.shape), values.dtype.name) == (numbers["shape"], numbers["dtype"])
        for measure in ("mean", "std", "min", "max"):
            found = getattr(values.astype(np.float64), measure)(axis=0)
            assert_allclose(found, numbers[measure], rtol=1e-12, atol=1e-15)
