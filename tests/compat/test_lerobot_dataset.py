"""LeRobot's items and `meta` over any data. tests/peers compares them with LeRobot's own."""

import json
import pickle

import numpy as np
import pytest

from robofeed import DataError, UsageError, convert_dataset, open_dataset
from robofeed.data.mixture import Mixture
from robofeed.feed.prepared import prepare_feed
from robofeed.profile import load_profile
from tests.support import aloha, lerobot
from tests.support.cards import read_card
from tests.support.lerobot import CAMERA

torch = pytest.importorskip("torch", reason="needs the `torch` extra")

from robofeed.compat import gr00t, openpi  # noqa: E402
from robofeed.compat.lerobot import LeRobotDataset, training  # noqa: E402

HIGH, STATE = "observation.images.cam_high", "observation.state"
RECIPE = {"control_hz": 50, "instruction": {"text": "Fold."}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def towel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "towel"
    return folder, aloha.write_dataset(folder, (12, 8, 20))


def profile(root, sample=None, **keys):
    return {"root": root, "recipe": RECIPE, "sample": {"min_steps": 1, **(sample or {})}, **keys}


def cards(frames):
    return [read_card((255 * frame).round().byte().permute(1, 2, 0)) for frame in frames]


def column(dataset, key):
    return np.stack([item[key] for item in dataset[:]])


@pytest.mark.parametrize(("version", "frames"), [("v3.0", "video"), ("v2.1", "image")])
def test_a_lerobot_dataset_keeps_its_columns_in_lerobots_types(tmp_path, version, frames):
    episodes = [lerobot.episode(number, steps) for number, steps in enumerate((5, 4))]
    for episode in episodes:
        steps = np.arange(len(episode["action"]))
        episode |= {"next.reward": steps / 2, "grid": np.ones((len(steps), 2, 3), np.int16)}
    lerobot.write_episodes(tmp_path / "data", episodes, version, frames=frames)
    (tmp_path / "data/meta/stats.json").write_text('{"action": {"q01": [7], "count": [9]}}')
    windows = {"action": [-1 / 30, 0, 3 / 30], CAMERA: [0]}
    dataset = LeRobotDataset("data", windows, return_uint8=True)
    item = dataset[6]
    numbers = [item[key].item() for key in ("index", "episode_index", "frame_index", "task_index")]
    assert (len(dataset), numbers, item["task"]) == (9, [6, 1, 1, 1], "task 1")
    np.testing.assert_array_equal(item["action"], episodes[1]["action"][[0, 1, 3]], strict=True)
    assert item["action_is_pad"].tolist() == [False, False, True]
    torch.testing.assert_close(item["next.reward"], torch.tensor(0.5))
    torch.testing.assert_close(item["timestamp"], torch.tensor(1 / 30))
    torch.testing.assert_close(item["grid"], torch.ones(2, 3, dtype=torch.int64))
    if frames == "video":
        assert read_card(item[CAMERA].permute(1, 2, 0)) == 1
    else:
        assert cards(item[CAMERA]) == [1]
    stated = json.loads((tmp_path / "data/meta/info.json").read_text())["features"]
    assert json.loads(json.dumps(dataset.features)) == stated
    assert (dataset.fps, dataset.meta.robot_type) == (30, "so100")
    assert dataset.meta.stats["action"]["q01"].tolist() == [7]


def test_aloha_files_give_items_in_order_and_pickle(towel, caplog):
    folder, arrays = towel
    dataset = pickle.loads(pickle.dumps(LeRobotDataset(folder, {HIGH: [-2 / 30, 0]})))  # noqa: S301
    assert "records no rate" in caplog.text
    assert list(dataset.features)[:3] == [STATE, "action", HIGH]
    states = np.concatenate([episode["observations/qpos"] for episode in arrays])
    np.testing.assert_array_equal(column(dataset, STATE), states, strict=True)
    assert (cards(dataset[13][HIGH]), cards(dataset[-1][HIGH])) == ([0, 1], [17, 19])
    assert dataset[13][f"{HIGH}_is_pad"].tolist() == [True, False]
    assert dataset.meta.episodes["dataset_to_index"] == [12, 20, 40]
    assert torch.utils.data.default_collate(dataset[:3])[HIGH].shape == (3, 2, 3, 48, 64)
    with pytest.raises(IndexError):
        dataset[40]


@pytest.mark.parametrize("feed", ["source", "store"])
def test_decisions_and_the_rate_choose_the_steps_and_the_statistics(towel, tmp_path, feed):
    folder, arrays = towel
    decided = {
        "episode_1.hdf5": {"drop": True},
        "episode_2.hdf5": {"keep": [[0, 6], [10, 18]], "instruction": "Flatten."},
    }
    (tmp_path / "decisions.yaml").write_text(json.dumps({"version": 1, "episodes": decided}))
    sample = {"rate": 25, "image_size": 32, "extras": ["observations/qvel"]}
    settings = profile(folder, sample, decisions="decisions.yaml", feed=feed, output="out")
    convert_dataset(folder, "out/store/towel", recipe=RECIPE)
    dataset = LeRobotDataset(settings, {"action": [0, 1 / 25, 2 / 25]})
    rows = [(0, r) for r in range(0, 12, 2)] + [(2, r) for r in (0, 2, 4, 10, 12, 14, 16)]
    kept = {key: np.stack([arrays[n][key][row] for n, row in rows]) for key in arrays[0]}
    assert (dataset.fps, dataset.meta.episodes["length"]) == (25, [6, 3, 4])
    assert dataset.meta.episodes[-1]["id"] == "episode_2.hdf5"
    np.testing.assert_array_equal(column(dataset, "observations.qvel"), kept["observations/qvel"])
    assert cards(item[HIGH] for item in dataset[:]) == [row for _, row in rows]
    before_the_cut = dataset[7]
    np.testing.assert_array_equal(before_the_cut["action"], arrays[2]["action"][[2, 4, 4]])
    assert before_the_cut["action_is_pad"].tolist() == [False, False, True]
    assert [dataset[0]["task"], before_the_cut["task"]] == ["Fold.", "Flatten."]
    stats = dataset.meta.stats
    np.testing.assert_allclose(stats["action"]["std"], kept["action"].std(0), 1e-5)
    np.testing.assert_allclose(stats["action"]["q10"], np.quantile(kept["action"], 0.1, 0), 1e-5)
    np.testing.assert_allclose(
        stats[HIGH]["mean"].ravel(), column(dataset, HIGH).mean((0, 2, 3)), atol=0.02
    )


def test_relative_actions_need_the_profiles_chunk(towel):
    folder, arrays = towel
    settings = profile(folder, {"action_mode": "relative", "action_chunk": 2, "image_history": 0})
    dataset = LeRobotDataset(settings, {"action": [0, 0.02]})
    joints = np.arange(14) % 7 < 6  # ALOHA's grippers stay absolute.
    wanted = arrays[0]["action"][3:5] - arrays[0]["observations/qpos"][3] * joints
    np.testing.assert_allclose(dataset[3]["action"], wanted, atol=1e-6)
    std = column(dataset, "action").std((0, 1))
    np.testing.assert_allclose(dataset.meta.stats["action"]["std"], std, 1e-5)
    with pytest.raises(UsageError, match="action_chunk"):
        LeRobotDataset(settings, {"action": [0, 0.02, 0.04]})[0]


def test_an_action_that_the_recipe_pads_is_marked(towel):
    recipe = RECIPE | {"action": {"key": "observations/qpos", "shift": 1, "pad": "zero"}}
    dataset = LeRobotDataset(open_dataset(towel[0], recipe), {"action": [0, 0.02]})
    assert dataset[10]["action_is_pad"].tolist() == [False, True]


def test_some_episodes_keep_their_numbers(towel):
    dataset = LeRobotDataset(profile(towel[0]), episodes=[2, 1], image_transforms=torch.zeros_like)
    assert (len(dataset), dataset.num_episodes, dataset.meta.total_frames) == (28, 2, 40)
    assert column(dataset, "index").tolist() == list(range(12, 40))
    assert dataset.absolute_to_relative_idx[20] == 8 and not dataset[0][HIGH].any()


def test_held_out_episodes_are_the_rest(towel):
    both = [LeRobotDataset(profile(towel[0], val_fraction=0.5), held_out=h) for h in (False, True)]
    ids = [id for dataset in both for id in dataset.meta.episodes["id"]]
    assert sorted(ids) == [f"episode_{number}.hdf5" for number in range(3)]


def test_a_mixture_is_padded_or_refused(tmp_path, caplog):
    aloha.write_dataset(tmp_path / "data/a", (4,), width=7)
    (arrays,) = aloha.write_dataset(tmp_path / "data/b", (4,), cameras=("cam_low",))
    with pytest.raises(DataError, match=r"is \[14\] in b/episode_0.hdf5, and \[7\] in a/"):
        LeRobotDataset(profile("data"))
    dataset = LeRobotDataset(profile("data", space="pad", datasets=[{"name": "b", "weight": 2}]))
    assert "weights are not applied" in caplog.text
    assert dataset[0]["action"][:7].all() and not dataset[0]["action"][7:].any()
    np.testing.assert_array_equal(dataset[4]["action"], arrays["action"][0])
    assert dataset[0][HIGH].any() and not dataset[4][HIGH].any()
    slow = [{"name": "b", "recipe": {"control_hz": 10}}]
    with pytest.raises(UsageError, match=r"sample: \{rate: 10\}"):
        LeRobotDataset(profile("data", space="pad", datasets=slow))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta_timestamps": {"action": [0.03]}}, "0.03 s, which is not a whole number"),
        ({"delta_timestamps": {"actions": [0]}}, "(?s)'actions'.*'action'"),
        ({"episodes": [3]}, "no episode 3"),
        ({"held_out": True}, "val_fraction"),
    ],
)
def test_wrong_arguments_are_named(towel, options, message):
    with pytest.raises(UsageError, match=message):
        LeRobotDataset(profile(towel[0]), **options)


def test_a_damaged_episode_is_named_at_once(tmp_path):
    aloha.write_dataset(tmp_path / "data", (4, 4))
    aloha.truncate(tmp_path / "data/episode_1.hdf5")
    with pytest.raises(DataError, match=r"episode_1\.hdf5"):
        LeRobotDataset("data")


def test_the_command_writes_into_the_run_and_resumes_from_it(tmp_path):
    words, output = ["--policy.type", "act", "--steps=9"], f"--output_dir={tmp_path}/lerobot"
    assert training.train_flags(words, str(tmp_path)) == [*words, output]
    last = tmp_path / "lerobot/checkpoints/last/pretrained_model/train_config.json"
    last.parent.mkdir(parents=True)
    last.touch()
    resumed = ["--steps=9", output, f"--config_path={last}", "--resume=true"]
    assert training.train_flags(words, str(tmp_path)) == resumed
    assert training.train_flags(["--output_dir=x"], str(tmp_path)) == ["--output_dir=x"]
    with pytest.raises(UsageError, match=r"dataset\.root"):
        training.train_flags(["--dataset.root=x"], None)


def test_openpi_takes_the_runs_profile_by_its_name(towel, tmp_path, monkeypatch):
    settings = profile(str(towel[0]), name="arm")
    (tmp_path / "arm.yaml").write_text(json.dumps(settings))
    meta = openpi.LeRobotDatasetMetadata("arm")
    assert (meta.fps, meta.tasks, len(openpi.LeRobotDataset("arm"))) == (50, {0: "Fold."}, 40)
    (tmp_path / "run.yaml").write_text(json.dumps(settings | {"exclude": "episode_2*"}))
    monkeypatch.setenv("ROBOFEED_PROFILE", "run.yaml")
    assert len(openpi.LeRobotDataset("arm")) == 20


def test_gr00t_gets_the_parts_of_a_video_export(tmp_path):
    lerobot.write_dataset(tmp_path / "data", (4,))
    convert_dataset("data", "video", "lerobot-v2.1")
    convert_dataset("data", "stills", "lerobot-v2.1", frames="jpeg")
    file = gr00t.write_modality("video", {"arm": 5, "gripper": 1}, {"all": 6})
    assert json.loads(file.read_text()) == {
        "state": {"arm": {"start": 0, "end": 5}, "gripper": {"start": 5, "end": 6}},
        "action": {"all": {"start": 0, "end": 6}},
        "video": {"top": {"original_key": CAMERA}},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
    for folder, message in {
        "video": "has 6 columns",
        "stills": "not video",
        "data": "only read",
    }.items():
        with pytest.raises(UsageError, match=message):
            gr00t.write_modality(folder, {"arm": 7})


@pytest.mark.parametrize("feed", ["source", "store", "prepared"])
def test_every_feed_of_a_lerobot_dataset_obeys_swaps_lags_and_cuts(tmp_path, feed):
    wrist = "observation.images.wrist"
    episode = lerobot.episode(0, 12) | {wrist: lerobot.episode(0, 12, first_card=100)[CAMERA]}
    lerobot.write_episodes(tmp_path / "data", [episode], "v3.0", frames="image")
    decision = {"cameras": {"top": "wrist", "wrist": "top"}, "lag": {"top": 1}}
    decided = {"episode_000000": decision | {"keep": [[0, 4], [6, 10]]}}
    (tmp_path / "decisions.yaml").write_text(json.dumps({"version": 1, "episodes": decided}))
    sample = {"rate": 15, "image_size": [32, 48], "min_steps": 1}
    settings = {"root": "data", "decisions": "decisions.yaml", "sample": sample, "output": "out"}
    settings = load_profile(settings | {"feed": feed})
    if feed == "store":
        convert_dataset("data", "out/store/data")
    if feed == "prepared":
        prepare_feed(Mixture(settings), n_workers=1)
    dataset, rows = LeRobotDataset(settings), [0, 2, 6, 8]
    assert (dataset.fps, dataset.meta.episodes["length"]) == (15, [2, 2])
    assert cards(item[CAMERA] for item in dataset[:]) == [101 + row for row in rows]
    assert cards(item[wrist] for item in dataset[:]) == rows
    np.testing.assert_array_equal(column(dataset, "action"), episode["action"][rows])
    np.testing.assert_allclose(column(dataset, "timestamp"), np.array(rows) / 30)
    assert {item["task"] for item in dataset[:]} == {"task 0"}
