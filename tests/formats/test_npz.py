"""Episodes that NumPy saved, and how a later format stands beside the earlier ones."""

import os

import numpy as np
import pytest
import simplejpeg
from numpy.testing import assert_array_equal

from robofeed import DataError, check_dataset, inspect_dataset, open_dataset, open_mixture
from tests.support import aloha, npz
from tests.support.cards import card, read_card
from tests.support.mixtures import convert_profile, write_profile
from tests.support.round_trip import assert_survives_the_store


@pytest.mark.parametrize("arrangement", npz.WRITERS)
def test_every_arrangement_is_one_dataset_that_needs_no_recipe(tmp_path, arrangement):
    npz.write_dataset(tmp_path / "data", arrangement)
    for number, episode in zip(npz.NUMBERS, open_dataset(tmp_path / "data"), strict=True):
        written = npz.arrays(number)
        assert_array_equal(episode.state, written["states"], strict=True)
        assert_array_equal(episode.action, written["actions"], strict=True)
        assert_array_equal(episode.frame("image", 2), written["image"][2])
    (record,) = inspect_dataset(tmp_path / "data", n_workers=1)["datasets"]
    assert (record["episodes"], record["state"]["keys"]) == (2, ["states"])
    assert_survives_the_store(tmp_path / "data", tmp_path / "store")


def test_an_extra_last_row_metadata_and_other_memory_orders(tmp_path):
    state = np.asfortranarray(np.arange(15.0).reshape(5, 3)).astype(">f8")
    frames = np.stack([card(step) for step in range(5)]).transpose(0, 3, 1, 2).copy()
    about = {"instruction": "wipe", "fps": 20, "success": True}
    np.savez(tmp_path / "a", obs=state, acts=np.ones((4, 2)), top=frames, **about)
    (episode,) = open_dataset(tmp_path / "a.npz", {"keep_if": "success"})
    assert_array_equal(episode.state, state[:4])
    assert (episode.instruction, episode.control_hz) == ("wipe", 20)
    assert read_card(episode.frame("top", -1)) == 3


def test_nested_steps_with_encoded_frames(tmp_path):
    seen = [{"state": [t, 1.0], "cam": simplejpeg.encode_jpeg(card(t))} for t in range(3)]
    steps = [{"observation": o, "action": np.ones(2), "language_instruction": "go"} for o in seen]
    np.save(tmp_path / "episode_0", steps)
    (episode,) = open_dataset(tmp_path)
    assert (episode.state[:, 0].tolist(), episode.instruction) == ([0, 1, 2], "go")
    assert read_card(episode.frame("cam", 2)) == 2


class Unplain:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_pickle_runs_nothing_and_cannot_loop(tmp_path):
    np.save(tmp_path / "episode_0", {"action": Unplain(tmp_path / "made")})
    np.save(tmp_path / "episode_1", {"action": (loop := [], loop.append(loop))})
    for episode in open_dataset(tmp_path):
        aloha.settle(tmp_path / episode.id)
    for episode in open_dataset(tmp_path):
        with pytest.raises(DataError, match="does not load"):
            len(episode)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"action": np.ones((9, 2)), "episode_ends": [4, 9]}, "2 episodes end to end"),
        ({"action": np.ones((3, 2)), "is_first": [1, 0, 1]}, "2 episodes end to end"),
        ({"actions": np.ones(7), "rel_actions": np.ones(7), "robot_obs": np.ones(15)}, "single"),
    ],
)
def test_rows_that_are_not_one_episode_s_steps_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a", **arrays)
    with pytest.raises(DataError, match=cause):
        _ = open_dataset(tmp_path)[0].action


def test_check_finds_an_altered_byte_of_a_frame(tmp_path):
    np.savez(file := tmp_path / "a.npz", **npz.arrays(0))
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)
    aloha.settle(file)
    assert "checksum" in str(check_dataset(tmp_path, n_workers=1)["datasets"][0]["errors"])


def test_beside_an_earlier_format_it_is_mentioned_and_joins_when_named(tmp_path, caplog):
    aloha.write_dataset(tmp_path / "data" / "old", (4,), cameras=())
    npz.write_dataset(tmp_path / "data" / "new", "archive")
    assert open_dataset(tmp_path / "data").format == "hdf5"
    assert list(open_mixture(write_profile(tmp_path))) == ["old"]
    assert "name 'new' under `datasets`" in caplog.text
    named = write_profile(tmp_path, datasets=[{"name": "new"}])
    assert list(open_mixture(named)) == ["new", "old"]


def test_a_stray_file_in_numbered_folders_hides_no_dataset(tmp_path):
    for name in ("day_1", "day_2"):
        aloha.write_dataset(tmp_path / "data" / name, (4,), cameras=())
        np.savez(tmp_path / "data" / name / "stats", mean=np.ones(3))
    assert list(open_mixture(write_profile(tmp_path))) == ["day_1", "day_2"]


def test_a_profile_s_own_store_does_not_displace_its_source(tmp_path):
    npz.write_dataset(tmp_path / "data" / "new", "folder")
    convert_profile(file := write_profile(tmp_path, output="data/out"))
    assert {name: d.format for name, d in open_mixture(file).items()} == {"new": "npz"}


def test_a_buffer_s_files_are_never_a_dataset(tmp_path):
    npz.write_dataset(tmp_path / "takes", "archive")
    (chunk := tmp_path / "buffer" / "chunk_0").mkdir(parents=True)
    (chunk / "dirty_bit").write_bytes(b"\0")
    np.savez(chunk / "sample_0", step_id=0)
    assert len(open_dataset(tmp_path)) == 2
    for path in (chunk.parent, chunk, chunk / "sample_0.npz"):
        with pytest.raises(DataError, match=r"no recordings|part of a buffer"):
            open_dataset(path)
