"""Listing HDF5 files, and what becomes of those that are damaged, busy or out of place."""

import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robofeed import DataError, PassingFault, open_dataset
from robofeed.convert.store import convert_table
from robofeed.errors import SourceChanged
from tests.support import aloha
from tests.support import hdf5_layouts as layouts
from tests.support.cards import read_card

HOLD_OPEN = "import sys, h5py; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"


def test_listing_opens_few_files_and_keeps_natural_order(tmp_path, monkeypatch):
    aloha.write_dataset(tmp_path, [3] * 30, cameras=())
    opened, real_open = [], h5py.h5f.open
    monkeypatch.setattr(h5py.h5f, "open", lambda *args: opened.append(args) or real_open(*args))
    ids = [episode.id for episode in open_dataset(tmp_path)]
    assert ids == [f"episode_{number}.hdf5" for number in range(30)]
    assert 0 < len(opened) <= 4


def test_listing_leaves_no_file_open(tmp_path):
    layouts.write_robomimic(tmp_path / "a.hdf5")
    dataset = open_dataset(tmp_path)
    h5py.File(tmp_path / "a.hdf5", "r+").close()
    assert len(dataset) == 3


def test_derived_files_are_passed_over_unless_named(tmp_path, caplog):
    for name in ("episode_0.HDF5", "mirror_episode_0.hdf5", "episode_0_features.h5"):
        aloha.write_episode(tmp_path / name, steps=3, cameras=())
    assert [episode.id for episode in open_dataset(tmp_path)] == ["episode_0.HDF5"]
    assert "Passed over 2 file(s)" in caplog.text
    assert len(open_dataset(tmp_path / "mirror_episode_0.hdf5")) == 1


@pytest.mark.parametrize("number", [0, 2], ids=["probed", "not probed"])
@pytest.mark.parametrize("write", [layouts.write_robodm, layouts.write_robosuite])
def test_a_file_of_another_layout_fails_when_it_is_read(tmp_path, number, write):
    written = aloha.write_dataset(tmp_path, [400] * 8, cameras=())
    write(tmp_path / f"episode_{number}.hdf5")
    dataset = open_dataset(tmp_path)
    assert_array_equal(dataset[-1].action, written[-1]["action"])
    for read in (len, lambda e: e.action, lambda e: e.array("action"), lambda e: e.cameras):
        with pytest.raises(DataError, match=rf"(?s)episode_{number}\.hdf5.*a folder of its own"):
            read(dataset[number])


def test_many_episodes_do_not_pass_for_one_of_an_unknown_layout(tmp_path):
    for number in range(8):
        layouts.write_file(tmp_path / f"run_{number}.h5", {"q": np.ones((9000, 2))})
    layouts.write_robosuite(tmp_path / "run_2.h5")
    with pytest.raises(DataError, match="holds 2 episode"):
        len(open_dataset(tmp_path)[2])


@pytest.mark.parametrize("write", [aloha.write_episode, layouts.write_robomimic])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "truncated"), (b"", "is empty"), (b"text", "not an HDF5 file")]
)
def test_a_damaged_file_is_listed_and_fails_when_read(tmp_path, write, content, cause):
    for name in ("a.hdf5", "b.hdf5"):
        write(tmp_path / name)
    damaged = tmp_path / "a.hdf5"
    damaged.write_bytes(damaged.read_bytes()[:3000] if content is None else content)
    aloha.settle(damaged)
    dataset = open_dataset(tmp_path)
    assert len(dataset[-1].action) > 0
    for episode in (dataset[0], open_dataset(damaged)[0]):
        with pytest.raises(DataError, match=rf"a\.hdf5: .*{cause}"):
            len(episode)


@pytest.mark.parametrize("write", [aloha.write_episode, layouts.write_robomimic])
def test_a_file_that_a_writer_holds_is_a_passing_fault(tmp_path, write):
    write(tmp_path / "a.hdf5")
    command = [sys.executable, "-c", HOLD_OPEN, tmp_path / "a.hdf5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        dataset = open_dataset(tmp_path)
        with pytest.raises(PassingFault, match="open for writing"):
            len(dataset[0])
        writer.communicate(b"\n")
    if write is layouts.write_robomimic:  # Its episodes could not be listed.
        with pytest.raises(SourceChanged):
            len(dataset[0])
    assert len(open_dataset(tmp_path)[0]) > 0


def test_a_damaged_first_frame_spoils_only_itself(tmp_path):
    aloha.write_episode(tmp_path / "a.hdf5", steps=4)
    with h5py.File(tmp_path / "a.hdf5", "r+") as root:
        root["observations/images/cam_high"][0] = 7
    (episode,) = open_dataset(tmp_path)
    assert read_card(episode.frame("cam_high", 1)) == 1
    with pytest.raises(DataError, match=r"frame 0 .* does not decode"):
        episode.frame("cam_high", 0)


def test_an_instruction_file_is_part_of_the_fingerprint(tmp_path):
    layouts.write_robotwin(tmp_path)
    before = open_dataset(tmp_path)._table.hint
    layouts.write_json(tmp_path / "instructions" / "episode0.json", {"seen": ["drop it"]})
    dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path)))  # noqa: S301
    assert dataset._table.hint != before
    assert dataset[0].instruction == "drop it"


def test_a_link_back_up_ends_the_walk(tmp_path):
    aloha.write_episode(tmp_path / "a.hdf5", steps=4, cameras=())
    with h5py.File(tmp_path / "a.hdf5", "r+") as root:
        root["observations/loop"] = root["/"]
    assert open_dataset(tmp_path)[0].keys == ["action", "observations/qpos", "observations/qvel"]


@pytest.mark.parametrize(
    "name", ["agilex", "robomimic", "libero", "robosuite", "maniskill", "robotwin", "robodm"]
)
def test_a_store_gives_back_what_each_layout_gave(tmp_path, name):
    getattr(layouts, f"write_{name}")(tmp_path / "source" / ("" if name == "robotwin" else "a.h5"))
    source = open_dataset(tmp_path / "source")
    convert_table(source._table, tmp_path / "store", n_workers=1)
    for stored, original in zip(open_dataset(tmp_path / "store"), source, strict=True):
        assert (len(stored), stored.instruction) == (len(original), original.instruction)
        assert (stored.keys, stored.cameras) == (original.keys, original.cameras)
        assert list(stored.attributes) == list(original.attributes)
        if name != "robosuite":
            assert_array_equal(stored.action, original.action)
        for camera in original.cameras:
            assert_array_equal(stored.frame(camera, 2), original.frame(camera, 2), strict=True)
