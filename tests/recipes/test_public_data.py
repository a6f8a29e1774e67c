"""The catalogue on real recordings."""

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robofeed import open_dataset
from robofeed.errors import DataError
from robofeed.recipes.catalogue import fitting


def joined(dataset, field):
    return np.concatenate([getattr(episode, field) for episode in dataset])


def columns_of(rotations):
    matrices = rotations.as_matrix()
    return np.c_[matrices[:, :, 0], matrices[:, :, 1]]


@pytest.mark.parametrize(
    ("folder", "recipe"),
    [
        ("franka_lerobot_v21", "internvla_franka"),
        ("robosuite_sawyer_lift", "robosuite/sawyer_lift"),
        ("robosuite_baxter_peg", "robosuite/baxter_peg_in_hole"),
    ],
)
def test_a_dataset_without_a_state_is_told_its_recipe(shared_data, folder, recipe):
    episode = open_dataset(shared_data / folder)[0]
    assert fitting(episode._reader.recording) == [recipe]
    with pytest.raises(DataError, match=f"'{recipe}' fits"):
        _ = episode.state


def test_bridge_dataset(shared_data, expected):
    dataset = open_dataset(shared_data / "bridge_rlds", "bridge_dataset", "rdt128", "train")
    wanted = expected["bridge_rlds"]["splits"]["train"]
    state, action = joined(dataset, "state"), joined(dataset, "action")
    means = np.array(wanted["arrays"]["observation/state"]["mean"])
    np.testing.assert_allclose(state[:, [30, 31, 32, 10]].mean(0), means[[0, 1, 2, 6]], rtol=1e-6)
    means = np.array(wanted["arrays"]["action"]["mean"]) * [5, 5, 5, 5, 5, 5, 1]
    np.testing.assert_allclose(action[:, [*range(39, 45), 10]].mean(0), means, atol=1e-7)

    first = dataset[0]
    rotations = Rotation.from_euler("xyz", first.array("observation/state")[:, 3:6])
    np.testing.assert_allclose(first.state[:, 33:39], columns_of(rotations), atol=1e-7)
    colour = wanted["cameras"]["observation/image_0"]["first_frame_mean_rgb"]
    np.testing.assert_allclose(first.frame("exterior", 0).mean((0, 1)), colour, atol=2)
    assert first.instruction == wanted["first_instruction"]
    assert fitting(first._reader.recording) == ["bridge_dataset"]


def test_internvla_franka_agrees_with_the_columns_that_it_does_not_read(shared_data):
    episode = open_dataset(shared_data / "franka_lerobot_v21", "internvla_franka", "rdt128")[0]
    for field in ("state", "action"):
        rotations = Rotation.from_euler("xyz", episode.array(f"{field}.eef_rotation"))
        values = getattr(episode, field)
        np.testing.assert_allclose(values[:, 33:39], columns_of(rotations), atol=1e-5)
        np.testing.assert_array_equal(values[:, :7], episode.array(f"{field}.joints"))
    told_to_open = episode.array("action.gripper_close").ravel() < 0
    np.testing.assert_allclose(episode.action[:, 10], told_to_open, atol=1e-6)
    assert episode.cameras == ["right_wrist"] and episode.control_hz == 30


def test_sawyer_joints_follow_their_speeds_and_commands(shared_data):
    episode = open_dataset(
        shared_data / "robosuite_sawyer_lift", "robosuite/sawyer_lift", "rdt128"
    )[0]
    joints, speeds, commands = (
        episode.state[:, :7],
        episode.state[:, 15:22],
        episode.action[:, 15:22],
    )
    derived = np.gradient(joints, episode.array("states")[:, 0], axis=0)
    for joint in range(7):
        assert np.polyfit(speeds[:, joint], derived[:, joint], 1)[0] == pytest.approx(1, abs=0.1)
        assert np.corrcoef(speeds[:, joint], commands[:, joint])[0, 1] > 0.7


def test_baxters_action_is_its_next_pose(shared_data):
    file = shared_data / "robosuite_baxter_peg" / "demo.hdf5"
    episode = open_dataset(file, "robosuite/baxter_peg_in_hole")[0]
    with h5py.File(file) as root:
        states = root["data/demo_1/states"][:]
    np.testing.assert_array_equal(episode.state, states[:-1, 2:16])
    np.testing.assert_array_equal(episode.action, states[1:, 2:16])
    assert np.median(np.diff(states[:, 0])) == pytest.approx(1 / episode.control_hz)
