"""Which frame a LeRobot row gets, where the timestamps or the videos are not as they should be."""

import json
import random

import numpy as np
import pytest

from robofeed import DataError, check_dataset, convert_dataset, open_dataset
from tests.formats.test_lerobot import (
    V2_VIDEO,
    V3_EPISODES,
    V3_VIDEO,
    both_layouts,
    cards,
    notes,
    rewrite,
    with_column,
)
from tests.store.helpers import stored_bytes
from tests.support import lerobot
from tests.support.lerobot import CAMERA, edit_features, edit_info, write_dataset, write_episodes

STEPS = np.arange(12)
CLOCKS = {
    "jitter": STEPS / 30 + np.random.default_rng(0).uniform(-0.004, 0.004, 12),
    "slow": STEPS / 27,
    "stall": (STEPS + 2 * (STEPS >= 5)) / 30,
    "late": (STEPS + 1) / 30,
}


def errors(folder, **options):
    return check_dataset(folder, n_workers=1, **options)["datasets"][0]["errors"]


@both_layouts
def test_with_a_frame_for_each_row_a_real_clock_does_not_matter(tmp_path, version):
    episodes = [
        lerobot.episode(number, 12, 20 * number) | {"timestamp": clock.astype(np.float32)}
        for number, clock in enumerate(CLOCKS.values())
    ]
    write_episodes(tmp_path / "source", episodes, version, per_file=4)
    (done,) = convert_dataset(tmp_path / "source", tmp_path / "store", n_workers=1)["datasets"]
    assert "kept as h264 video" in done["notes"][0]
    convert_dataset(tmp_path / "source", tmp_path / "copy", "lerobot", n_workers=1)
    order = random.Random(0).sample(range(12), 12)
    for name in ("source", "store", "copy"):
        for number, episode in enumerate(open_dataset(tmp_path / name)):
            assert cards(episode, order) == [20 * number + step for step in order]
    kept = open_dataset(tmp_path / "copy")[2].array("recorded.timestamp")
    np.testing.assert_array_equal(kept, episodes[2]["timestamp"])


def test_dropped_frames_spoil_only_their_own_episode(tmp_path):
    written = write_dataset(source := tmp_path / "a", (9, 9, 9), "v3.0", per_file=3, card_stride=20)
    frames = np.concatenate([episode[CAMERA] for episode in written])
    lerobot.write_video(source / V3_VIDEO.format(0), frames, dropped=(11, 12, 16))
    assert {error["episode"] for error in errors(source, quick=True)} == {"episode_000001"}
    with pytest.raises(DataError, match="has 6 rows, but the episode has 9 steps"):
        open_dataset(source)[1].frame("top", 0)
    convert_dataset(source, tmp_path / "store", exclude="episode_000001", n_workers=1)
    for dataset in (open_dataset(source), open_dataset(tmp_path / "store")):
        assert (cards(dataset[0]), cards(dataset[-1])) == ([*range(9)], [*range(40, 49)])


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_episodes_that_share_frames_give_none(tmp_path, start):
    write_dataset(tmp_path, (6, 6, 6), "v3.0", per_file=3, card_stride=20)
    for end, times in {"from": [0.0, start, 0.4], "to": [0.2, start + 0.2, 0.6]}.items():
        rewrite(tmp_path / V3_EPISODES, with_column(f"videos/{CAMERA}/{end}_timestamp", times))
    first, second, third = open_dataset(tmp_path)
    for episode, other in ((first, second), (second, first)):
        with pytest.raises(DataError, match=f"it and {other.id} the same frames"):
            episode.frame("top", 0)
    assert cards(third) == list(range(40, 46)) and second.state.shape == (6, 6)
    assert [error["episode"] for error in errors(tmp_path, quick=True)] == [first.id, second.id]


@pytest.mark.parametrize("drift", [-0.005, 0.005])
def test_a_clip_whose_ends_have_drifted_keeps_its_frames(tmp_path, drift):
    write_dataset(tmp_path, (6, 6, 6), "v3.0", per_file=3, card_stride=20)
    ends = [0.0, 0.2 + drift, 0.4 + drift, 0.6]
    for end, times in {"from": ends[:-1], "to": ends[1:]}.items():
        rewrite(tmp_path / V3_EPISODES, with_column(f"videos/{CAMERA}/{end}_timestamp", times))
    for number, episode in enumerate(open_dataset(tmp_path)):
        assert cards(episode) == [20 * number + step for step in range(6)]


def test_a_depth_video_with_no_scale_is_still_depth(tmp_path):
    codes = np.repeat(np.array([0, 4095, 0], np.uint16), 64 * 64).reshape(3, 64, 64)
    write_episodes(source := tmp_path / "a", [lerobot.episode(0, 3) | {CAMERA: codes}])
    edit_features(source, {CAMERA: {"video_info": {"video.is_depth_map": True}}})
    assert "gives no scale for the depth video" in notes(source)
    assert open_dataset(source)[0].array(CAMERA)[:, 0, 0].tolist() == [[10], [10000], [10]]

    lerobot.write_video(source / V2_VIDEO.format(0), np.full((3, 64, 64, 3), 100, np.uint8))
    convert_dataset(source, tmp_path / "store", n_workers=1)
    for folder in (source, tmp_path / "store"):
        pixels = open_dataset(folder)[0].frame("top", 1)
        assert (pixels.shape, pixels.dtype) == ((64, 64, 1), np.uint8)
        np.testing.assert_allclose(pixels, 100, atol=2)


def test_another_storage_format_is_named(tmp_path):
    write_dataset(tmp_path, (3,), "v3.0")
    (tmp_path / "data").rename(tmp_path / "frames.lance")
    edit_info(tmp_path, storage_format="lance")
    with pytest.raises(DataError, match="`storage_format` is 'lance'"):
        open_dataset(tmp_path)


def test_the_public_gr00t_dataset_converts_at_its_own_size(shared_data, tmp_path):
    source = shared_data / "gr00t_lerobot_v20"
    assert errors(source, quick=True) == []
    for to in ("store", "lerobot-v2.1"):
        convert_dataset(source, tmp_path / to, to, n_workers=1)
        assert stored_bytes(tmp_path / to) < 1.3 * stored_bytes(source)
        ours, theirs = open_dataset(tmp_path / to)[4], open_dataset(source)[4]
        np.testing.assert_array_equal(ours.frame("ego_view", -1), theirs.frame("ego_view", -1))
        assert ours.state_names == tuple(f"motor_{number}" for number in range(44))
        arm = open_dataset(tmp_path / to, {"state": {"key": "action", "columns": "right_arm"}})[4]
        np.testing.assert_array_equal(arm.state, theirs.action[:, 22:29])
    lines = (tmp_path / "lerobot-v2.1/meta/tasks.jsonl").read_text().splitlines()
    assert json.loads(lines[ours.array("annotation.human.validity")[0]])["task"] == "valid"
