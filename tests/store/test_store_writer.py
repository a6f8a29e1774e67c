"""`StoreWriter`: what a recording script hands over comes back, also after a crash."""

import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from robofeed import DataError, PassingFault, StoreWriter, UsageError, check_dataset, open_dataset
from robofeed.formats.store import writer
from tests.store.helpers import cli, contents, store_of
from tests.support import aloha
from tests.support.cards import card, read_card

CARDS = [card(step) for step in range(4)]
ARRAYS = {"state": np.arange(8.0).reshape(4, 2), "action": np.ones((4, 2), np.float32).cumsum(0)}
JPEGS = [cv2.imencode(".jpg", frame[..., ::-1])[1] for frame in CARDS]

KILLED = """
import os, signal, sys
import numpy as np
from robofeed import StoreWriter

def frames(number):
    for step in range(9):
        if (number, step) == (2, 8):
            os.kill(os.getpid(), signal.SIGKILL)
        yield np.random.default_rng(step).integers(256, size=(480, 640, 3), dtype=np.uint8)

with StoreWriter(sys.argv[1]) as store:
    for number in range(3):
        arrays = {"action": np.full((9, 2), number)}
        store.add_episode(f"take_{number}", arrays, {"top": frames(number)})
"""


def ids(store):
    return [episode.id for episode in open_dataset(store)]


def test_an_episode_comes_back_and_is_seen_at_once(tmp_path):
    depth = np.random.default_rng(0).integers(2**16, size=(4, 48, 64)).astype(np.uint16)
    cameras = {"raw": np.stack(CARDS), "jpeg": JPEGS, "lazy": iter(CARDS), "top_depth": depth}
    cameras["column"] = [jpeg.reshape(-1, 1) for jpeg in JPEGS]
    arrays = {**ARRAYS, "phase": ["reach", "reach", "grasp", "löft"], "force": [[0.5]] * 4}
    with StoreWriter(tmp_path / "store") as store:
        more = {"names": {"state": ["a", "b"]}, "attributes": {"success": True}}
        store.add_episode("day 1/take_0", arrays, cameras, "Fold it.", np.float32(30), **more)
        (episode,) = open_dataset(tmp_path / "store")
        assert "day 1/take_0" in store and len(store) == 1
    assert (episode.id, episode.instruction, episode.control_hz) == ("day 1/take_0", "Fold it.", 30)
    assert (episode.state_names, episode.attributes) == (("a", "b"), {"success": True})
    np.testing.assert_array_equal(episode.action, ARRAYS["action"], strict=True)
    np.testing.assert_array_equal(episode.state, ARRAYS["state"], strict=True)
    assert episode.array("phase").tolist() == arrays["phase"]
    for step in range(4):
        for camera in ("raw", "jpeg", "lazy", "column"):
            assert read_card(episode.frame(camera, step)) == step
        np.testing.assert_array_equal(episode.frame("top_depth", step)[..., 0], depth[step])
    assert check_dataset(tmp_path / "store")["datasets"][0]["errors"] == []
    assert cli(tmp_path / "store", tmp_path / "packed", "--verify") == 0


@pytest.mark.slow
def test_a_crash_loses_only_the_episode_in_hand(tmp_path):
    ended = subprocess.run([sys.executable, "-c", KILLED, store := tmp_path / "store"], check=False)
    assert ended.returncode == -signal.SIGKILL
    assert [episode.action[0, 0] for episode in open_dataset(store)] == [0, 1]
    with StoreWriter(store) as again:
        again.add_episode(f"take_{len(again)}", ARRAYS)
    assert ids(store) == ["take_0", "take_1", "take_2"]
    assert not [*store.glob(".*.partial"), *store.glob("index/*.added")]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"id": 7}, "an id is a line of text"),
        ({"arrays": {}}, "it has no arrays"),
        ({"arrays": {**ARRAYS, "done": np.ones(3)}}, "'done' has 3 steps but 'state' has 4"),
        ({"arrays": {"state": [[1], [1, 2]]}}, r"has the shape \(2,\) at step 1"),
        ({"arrays": {"state": []}}, "it has no steps"),
        ({"arrays": {**ARRAYS, "success": True}}, "a single value is an attribute"),
        ({"cameras": {"top": iter(CARDS[:3])}}, "'top' has 3 frames"),
        ({"cameras": {"top": iter(CARDS * 2)}}, "more frames than the 4 steps"),
        ({"cameras": {"top": [*CARDS[:3], card(3, 24)]}}, "frame 3 of 'top' is raw of 24x64"),
        ({"cameras": {"top": [*JPEGS[:3], b"text"]}}, "not that of a JPEG or PNG"),
        ({"cameras": {"top": [*CARDS[:3], None]}}, "frame 3 of 'top' is None"),
        ({"cameras": {"top": np.stack(CARDS) / 255}}, "is float64"),
        ({"cameras": {"top": np.stack(CARDS).transpose(0, 3, 1, 2)}}, r"\[3, 48, 64\]"),
        ({"names": {"state": ["a"]}}, "2 columns and 1 names"),
        ({"control_hz": 0}, "not a positive number"),
        ({"attributes": {"meta": {}}}, "'meta' cannot be converted"),
    ],
)
def test_a_bad_episode_is_named_and_the_writer_goes_on(tmp_path, given, cause):
    with StoreWriter(tmp_path) as store:
        with pytest.raises(DataError, match=cause):
            store.add_episode(**{"id": "take", "arrays": ARRAYS, **given})
        assert not list(tmp_path.glob(".*.partial/*"))
        store.add_episode("take", ARRAYS)
    assert ids(tmp_path) == ["take"]


def test_a_failed_write_hides_no_later_episode(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with StoreWriter(tmp_path) as store:
        with monkeypatch.context() as patch, pytest.raises(DataError, match="No space"):
            patch.setattr(writer, "write_receipt", full)
            store.add_episode("lost", ARRAYS)
        store.add_episode("kept", ARRAYS)
        assert ids(tmp_path) == ["kept"]


def test_it_shares_a_store_with_conversions_one_at_a_time(tmp_path):
    aloha.write_dataset(data := tmp_path / "data", (3,))
    store_of(data, folder := tmp_path / "store")
    with StoreWriter(folder) as store:
        with pytest.raises(UsageError, match="already has an episode"):
            store.add_episode("episode_0.hdf5", ARRAYS)
        with pytest.raises(PassingFault, match="writing to this store"):
            StoreWriter(folder)
        store.add_episode("take", ARRAYS)
    with pytest.raises(UsageError, match="closed"):
        store.add_episode("late", ARRAYS)
    aloha.write_episode(data / "episode_1.hdf5", 1, 3)
    store_of(data, folder, prune=True)
    assert contents(folder).keys() == {*contents(data), "take"}
    with pytest.raises(UsageError, match="not a store"):
        StoreWriter(data)


def test_a_later_recording_of_its_name_does_not_replace_a_written_episode(tmp_path):
    aloha.write_dataset(data := tmp_path / "data", (3,))
    store_of(data, folder := tmp_path / "store")
    with StoreWriter(folder) as store:
        store.add_episode("episode_1.hdf5", ARRAYS)
    aloha.write_episode(data / "episode_1.hdf5", 1, 3)
    store_of(data, folder, prune=True)
    assert sorted(len(episode) for episode in open_dataset(folder)) == [3, 3, 4]
