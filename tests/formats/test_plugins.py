import os
import subprocess
import sys

import numpy as np
import pytest

from robofeed import UsageError, open_dataset
from robofeed.formats.plugins import load_plugins
from robofeed.testing import check_format
from tests.docs.pages import Page
from tests.support import aloha, vla
from tests.support.round_trip import assert_survives_the_store


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out the manual's example as pip would install it, with the given entry points."""
    site = tmp_path / "site"

    def install(*entry_points, extra=""):
        record = site / "robofeed_npz-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(
            "Metadata-Version: 2.1\nName: robofeed-npz\nVersion: 1.0\n"
        )
        (record / "entry_points.txt").write_text("\n".join(["[robofeed.formats]", *entry_points]))
        example = Page("docs/formats/plugins.md").first("python").text
        (site / "robofeed_npz.py").write_text(example + extra)
        monkeypatch.syspath_prepend(site)
        load_plugins.cache_clear()
        return site

    yield install
    sys.modules.pop("robofeed_npz", None)
    load_plugins.cache_clear()


@pytest.fixture
def takes(tmp_path):
    folder = tmp_path / "takes"
    folder.mkdir()
    for number in (10, 2):
        arrays = {"state": np.eye(3) * number, "action": np.ones((3, 2))}
        np.savez(folder / f"take_{number}.npz", **arrays, rgb=np.full((3, 16, 16, 3), number, "u1"))
    return folder


def run(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_plugin_is_detected_read_and_converted(install, takes, tmp_path):
    install("npz = robofeed_npz:NpzFormat")
    dataset = open_dataset(takes)
    assert dataset.format == "npz" and [e.id for e in dataset] == ["take_2.npz", "take_10.npz"]
    np.testing.assert_array_equal(dataset[1].state, np.eye(3) * 10)
    assert len(open_dataset(takes / "take_2.npz", format="npz")) == 1
    assert_survives_the_store(takes, tmp_path / "store")
    with pytest.raises(UsageError, match="Did you mean 'npz'"):
        open_dataset(takes, format="npy")


def test_the_manuals_plugin_keeps_the_contract(install, takes):
    install("npz = robofeed_npz:NpzFormat")
    check_format(takes, format="npz")


def test_a_plugins_parts_travel_to_another_process(install, takes):
    site = install("npz = robofeed_npz:NpzFormat")
    program = """
import sys, loky
from robofeed.formats.detect import find_dataset
part = find_dataset(sys.argv[1]).scan()[1].parts[1]
with loky.ProcessPoolExecutor(1) as pool:
    print(pool.submit(lambda: part.read(part.entries[0]).array("state").sum()).result())
"""
    assert run(program, takes, PYTHONPATH=str(site)) == "30.0"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("not_installed:Format", "ModuleNotFoundError"),
        ("robofeed_npz:Misspelt", "AttributeError"),
        ("builtins:object", "it has no `name`"),
        ("robofeed_npz:NpzFormat", "its `name` is 'npz'"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_no_other(install, takes, caplog, target, cause):
    install(f"broken = {target}", "npz = robofeed_npz:NpzFormat")
    assert len(open_dataset(takes)) == 2
    assert cause in caplog.text and "uninstall the package 'robofeed-npz'" in caplog.text
    with pytest.raises(UsageError, match=cause):
        open_dataset(takes, format="broken")


def test_a_plugin_cannot_replace_a_built_in_format(install, tmp_path, caplog):
    install("hdf5 = robofeed_npz:Other", extra="class Other(NpzFormat):\n    name = 'hdf5'\n")
    aloha.write_dataset(tmp_path / "aloha", (4,))
    assert len(open_dataset(tmp_path / "aloha")[0]) == 4
    assert "another format has that name" in caplog.text


def test_a_plugin_of_whole_folders_comes_before_loose_files(install, takes):
    install("npz = robofeed_npz:Whole", extra="class Whole(NpzFormat):\n    loose_files = False\n")
    aloha.write_dataset(takes, (4,))
    assert open_dataset(takes).format == "npz"
    assert open_dataset(takes, format="hdf5").format == "hdf5"


def test_a_folder_with_two_kinds_of_file_says_which_was_passed_over(tmp_path, caplog):
    aloha.write_dataset(tmp_path, (4,))
    vla.write_features(tmp_path / "output_0.vla", {"action": np.zeros((2, 3))})
    assert open_dataset(tmp_path).format == "hdf5"
    assert "Passed over the vla files" in caplog.text
    assert len(open_dataset(tmp_path, format="vla")[0]) == 2


def test_detection_imports_no_formats_library(tmp_path):
    for name in ("a/x.vla", "b/x.h5", "c/meta/info.json", "c/data/x", "d/x.tfrecord-0"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    program = """
import sys
from robofeed.formats.detect import find_datasets
print(*(found.format.name for found in find_datasets(sys.argv[1])))
heavy = {"av", "h5py", "pyarrow", "torch", "robofeed.formats.step_lmdb.database"}
print(*sorted(heavy & set(sys.modules)))
"""
    assert run(program, tmp_path) == "vla hdf5 lerobot rlds"


def test_a_plugin_wins_over_a_later_format_by_name_and_in_detection(install, takes, caplog):
    assert open_dataset(takes)[0].cameras == ["rgb"]
    install("npz = robofeed_npz:NpzFormat")
    for format in (None, "npz"):
        assert open_dataset(takes, format=format)[0].cameras == ["front"]
    assert not caplog.text


def test_a_plugin_of_another_name_wins_in_detection(install, takes):
    install("mine = robofeed_npz:Mine", extra="class Mine(NpzFormat):\n    name = 'mine'\n")
    assert {open_dataset(path).format for path in (takes, takes / "take_2.npz")} == {"mine"}
