"""A shard as the LMDB library reads it, damage to one, and the versions that were released."""

import json
import tarfile
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest

from robofeed import DataError, open_dataset
from robofeed.checks.store import check_store
from robofeed.formats.store import shard
from robofeed.images.recoding import Frames
from tests.store.helpers import cli, contents, store_of
from tests.support import aloha
from tests.support.cards import read_card

STORED = Path(__file__).parents[1] / "stored"
TOP = "observations/images/top"


def values_of(store):
    (file,) = store.glob("shards/*")
    with lmdb.open(str(file), subdir=False, readonly=True, lock=False) as database:
        return {key.decode(): value for key, value in database.begin().cursor()}


def unpacked(name, folder):
    with tarfile.open(STORED / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "store"


def versions(store):
    manifest = json.loads((store / "manifest.json").read_text())
    return manifest["version"], [each.get("version", 1) for each in manifest["shards"]]


@pytest.mark.parametrize("side", [8, 26, 40])
def test_values_inside_and_beside_lmdbs_pages_are_found(tmp_path, monkeypatch, side):
    monkeypatch.setattr(shard, "TRANSACTION_BYTES", 20_000)
    noise = np.random.default_rng(0).integers(256, size=(2, 300, side, side, 3), dtype=np.uint8)
    for number, frames in enumerate(noise):
        file = tmp_path / f"data/episode_{number}.hdf5"
        aloha.write_episode(
            file, steps=300, cameras=(), **{TOP: frames, "x" * 600: frames[:, 0, 0]}
        )
    store_of(file.parent, store := tmp_path / "store", frames=Frames("raw"))
    values = values_of(store)
    for number, episode in enumerate(open_dataset(store)):
        np.testing.assert_array_equal(episode.array(TOP), noise[number])
        np.testing.assert_array_equal(episode.array("x" * 600), noise[number, :, 0, 0])
        stored = [values[f"{number:06d}/frames/top/{row:08d}"] for row in range(300)]
        assert b"".join(stored) == noise[number].tobytes()


def test_a_raw_frame_is_read_into_an_array_of_its_shape(tmp_path):
    aloha.write_dataset(tmp_path / "data", (3,), jpeg=False)
    store_of(tmp_path / "data", tmp_path / "store", frames=Frames("raw"))
    recording = open_dataset(tmp_path / "store")[0]._reader.recording
    camera, batch = recording.cameras["cam_high"], np.zeros((2, 48, 64, 3), np.uint8)
    assert recording.frame_into(camera, 2, batch[1])
    assert read_card(batch[1]) == 2 and not batch[0].any()
    assert not recording.frame_into(camera, 2, np.zeros((64, 48, 3), np.uint8))


def test_an_episode_that_fails_half_way_leaves_no_keys(tmp_path):
    aloha.write_dataset(tmp_path / "data", (3, 3, 3))
    with h5py.File(file := tmp_path / "data/episode_1.hdf5", "a") as root:
        root["observations/images/cam_high"][2, 20:] = 0
    aloha.settle(file)
    with pytest.raises(DataError, match="frame 2"):
        store_of(tmp_path / "data", tmp_path / "store", frames=Frames("raw"))
    assert {key[:6] for key in values_of(tmp_path / "store")} == {"000000", "000002"}
    kept = open_dataset(tmp_path / "store", allow_incomplete=True)
    assert [read_card(episode.frame("cam_high", 2)) for episode in kept] == [2, 2]


@pytest.mark.parametrize("frames", ["keep", "raw"])
def test_a_flipped_byte_is_named_or_changes_nothing(tmp_path, frames):
    aloha.write_dataset(tmp_path / "data", (2,))
    store_of(tmp_path / "data", store := tmp_path / "store", frames=Frames(frames))
    (file,), wanted, causes = store.glob("shards/*"), contents(store), set()
    sound, values = file.read_bytes(), values_of(store)
    within = [sound.rindex(value) + len(value) - 1 for value in values.values()]
    for at in [*within, *range(0, len(sound), 4096)]:
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        try:
            assert contents(store) == wanted
        except DataError as fault:
            causes.add(fault.message.removeprefix(f"{file}, episode episode_0.hdf5: "))
    named = "frame 1 of 'cam_high'", "'action'", "the episode's description"
    assert causes >= {f"{what} does not match its checksum." for what in named}


@pytest.mark.parametrize("name", ["version-1", "store-2"])
def test_a_released_store_opens_takes_episodes_and_converts(tmp_path, name):
    store, old = unpacked(name, tmp_path), int(name[-1])
    for number, episode in enumerate(open_dataset(store)):
        wanted = aloha.episode_arrays(number, (5, 6, 4)[number], width=3)
        np.testing.assert_array_equal(episode.action, wanted["action"])
        assert read_card(episode.frame("cam_high", 3)) == 3
    before = contents(store)
    assert cli(store, tmp_path / "new") == 0
    assert versions(tmp_path / "new") == (2, [2]) and contents(tmp_path / "new") == before

    aloha.write_dataset(data := tmp_path / "arm", (5, 6), width=3)
    aloha.write_episode(data / "episode_2.hdf5", 2, 4, width=3, jpeg=False)
    assert store_of(data, store).converted == 0
    assert versions(store) == (old, [old])
    aloha.write_episode(data / "episode_3.hdf5", 3, 4, width=3)
    assert store_of(data, store).converted == 1
    assert versions(store) == (2, [old, 2])
    assert contents(store) == contents(data) and len(contents(store)) == len(before) + 1
    assert not list(check_store(store, quick=False, n_workers=1))


@pytest.mark.parametrize("name", ["store-1-video", "store-2-video"])
def test_a_released_store_of_video_opens_and_converts(tmp_path, name):
    store = unpacked(name, tmp_path)
    assert cli(store, tmp_path / "new", "--verify") == 0
    for folder in (store, tmp_path / "new"):
        episode = open_dataset(folder)[0]
        assert episode._reader.camera("top").codec == "h264"
        assert [read_card(episode.frame("top", step)) for step in (7, 0, 12, 3)] == [7, 0, 12, 3]
