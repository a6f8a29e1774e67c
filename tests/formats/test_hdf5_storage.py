"""What HDF5 itself would fill with zeros, or refuse for a reason that does not matter."""

import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import simplejpeg
from numpy.testing import assert_array_equal

from robofeed import DataError, open_dataset
from tests.support import aloha
from tests.support.cards import card, read_card
from tests.support.hdf5_layouts import cards, write_file

ROWS = np.arange(1.0, 41).reshape(20, 2)
QPOS, TOP = "observations/qpos", "observations/images/top"


def episode_with(folder, edit, **arrays):
    write_file(folder / "a.hdf5", {"action": ROWS, **arrays})
    with h5py.File(folder / "a.hdf5", "r+") as root:
        edit(root)
    aloha.settle(folder / "a.hdf5")
    return open_dataset(folder / "a.hdf5")[0]


def python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("options", "written", "which"),
    [
        ({"chunks": (1, 2)}, slice(13), "from 13 on"),
        ({"chunks": (8, 1), "compression": "gzip"}, slice(13), "from 13 on"),
        ({"chunks": (1, 2)}, [*range(5), *range(7, 20)], "5 to 6"),
        ({}, None, "from 0 on"),
    ],
)
def test_rows_that_were_never_written(tmp_path, options, written, which):
    def edit(root):
        state = root.create_dataset(QPOS, ROWS.shape, float, **options)
        if written:
            state[written] = ROWS[written]

    with pytest.raises(DataError, match=rf"a\.hdf5: .* rows {which} were never written"):
        _ = episode_with(tmp_path, edit).state


def test_a_camera_shows_that_a_contiguous_array_ends_early(tmp_path):
    def edit(root):
        root.create_dataset(QPOS, ROWS.shape, float)[:13] = ROWS[:13]
        frames = cards(13)
        shape = frames.shape[1:]
        root.create_dataset(TOP, (20, *shape), "u1", chunks=(1, *shape))[:13] = frames

    episode = episode_with(tmp_path, edit)
    for read in (lambda: episode.state, lambda: episode.frame("top", 15)):
        with pytest.raises(DataError, match="from 13 on"):
            read()


def test_a_flag_may_be_written_only_where_it_is_set(tmp_path):
    def edit(root):
        root.create_dataset("dones", (20,), bool, chunks=(1,))[19] = True

    assert episode_with(tmp_path, edit).array("dones").nonzero()[0].tolist() == [19]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"q": ROWS[10:]}, None),
        (None, "'q' in .*1.bin is missing"),
        ({"other": ROWS}, "is missing"),
        ({"q": ROWS[:4]}, "too short"),
    ],
)
def test_virtual_datasets(tmp_path, second, cause):
    layout = h5py.VirtualLayout(ROWS.shape, float)
    for number, arrays in enumerate(({"q": ROWS[:10]}, second)):
        layout[10 * number : 10 * number + 10] = h5py.VirtualSource(f"{number}.bin", "q", (10, 2))
        if arrays:
            write_file(tmp_path / f"{number}.bin", arrays)
    episode = episode_with(tmp_path, lambda root: root.create_virtual_dataset(QPOS, layout))
    if cause is None:
        assert_array_equal(episode.state, ROWS)
    else:
        with pytest.raises(DataError, match=cause):
            _ = episode.state


@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/x")])
def test_a_dangling_link_is_named_and_spoils_only_its_key(tmp_path, link):
    def linked(key, **arrays):
        return episode_with(tmp_path / key[-3:], lambda root: root.update({key: link}), **arrays)

    episode = linked("notes", **{QPOS: ROWS, TOP: cards(20)})
    assert_array_equal(episode.state, ROWS)
    assert read_card(episode.frame("top", 3)) == 3
    reads = (
        lambda: episode.array("notes"),
        lambda: linked(QPOS).state,
        lambda: linked(TOP, **{QPOS: ROWS}).cameras,
    )
    for read in reads:
        with pytest.raises(DataError, match=r"link to .*gone.*, which is missing"):
            read()


def test_jpeg_as_opaque_rows(tmp_path):
    jpegs = [simplejpeg.encode_jpeg(card(step)) for step in range(20)]
    width = max(map(len, jpegs))
    rows = np.array([np.void(jpeg.ljust(width, b"\0")) for jpeg in jpegs])
    assert read_card(episode_with(tmp_path, id, wrist=rows).frame("wrist", 7)) == 7


def test_the_filters_of_hdf5plugin_load_when_they_are_needed(tmp_path):
    import hdf5plugin

    for number, codec in enumerate((hdf5plugin.Blosc(), hdf5plugin.LZ4(), hdf5plugin.Zstd())):
        write_file(tmp_path / f"{number}.h5", {"action": np.ones((999, 2))}, **codec)
    program = "import sys, robofeed as r\nfor e in r.open_dataset(sys.argv[1]): "
    program += "print(e.array('action').sum())"
    assert python(program, tmp_path).stdout.split() == ["1998.0"] * 3


@pytest.mark.parametrize("swmr", [True, False])
def test_a_file_whose_writer_never_closed_it(tmp_path, swmr, caplog):
    program = f"""
import h5py, os, sys
root = h5py.File(sys.argv[1], "w", libver="latest")
root.create_dataset("action", data=[[1.0], [2.0]], maxshape=(None, 1))
if {swmr}: root.swmr_mode = True
root.flush()
os._exit(0)"""
    python(program, tmp_path / "a.h5")
    aloha.settle(tmp_path / "a.h5")
    (episode,) = open_dataset(tmp_path, {"action": "action"})
    if swmr:
        assert episode.action.tolist() == [[1], [2]] and "has not closed it" in caplog.text
    else:
        with pytest.raises(DataError, match="never closed it"):
            len(episode)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_file_system_without_locks(tmp_path):
    source = "#include <errno.h>\nint flock(int f, int o) { errno = ENOLCK; return -1; }"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nolock.so"]
    subprocess.run(build, input=source, text=True, check=True)
    write_file(tmp_path / "a.h5", {"action": ROWS})
    program = """
import sys, h5py, robofeed
print(len(robofeed.open_dataset(sys.argv[1])[0]), flush=True)
h5py.File(sys.argv[1])"""
    done = python(program, tmp_path / "a.h5", LD_PRELOAD=str(tmp_path / "nolock.so"))
    assert done.stdout == "20\n" and "unable to lock" in done.stderr
