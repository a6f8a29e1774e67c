"""Raw DROID, Isaac Lab, the robomimic family's metadata, and episodes as numbered arrays."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import DataError, check_dataset, inspect_dataset, open_dataset, open_mixture
from tests.support import droid
from tests.support.cards import read_card
from tests.support.hdf5_layouts import write_file
from tests.support.round_trip import assert_survives_the_store


def errors(path):
    return [e for d in check_dataset(path, n_workers=1)["datasets"] for e in d["errors"]]


def test_the_public_droid_episode(shared_data):
    reference = json.loads((shared_data / "expected-streams.json").read_text())["droid_raw"]
    (episode,) = open_dataset(shared_data / "droid_raw")
    assert ([len(episode)], episode.control_hz) == (reference["lengths"], 15)
    assert episode.instruction.startswith("Move object to a new position")
    assert_allclose(episode.state.mean(0), reference["state_mean"])
    assert_allclose(episode.action.mean(0), reference["action_mean"])
    (checked,) = check_dataset(shared_data / "droid_raw", n_workers=1)["datasets"]
    assert not checked["errors"]
    assert [finding["kind"] for finding in checked["warnings"]] == ["idle_start", "idle_end"]


@pytest.mark.parametrize("missing", [0, 1])
def test_droid_s_videos_have_a_frame_for_each_step(tmp_path, missing):
    arrays = droid.write_episode(tmp_path / "data", rows=8, missing=missing)
    (episode,) = open_dataset(tmp_path / "data" / "trajectory.h5")
    assert (len(episode), episode.instruction) == (8 - missing, "Close the lid")
    assert_array_equal(episode.action[:, 7], arrays["action/gripper_position"][: len(episode)])
    for camera, offset in droid.OFFSETS.items():
        shown = [read_card(episode.frame(camera, step)) - offset for step in (6, 0, 3)]
        assert shown == [6, 0, 3]
    assert_survives_the_store(tmp_path / "data", tmp_path / "store")


def test_droid_s_folders_are_one_dataset_whatever_their_cameras(tmp_path):
    droid.write_episode(tmp_path / "success" / "2023-11-07" / "Tue")
    droid.write_episode(tmp_path / "success" / "2023-11-08" / "Wed", 9, 0, ("5", "6", "7"))
    (record,) = inspect_dataset(tmp_path, n_workers=1)["datasets"]
    assert (record["name"], record["episodes"]) == ("success", 2)
    assert record["action"]["keys"] == ["action/joint_velocity", "action/gripper_position"]
    assert errors(tmp_path) == []


def test_a_profile_of_the_first_release_keeps_a_dataset_for_each_droid_folder(tmp_path, caplog):
    for name in ("Tue", "Wed"):
        droid.write_episode(tmp_path / "data" / "success" / "2023-11-07" / name)
    recipe = {"state": "observation/robot_state/joint_positions", "action": "action/joint_velocity"}

    def ids(**settings):
        profile = {"root": tmp_path / "data", "output": tmp_path / "out", **settings}
        return {name: [e.id for e in own] for name, own in open_mixture(profile).items()}

    assert ids(recipe=recipe) == {
        f"success-2023-11-07-{name}": ["trajectory.h5"] for name in ("Tue", "Wed")
    }
    assert "a dataset of its own" in caplog.text
    one = {"success": [f"2023-11-07/{name}/trajectory.h5" for name in ("Tue", "Wed")]}
    assert ids() == ids(recipe={**recipe, "cameras": {"wrist": "wrist_image_left"}}) == one
    assert ids(recipe=recipe, datasets=[{"path": "success"}]) == one
    assert ids(datasets=[{"name": "success-2023-11-07-Tue"}]) == ids(recipe=recipe)


def test_a_droid_video_that_lacks_more_frames_is_an_error(tmp_path):
    droid.write_episode(tmp_path, missing=3)
    assert {error["kind"] for error in errors(tmp_path)} == {"length"}
    with pytest.raises(DataError, match="5 rows"):
        open_dataset(tmp_path)[0].frame("wrist_image_left", 0)


@pytest.mark.parametrize(
    "key", ["obs/joint_pos", "obs", "states/articulation/franka/joint_position"]
)
def test_isaac_lab_beside_its_empty_file_of_failures(tmp_path, key, caplog):
    state = np.arange(18.0).reshape(6, 3)
    demo = {"actions": np.ones((5, 2)), key: state, "initial_state/robot": state[:1]}
    about = {"env_name": "Lift-v0", "type": 2, "sim_args": {"dt": 0.01, "decimation": 5}}
    attributes = {"data": {"env_args": json.dumps(about)}}
    arrays = {f"data/demo_{n}/{k}": v for n in range(3) for k, v in demo.items()}
    write_file(tmp_path / "dataset.hdf5", arrays, attributes)
    write_file(tmp_path / "dataset_failed.hdf5", {}, attributes)
    dataset = open_dataset(tmp_path)
    assert "dataset_failed.hdf5, which holds no episodes" in caplog.text
    assert (len(dataset), dataset[0].control_hz) == (3, 20)
    assert_array_equal(dataset[2].state, state[:5])
    (record,) = inspect_dataset(tmp_path, n_workers=1)["datasets"]
    assert (record["state"]["keys"], record["environment"]) == ([key], "Lift-v0")
    assert errors(tmp_path) == []


def test_attributes_that_hold_json(tmp_path):
    arrays = {f"data/demo_{n}/{k}": np.ones((3, 2)) for n in (0, 1) for k in ("states", "actions")}
    metas = ({"lang": f"open drawer {n}", "scene": {"lit": bool(n)}} for n in (0, 1))
    attributes = {f"data/demo_{n}": {"ep_meta": json.dumps(m)} for n, m in enumerate(metas)}
    write_file(tmp_path / "a.hdf5", arrays, attributes)
    (lit,) = open_dataset(tmp_path, {"keep_if": "ep_meta.scene.lit"})
    assert lit.instruction == "open drawer 1"


@pytest.mark.parametrize("pattern", ["{key}_{n}", "{key}{n}", "ep{n}_{key}"])
def test_numbered_arrays_are_episodes(tmp_path, pattern):
    values = {"states": np.ones((5, 3)), "actions": np.ones((5, 2))}
    arrays = {pattern.format(key=k, n=n): v * n for n in range(12) for k, v in values.items()}
    write_file(tmp_path / "data" / "demos.hdf5", arrays)
    dataset = open_dataset(tmp_path / "data")
    assert [(e.state[0, 0], e.action.shape) for e in dataset] == [(n, (5, 2)) for n in range(12)]
    assert len(open_dataset(tmp_path / "data", {"episodes": "/"})) == 1
    assert_survives_the_store(tmp_path / "data", tmp_path / "store")


@pytest.mark.parametrize(
    "shapes",
    [
        {f"{key}_{n}": (5,) for key in ("state", "action") for n in range(7)},
        {f"{key}_{n}": (5, 7) for key in ("qpos", "action") for n in range(2)},
        {f"arm_{n}": (5, 7) for n in range(3)},
        {"time": (5,), **{f"actions_{n}": (5, 7) for n in range(3)}},
    ],
)
def test_numbered_columns_and_arms_are_not_episodes(tmp_path, shapes):
    write_file(tmp_path / "a.hdf5", {key: np.ones(shape) for key, shape in shapes.items()})
    assert len(open_dataset(tmp_path)) == 1
