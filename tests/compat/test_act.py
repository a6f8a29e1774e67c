"""The ACT utilities, against the files read with h5py and OpenCV."""

import os
import pickle
import re

import cv2
import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from robofeed import DataError, UsageError, open_dataset
from robofeed.compat import act, hardware
from robofeed.data.discovery import find_recordings
from robofeed.profile import load_profile
from robofeed.training.freezing import freeze_run
from robofeed.training.record import RunFolder
from tests.support.aloha import write_dataset, write_episode
from tests.support.cards import read_card
from tests.support.mixtures import compute_profile_stats, convert_path, write_profile

CAMERAS = ["wrist", "top"]
LENGTHS = (7, 12, 9, 5, 8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("act") / "data"
    write_dataset(folder, LENGTHS, cameras=CAMERAS, width=3)
    return folder


def plain_item(file, step, stats, bias, length):
    with h5py.File(file) as root:
        frames = [root[f"observations/images/{name}"][step] for name in CAMERAS]
        qpos, actions = root["observations/qpos"][step], root["action"][max(step - bias, 0) :]
    frames = [cv2.imdecode(frame, 1) if frame.ndim == 1 else frame for frame in frames]
    padded = np.pad(actions, ((0, length - len(actions)), (0, 0)))
    return (
        torch.tensor(np.array(frames)).movedim(3, 1) / 255,
        torch.tensor((qpos - stats["qpos_mean"]) / stats["qpos_std"]),
        torch.tensor((padded - stats["action_mean"]) / stats["action_std"]),
        torch.tensor([row >= len(actions) for row in range(length)]),
    )


@pytest.mark.parametrize(("kind", "bias"), [("jpeg", 1), ("raw", 0), ("store", 3)])
def test_items_are_those_of_a_plain_read_with_the_same_draws(tmp_path, kind, bias):
    source = tmp_path / "data"
    write_dataset(source, LENGTHS, cameras=CAMERAS, jpeg=kind != "raw")
    (source / "episode_0.hdf5").unlink()  # So that no episode's number is its position.
    folder = convert_path(source, tmp_path / "store") if kind == "store" else source
    ids, draws = [3, 1, 4], np.random.RandomState(5)
    stats = act.get_norm_stats(folder, ids)
    act.set_seed(5)
    dataset = act.EpisodicDataset(ids, folder, CAMERAS, stats, action_bias=bias)
    draws.choice(LENGTHS[3])
    for index in [0, 1, 2] * 12:
        file, step = source / f"episode_{ids[index]}.hdf5", draws.choice(LENGTHS[ids[index]])
        wanted = plain_item(file, step, stats, bias, 12)
        torch.testing.assert_close(dataset[index], wanted, rtol=0, atol=0)


def test_statistics_have_ddof_1_and_a_floor(tmp_path):
    actions = [np.float32([[1, 5], [2, 5]]), np.float32([[3, 5], [4, 5], [5, 5]])]
    for number, action in enumerate(actions):
        file = tmp_path / f"episode_{number}.hdf5"
        last = write_episode(file, number, len(action), cameras=(), action=action)
    stats = act.get_norm_stats(tmp_path, 2)
    assert list(stats) == ["action_mean", "action_std", "qpos_mean", "qpos_std", "example_qpos"]
    assert {value.dtype.name for value in stats.values()} == {"float32"}
    np.testing.assert_allclose(stats["action_mean"], [3, 5])
    np.testing.assert_allclose(stats["action_std"], [2.5**0.5, 0.01], rtol=1e-6)
    np.testing.assert_array_equal(stats["example_qpos"], last["observations/qpos"])


class Inverter:
    activated = True

    def __call__(self, images):
        assert images.dtype == torch.uint8 and images.shape == (2, 3, 48, 64)
        return 255 - images


def step_shown(image):
    return read_card((image[0] * 255).round().byte().permute(1, 2, 0))


@pytest.mark.parametrize("episodes", [5, range(5), np.arange(5)])
def test_load_data_splits_pads_alike_and_augments_only_training(folder, episodes):
    inverter, config = Inverter(), {"train_ratio": 0.6, "num_workers_train": 0}
    act.set_seed(2)
    train, val, stats = act.load_data(folder, episodes, CAMERAS, 3, 2, {"image": inverter}, config)
    order = np.random.RandomState(2).permutation(5).tolist()
    assert (train.dataset.episode_ids, val.dataset.episode_ids) == (order[:3], order[3:])
    np.testing.assert_array_equal(stats["qpos_std"], act.get_norm_stats(folder, 5)["qpos_std"])
    (trained,), (validated,) = train, val
    assert trained[2].shape == (3, 12, 3) and validated[2].shape == (2, 12, 3)
    assert step_shown(1 - trained[0][0]) < 12 and step_shown(validated[0][0]) < 12
    inverter.activated = False
    assert step_shown(train.dataset[0][0]) < 12 and train.dataset.is_sim is False


def test_a_dataset_that_has_been_read_can_be_spawned(folder):
    dataset = act.EpisodicDataset([1], folder, CAMERAS, act.get_norm_stats(folder, 5))
    (batch,) = DataLoader(dataset, num_workers=1, multiprocessing_context="spawn")
    assert batch[3].sum() == max(step_shown(batch[0][0]) - 1, 0)


def test_other_formats_are_numbered_in_order(shared_data, expected):
    folder = shared_data / "bridge_rlds"
    train, _, stats = act.load_data(folder, 50, ["image_0", "image_1"], 8, 8)
    wanted = expected["bridge_rlds"]["splits"]["train"]["arrays"]["action"]
    np.testing.assert_allclose(stats["action_mean"], wanted["mean"], atol=1e-7)
    assert next(iter(train))[0].shape == (8, 2, 3, 64, 64)
    first = act.get_init_states(folder, 7)[1]
    np.testing.assert_array_equal(first, open_dataset(folder)[7].action[0])


def test_bad_input_is_named(folder):
    stats = act.get_norm_stats(folder, 5)
    with pytest.raises(DataError, match=r"(?s)no episode 5.*from 0 to 4"):
        act.get_norm_stats(folder, 6)
    with pytest.raises(DataError, match="Did you mean 'top'"):
        act.EpisodicDataset([0], folder, ["tpo"], stats)
    with pytest.raises(UsageError, match="`norm_stats` has 2"):
        act.EpisodicDataset([0], folder, CAMERAS, {**stats, "qpos_mean": np.zeros(2)})
    with pytest.raises(UsageError, match="bias of -1"):
        act.EpisodicDataset([0], folder, CAMERAS, stats, action_bias=-1)
    with pytest.raises(UsageError, match="to train on"):
        act.load_data(folder, 1, CAMERAS, 1, 1)
    with pytest.raises(UsageError, match="no episode was asked for"):
        act.load_data(folder, [], CAMERAS, 1, 1)
    with pytest.raises(DataError, match="nowhere"):
        act.find_all_hdf5(folder / "nowhere")


def test_hdf5_files_are_found_below_a_folder(tmp_path):
    names = ["a/episode_2.hdf5", "a/episode_10.hdf5", "mirror/x.hdf5", "x_mirror.hdf5"]
    for name in (*names, "x_features.hdf5", "x.h5"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    paths = [str(tmp_path / name) for name in names]
    assert act.find_all_hdf5(tmp_path) == paths[:3]
    assert act.find_all_hdf5(str(tmp_path), skip_mirrored_data=False) == paths


def test_initial_states_come_from_an_episode_or_from_a_training_run(tmp_path):
    arrays = write_dataset(tmp_path / "data", (4, 4), cameras=())
    first = [(episode["observations/qpos"][0], episode["action"][0]) for episode in arrays]
    np.testing.assert_array_equal(act.get_init_states(tmp_path / "data", np.int64(1)), first[1])
    compute_profile_stats(file := write_profile(tmp_path))
    run = RunFolder.create(str(tmp_path), "lab")
    freeze_run(run, load_profile(file), find_recordings(load_profile(file)))
    np.testing.assert_array_equal(act.get_init_states(run.path), first[0])
    (tmp_path / "key_info.pkl").write_bytes(pickle.dumps({"other": 1}))
    with pytest.raises(DataError, match="no 'init_info'"):
        act.get_init_states(tmp_path)


def test_pickles_go_through_the_restricted_loader(tmp_path):
    file = tmp_path / "info.pkl"
    file.write_bytes(pickle.dumps({"lr": 0.5, "std": torch.ones(2)}))
    assert act.get_pkl_info(file)["std"].tolist() == [1, 1]
    file.write_bytes(pickle.dumps({"where": os.getcwd}))
    with pytest.raises(DataError, match="getcwd"):
        act.get_pkl_info(file)


def test_the_small_helpers(capsys):
    loss = torch.tensor(1.0, requires_grad=True)
    assert act.compute_dict_mean([{"a": loss}, {"a": 3 * loss, "b": 9}]) == {"a": 2} and loss == 1
    assert not act.detach_dict({"a": loss})["a"].requires_grad
    act.set_seed(3)
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(3))
    old, new = "20240101-000000", "20250202-111111"
    assert act.replace_timestamp(f"{old}/x/{old}", new) == f"{new}/x/{new}"
    assert re.fullmatch(r"(?!20240101)\d{8}-\d{6}", act.replace_timestamp(old, "now"))
    with pytest.raises(ValueError, match="yesterday"):
        act.replace_timestamp(old, "yesterday")
    act.pretty_print_dict({"a": {"b": 1}, "c": [2]}, 1)
    assert capsys.readouterr().out == " a:\n     b: 1\n c: [2]\n"
    assert (act.CAN_Tools, act.GPUer) == (hardware.CAN_Tools, hardware.GPUer)


def test_an_action_that_a_recipe_pads_is_marked_as_padding(folder):
    recipe = {"action": {"key": "action", "shift": 2, "pad": "edge"}}
    stats = act.get_norm_stats(folder, 5)
    dataset = act.EpisodicDataset([0], folder, CAMERAS, stats, action_bias=0, recipe=recipe)
    act.set_seed(0)
    for image, _, _, is_pad in (dataset[0] for _ in range(20)):
        assert is_pad.tolist() == [step_shown(image) + row + 2 >= 7 for row in range(7)]
