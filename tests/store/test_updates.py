"""A store as its source grows, changes, moves and goes."""

import json
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest

from robofeed import DataError, PassingFault, UsageError, open_dataset
from robofeed.convert import pipeline
from robofeed.convert.run import ConvertRequest, run_conversion
from robofeed.data.runner import Runner
from robofeed.images.recoding import Frames
from tests.store.helpers import cli, contents, store_of, stored_bytes
from tests.support import aloha, hdf5_layouts, lerobot
from tests.support.cards import read_card


@pytest.fixture
def data(tmp_path):
    aloha.write_dataset(tmp_path / "data", (8, 6, 7))
    return tmp_path / "data"


@pytest.fixture
def store(data):
    store_of(data, data.with_name("store"))
    return data.with_name("store")


def ids(folder, **options):
    return [episode.id.removeprefix("episode_")[0] for episode in open_dataset(folder, **options)]


def test_only_new_episodes_are_converted_and_vanished_ones_stay(data, store):
    before = contents(data)
    (data / "episode_0.hdf5").unlink()
    aloha.write_episode(data / "episode_3.hdf5", 3, 5)
    done = store_of(data, store, prune=True)
    assert (done.converted, done.reused) == (1, 2)
    assert contents(store) == before | contents(data)
    assert store_of(data, store).converted == 0


def test_an_open_reader_keeps_what_was_replaced_until_the_prune(data, store):
    before, reader = contents(data), open_dataset(store)
    aloha.write_episode(data / "episode_1.hdf5", 9, 4)
    done = store_of(data, store)
    assert "1 episode again" in done.notes[0]
    assert reader[1].action.tolist() == before["episode_1.hdf5"][0]
    assert contents(store) == contents(data) != before
    (old,) = {ref.part.file.path for ref in reader._table}
    assert store_of(data, store, prune=True).converted == 0
    assert not os.path.exists(old)
    assert contents(store) == contents(data)
    assert store_of(data, store, verify=True).converted == 0
    with pytest.raises(PassingFault, match="changed while it was in use"):
        reader[0].action  # noqa: B018


def test_an_episode_that_its_file_no_longer_has_goes_for_good(tmp_path):
    def write(count):
        arrays = {f"data/demo_{n}/actions": np.full((4, 2), n) for n in range(count)}
        hdf5_layouts.write_file(tmp_path / "data/demo.hdf5", arrays)
        store_of(tmp_path / "data", tmp_path / "store")

    for count in (3, 4, 2):
        write(count)
    assert contents(tmp_path / "store") == contents(tmp_path / "data")
    wanted = contents(tmp_path / "data")
    (tmp_path / "data/demo.hdf5").rename(tmp_path / "data/other.hdf5")
    store_of(tmp_path / "data", tmp_path / "store", prune=True)
    assert list(contents(tmp_path / "store").values()) == list(wanted.values())
    assert contents(tmp_path / "store") == contents(tmp_path / "data")


def test_a_file_spread_over_shards_survives_a_second_conversion(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    arrays = {f"data/demo_{n}/actions": np.full((4, 2), n) for n in range(3)}
    hdf5_layouts.write_file(tmp_path / "data/demo.hdf5", arrays)
    store_of(tmp_path / "data", tmp_path / "store")
    assert len(list(tmp_path.glob("store/shards/*"))) == 3
    store_of(tmp_path / "store", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "data")


def test_a_later_exclude_hides_an_episode_and_loses_nothing(data, tmp_path):
    def run(*exclude):
        file = tmp_path / "profile.yaml"
        file.write_text(json.dumps({"root": "data", "output": "out", "exclude": exclude}))
        (done,) = run_conversion(ConvertRequest(file, prune=True, n_workers=1), Runner())
        return ids(done.store)

    assert run() == ["0", "1", "2"]
    (data / "episode_1.hdf5").unlink()
    assert run("episode_1.*", "data/episode_2.hdf5") == ["0"]
    assert run() == ["0", "1", "2"]


def test_a_bad_file_keeps_the_rest_and_publishes_nothing(data, tmp_path):
    aloha.truncate(data / "episode_1.hdf5")
    with pytest.raises(DataError, match=r"episode_1\.hdf5"):
        store_of(data, tmp_path / "store")
    with pytest.raises(DataError, match="has not ended"):
        open_dataset(tmp_path / "store")
    assert ids(tmp_path / "store", allow_incomplete=True) == ["0", "2"]
    aloha.write_episode(data / "episode_1.hdf5", 1, 6)
    assert store_of(data, tmp_path / "store").converted == 1
    aloha.write_episode(data / "episode_3.hdf5", 3, 6)
    (data / "episode_4.hdf5").write_bytes(b"junk")
    aloha.settle(data / "episode_4.hdf5")
    with pytest.raises(DataError):
        store_of(data, tmp_path / "store")
    assert ids(tmp_path / "store") == ["0", "1", "2"]


@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copy])
def test_a_source_may_move(data, store, tmp_path, copy):
    shutil.copytree(data, tmp_path / "moved", copy_function=copy)
    assert store_of(tmp_path / "moved", store).converted == 0
    assert contents(store) == contents(data)


def test_another_dataset_is_refused_though_it_shares_a_file(data, store, tmp_path):
    shutil.copytree(data, other := tmp_path / "other")
    aloha.write_episode(other / "episode_2.hdf5", 7, 7)
    with pytest.raises(UsageError, match=r"episode_2\.hdf5 differs in 'action'"):
        store_of(other, store)
    aloha.write_episode(tmp_path / "third/take.hdf5")
    with pytest.raises(UsageError, match="no episode in common"):
        store_of(tmp_path / "third", store)
    assert contents(store) == contents(data)


def test_a_store_keeps_its_frame_settings(data, tmp_path, capsys):
    assert cli(data, tmp_path / "store", "--frames", "jpeg", "--resize", "24x32") == 0
    aloha.write_episode(data / "episode_3.hdf5", 3, 5)
    assert cli(data, tmp_path / "store", "--frames", "keep") == 1
    assert (
        "made with `--frames jpeg --resize 24x32`, not `--frames keep`" in capsys.readouterr().err
    )
    assert cli(data, tmp_path / "store") == 0
    assert open_dataset(tmp_path / "store")[3].frame("cam_high", 0).shape == (24, 32, 3)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--frames jpg", "Did you mean 'jpeg'"),
        ("--frames av1", "A store is not written with"),
        ("--quality 80", "has no quality"),
        ("--frames jpeg --quality 101", "from 1 to 100"),
        ("--resize big", "HEIGHTxWIDTH"),
        ("--resize 0x4", "not a size"),
        ("--frames link --resize 8", "cannot resize"),
        ("--to hdf", "Did you mean 'hdf5'"),
        ("--to hdf5 --frames link", "not written with"),
        ("--to rlds --prune", "nothing to prune"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_made(data, tmp_path, capsys, flags, said):
    assert cli(data, tmp_path / "store", *flags.split()) == 2
    assert said in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_holds_something_else_is_left_alone(data, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    assert cli(data, tmp_path / "mine") != 0
    assert cli(data, tmp_path / "mine" / name) != 0
    assert [(f.name, f.read_text()) for f in (tmp_path / "mine").iterdir()] == [(name, "{}")]


def test_a_destination_inside_the_source_is_refused_also_through_a_link(data, tmp_path, capsys):
    (tmp_path / "alias").symlink_to(data)
    for destination in (data, data / "store", tmp_path / "alias/store"):
        assert cli(data, destination) == 2
        assert "inside the source" in capsys.readouterr().err
    assert len(os.listdir(data)) == 3


def test_several_sources_get_a_store_each(data, tmp_path):
    lerobot.write_dataset(tmp_path / "arm")
    assert cli(data, tmp_path / "arm", tmp_path / "stores") == 0
    assert contents(tmp_path / "stores/data") == contents(data)
    assert len(open_dataset(tmp_path / "stores/arm")) == 3


def test_verify_finds_a_change_that_the_hint_misses(data, store, capsys, monkeypatch):
    monkeypatch.setattr("robofeed.data.changes._resolve", lambda found, _: found.status.fill(1))
    file = data / "episode_1.hdf5"
    status = file.stat()
    with h5py.File(file, "a") as root:
        root["observations/images/cam_high"][4, 700] ^= 1
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cli(data, store) == 0
    assert cli(data, store, "--verify") == 1
    assert "in frame 4 of 'cam_high'" in capsys.readouterr().err


def test_a_link_store_reads_frames_from_the_source(tmp_path):
    data, store = tmp_path / "data", tmp_path / "store"
    aloha.write_dataset(data / "day_1", (60, 50), jpeg=False)
    aloha.write_dataset(data / "day_2", (40,), jpeg=False)
    store_of(data, store, frames=Frames("link"), verify=True)
    assert stored_bytes(store) < stored_bytes(data) / 20
    assert contents(store) == contents(data)
    in_a_worker = pickle.loads(pickle.dumps(open_dataset(store)))  # noqa: S301
    assert read_card(in_a_worker[2].frame("cam_high", 7)) == 7
    data.rename(tmp_path / "moved")
    with pytest.raises(DataError, match="links to frames that cannot be read"):
        open_dataset(store)
    assert store_of(tmp_path / "moved", store).converted == 0
    assert contents(store) == contents(tmp_path / "moved")


def test_a_link_store_refuses_a_changed_source(data, tmp_path):
    store_of(data, store := tmp_path / "store", frames=Frames("link"))
    reader = open_dataset(store)
    aloha.write_episode(data / "episode_1.hdf5", 5, 9)
    with pytest.raises(DataError, match=r"changed or gone since the conversion, such as episode_1"):
        open_dataset(store)
    with pytest.raises(PassingFault, match="changed"):
        reader[1].frame("cam_high", 0)
    with pytest.raises(DataError, match="changed or gone"):
        open_dataset(store, allow_incomplete=True)[1].frame("cam_high", 0)
    store_of(data, store, prune=True)
    assert contents(store) == contents(data)


def test_no_flipped_byte_gives_a_wrong_value_or_a_crash(data, store):
    wanted, rng, refused = contents(data), np.random.default_rng(0), 0
    for file in [path for path in store.rglob("*.*") if path.stat().st_size]:
        sound = file.read_bytes()
        page_headers = [
            page + at for page in range(0, len(sound) - 99, 4096) for at in (10, 12, 28)
        ]
        for at in [*page_headers[:15], *rng.integers(len(sound), size=25)]:
            file.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
            try:
                assert contents(store) == wanted
            except DataError:
                refused += 1
        file.write_bytes(sound)
    assert refused > 50


def test_a_later_version_and_a_missing_shard_are_refused(data, store):
    next(store.glob("shards/*")).unlink()
    for use in (contents, lambda store: store_of(data, store)):
        with pytest.raises(DataError, match="this shard is missing"):
            use(store)
    manifest = store / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 3}))
    with pytest.raises(DataError, match="version 3"):
        open_dataset(store)
