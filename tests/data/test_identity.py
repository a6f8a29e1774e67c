"""When two recordings are the same episode, and what a store does about it."""

import json
import os
import re
import shutil
from functools import partial

import h5py
import numpy as np
import pytest

import robofeed
from robofeed import DataError, UsageError, convert_dataset, open_dataset
from robofeed.feed.samples import MixtureSamples
from robofeed.formats.store.index import CACHE
from tests.data.lab import Lab
from tests.support import aloha, hdf5_layouts, lerobot


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path / "lab")
    lab.record_many("pour", 3)
    lab.record_many("fold", 2)
    lab.convert()
    return lab


def overwrite(file, change):
    """Change a file and keep its size and modification time, as `cp -p` can."""
    status = file.stat()
    with h5py.File(file, "a") as root:
        change(root)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size


def test_a_renamed_dataset_counts_once_also_once_it_is_deleted(lab):
    (lab.data / "pour").rename(lab.data / "pouring")
    lab.convert(prune=True)
    assert not list(lab.folder.glob("out/store/pour/shards/*"))
    assert lab.counted() == [1, 2, 3, 4, 5]
    shutil.rmtree(lab.data / "pouring")
    lab.convert()
    assert lab.counted() == [1, 2, 3, 4, 5]
    assert not any(
        d["errors"] for d in robofeed.check_dataset(lab.folder / "out/store")["datasets"]
    )
    assert lab.counted(feed="source", root="out/store", output="other") == [1, 2, 3, 4, 5]


def test_a_dataset_that_the_first_release_stored_twice_is_mended(lab):
    (lab.data / "pour").rename(lab.data / "pouring")
    convert_dataset(lab.data / "pouring", lab.folder / "out/store/pouring")
    for cache in lab.folder.glob(f"out/store/*/{CACHE}"):
        cache.unlink()
    lab.convert()
    assert lab.counted() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("deleted", [["pour"], ["pour", "fold"]])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_deleted_datasets_count_after_the_project_has_moved(lab, deleted, move):
    for name in deleted:
        shutil.rmtree(lab.data / name)
    lab.folder = move(lab.folder, lab.folder.with_name("moved"))
    assert lab.counted() == [1, 2, 3, 4, 5]
    assert not any(done.converted for done in lab.convert().values())
    assert lab.counted(datasets=[{"name": "pour", "weight": 2}]) == [1, 2, 3, 4, 5]


def test_a_store_from_outside_the_root_is_passed_over_aloud(lab, caplog):
    lab.record("../other/take/episode_0.hdf5")
    convert_dataset(lab.folder / "other/take", lab.folder / "out/store/take")
    shutil.rmtree(lab.folder / "other")
    assert lab.counted() == [1, 2, 3, 4, 5]
    assert "{name: take}" in caplog.text
    assert lab.counted(datasets=[{"name": "take"}]) == [1, 2, 3, 4, 5, 6]


def test_a_store_obeys_an_absolute_exclude(lab):
    exclude = [str(lab.data / "pour/episode_1.hdf5"), f"{lab.data}/fold/*_0.*"]
    assert lab.counted(exclude=exclude) == lab.counted(exclude=exclude, feed="source") == [1, 3, 5]


def test_a_store_obeys_a_recipes_episodes(tmp_path):
    lab = Lab(tmp_path, recipe={"episodes": "*/run_*", "state": "x", "action": "x"})
    runs = {"good/run_0": 1, "good/run_1": 2, "bad/run_0": 3}
    arrays = {f"{group}/x": np.full((5, 2), float(take)) for group, take in runs.items()}
    hdf5_layouts.write_file(lab.data / "all/runs.h5", arrays)
    lab.convert()
    lab.keys["recipe"]["episodes"] = "good/run_*"
    assert lab.counted() == lab.counted(feed="source") == [1, 2]
    lab.convert(prune=True)
    shutil.rmtree(lab.data / "all")
    lab.keys["recipe"]["episodes"] = "*/run_*"
    assert lab.counted() == [1, 2, 3]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_new_recordings_under_old_names_lose_nothing(lab, one_by_one):
    for generation in (1, 2):
        shutil.rmtree(lab.data / "pour")
        for number in range(3):
            lab.record(f"pour/episode_{number}.hdf5")
            if one_by_one:
                lab.convert()
        lab.convert()
        assert lab.counted() == list(range(1, 6 + 3 * generation))
    before = lab.opened()
    assert [before[f"pour/episode_{number}.hdf5"] for number in range(3)] == [9, 10, 11]
    assert sum(bool(re.fullmatch(r"pour/episode_\d\.hdf5@[0-9a-f]{8}", n)) for n in before) == 6
    lab.record("pour/episode_1.hdf5")  # One bad take, recorded again.
    lab.convert(prune=True)
    assert list(lab.opened().items()) == list((before | {"pour/episode_1.hdf5": 12}).items())
    assert lab.counted(exclude=["*@*"]) == [4, 5, 9, 11, 12]
    assert lab.counted(exclude=["pour/episode_0.hdf5"]) == [1, 2, 3, 4, 5, 6, 7, 8, 11, 12]
    assert len(lab.counted(datasets=[{"name": "pour", "include": "*_2.hdf5"}])) == 5


def test_a_displaced_episode_keeps_its_side_and_its_instruction(tmp_path):
    recipe = {"instruction": {"by_id": {"*.hdf5": "Pour."}}}
    lab = Lab(tmp_path, val_fraction=0.4, recipe=recipe)
    lab.record_many("pour", 8)
    lab.convert()
    trained = lab.counted()
    lab.record_many("pour", 8)
    lab.convert()
    assert lab.counted() == trained + [take + 8 for take in trained] and len(trained) < 8
    assert {e.instruction for e in robofeed.open_mixture(lab.profile())["pour"]} == {"Pour."}


def test_replace_lets_new_recordings_replace_the_old(lab):
    lab.record_many("pour", 3)
    lab.convert(replace=True)
    assert lab.counted() == [4, 5, 6, 7, 8]


def test_a_lone_file_recorded_anew_keeps_its_episodes(tmp_path):
    for seed, count in ((0, 3), (1, 2)):
        rng = np.random.default_rng(seed)
        arrays = {f"data/demo_{n}/actions": rng.normal(size=(9, 2)) for n in range(count)}
        hdf5_layouts.write_file(tmp_path / "data/demo.hdf5", arrays)
        for _ in range(2):
            convert_dataset(tmp_path / "data", tmp_path / "store", prune=True)
    assert len(open_dataset(tmp_path / "store")) == 5


@pytest.mark.parametrize("mend", ["trim", "repair", "action"])
def test_mended_files_replace_their_old_versions(lab, mend):
    for file in (lab.data / "pour").iterdir():
        with h5py.File(file, "a") as root:
            for key in ("action", "observations/qpos", "observations/qvel"):
                values = root.pop(key)[()]
                if mend == "repair":
                    values[2, 1] = 0
                changed = values * 2 if (mend, key) == ("action", "action") else values
                root[key] = changed[2:] if mend == "trim" else changed
    assert lab.convert()["pour"].converted == 3
    assert lab.counted() == [1, 2, 3, 4, 5]


def test_a_constant_action_does_not_make_another_take_a_mended_one(tmp_path):
    lab = Lab(tmp_path)
    for _ in range(2):
        for name in "ab":
            lab.record(f"pour/{name}.hdf5", action=np.zeros((6, 3)))
        lab.convert()
    assert lab.counted() == [1, 2, 3, 4]


def test_equal_files_both_count_also_when_one_is_deleted(lab):
    shutil.copy2(lab.data / "pour/episode_0.hdf5", lab.data / "pour/twin.hdf5")
    lab.convert()
    assert lab.counted() == lab.counted(feed="source") == [1, 1, 2, 3, 4, 5]
    (lab.data / "pour/episode_0.hdf5").unlink()
    lab.record("pour/new.hdf5")
    lab.convert()
    assert lab.counted() == [1, 1, 2, 3, 4, 5, 6]


def test_equal_arrays_with_other_frames_are_another_episode(tmp_path):
    aloha.write_episode(tmp_path / "data/a.hdf5", 0, 3, jpeg=False)
    convert_dataset(tmp_path / "data", tmp_path / "store")
    (tmp_path / "data/a.hdf5").rename(tmp_path / "data/b.hdf5")
    with h5py.File(tmp_path / "data/b.hdf5", "a") as root:
        root["observations/images/cam_high"][1] = 0
    convert_dataset(tmp_path / "data", tmp_path / "store")
    assert [episode.id for episode in open_dataset(tmp_path / "store")] == ["a.hdf5", "b.hdf5"]


def test_a_killed_conversions_episodes_are_not_lost_to_new_recordings(lab):
    lab.record("pour/episode_3.hdf5")
    aloha.truncate(lab.data / "pour/episode_0.hdf5")
    with pytest.raises(robofeed.RobofeedError, match="truncated"):
        lab.convert()
    shutil.rmtree(lab.data / "pour")
    lab.record_many("pour", 4)
    lab.convert()
    assert lab.counted() == list(range(1, 11))


@pytest.mark.parametrize("key", ["observations/qpos", "observations/images/cam_high"])
def test_a_change_that_keeps_size_and_time_is_taken_up(tmp_path, key):
    data, store, export = (tmp_path / name for name in ("data", "store", "export"))
    aloha.write_dataset(data, (4, 4), jpeg=False)
    convert_dataset(data, store), convert_dataset(data, export, "hdf5")
    robofeed.compute_stats(open_dataset(data))
    overwrite(data / "episode_1.hdf5", lambda root: root[key].__setitem__(2, 7))
    assert convert_dataset(data, store)["datasets"][0]["converted"] == 1
    assert len(open_dataset(store)) == 2 and (open_dataset(store)[1].array(key)[2] == 7).all()
    largest = robofeed.compute_stats(open_dataset(data)).state.max
    assert (largest == 7).all() == ("qpos" in key)
    with pytest.raises(UsageError, match=r"other episodes.*episode_1\.hdf5"):
        convert_dataset(data, export, "hdf5")


def test_another_folder_with_the_same_names_sizes_and_times_is_refused(tmp_path):
    for number, name in enumerate("ab"):
        aloha.write_episode(tmp_path / name / "episode_0.hdf5", number, cameras=())
    for name in "ab":
        os.utime(tmp_path / name / "episode_0.hdf5", (1e9, 1e9))
    for to in ("store", "rlds"):
        convert_dataset(tmp_path / "a", tmp_path / to, to)
        with pytest.raises(UsageError, match=r"episode_0\.hdf5"):
            convert_dataset(tmp_path / "b", tmp_path / to, to)


def normalised(lab, **keys):
    return MixtureSamples(robofeed.load_profile(lab.profile(**keys)), False, None, "mean_std")


def test_statistics_go_stale_with_the_values_and_not_with_the_times(lab):
    lab.statistics(feed="source")
    for file in lab.data.glob("*/*"):
        file.touch()
    assert not any(done.converted for done in lab.convert().values())
    normalised(lab, feed="source")
    overwrite(lab.data / "fold/episode_1.hdf5", lambda root: root["action"].__setitem__(2, 7))
    with pytest.raises(DataError, match="stale: the episodes of fold have changed"):
        normalised(lab, feed="source")
    shutil.rmtree(lab.data)
    normalised(lab)  # The store still has the values that were counted.


def link_externally(root, target):
    root["observations/qpos"] = h5py.ExternalLink(str(target), "x")


def link_virtually(root, target):
    layout = h5py.VirtualLayout((6, 3), "f4")
    layout[:] = h5py.VirtualSource(f"../../{target.name}", "x", (6, 3))
    root.create_virtual_dataset("observations/qpos", layout)


@pytest.mark.parametrize("link", [link_externally, link_virtually])
def test_a_change_in_a_linked_file_is_taken_up(lab, link):
    hdf5_layouts.write_file(target := lab.folder / "arrays.h5", {"x": np.full((6, 3), 20, "f4")})
    with h5py.File(lab.data / "pour/episode_1.hdf5", "a") as root:
        del root["observations/qpos"]
        link(root, target)
    lab.convert()
    assert lab.counted() == lab.counted(feed="source") == [1, 3, 4, 5, 20]
    assert not lab.convert()["pour"].converted
    normalised(lab, feed="source")
    overwrite(target, lambda root: root["x"].__setitem__(slice(None), 30))
    with pytest.raises(DataError, match="stale"):
        normalised(lab, feed="source")
    assert lab.convert()["pour"].converted == 1
    assert lab.counted() == lab.counted(feed="source") == [1, 3, 4, 5, 30]


@pytest.mark.parametrize("by_path", [False, True])
def test_a_conversion_with_no_sources_brings_an_excluded_episode_back(lab, by_path):
    store = lab.folder / "out/store/pour"
    for exclude, count in ((["pour/episode_1.hdf5"], 2), ([], 3)):
        lab.keys["exclude"] = exclude
        convert_dataset(lab.data / "pour", store, exclude=exclude) if by_path else lab.convert()
        assert len(open_dataset(store)) == count == len(lab.counted()) - 2
        shutil.rmtree(lab.data, ignore_errors=True)


def test_links_to_one_file_count_once(lab):
    (lab.data / "pour/a_link.hdf5").symlink_to("episode_1.hdf5")
    (lab.data / "fold/hard.hdf5").hardlink_to(lab.data / "fold/episode_0.hdf5")
    (lab.data / "a_latest").symlink_to("pour")
    (lab.data / "best").mkdir()
    (lab.data / "best/one.hdf5").symlink_to("../fold/episode_1.hdf5")
    lab.convert()
    assert lab.counted() == lab.counted(feed="source") == [1, 2, 3, 4, 5]
    assert all("episode" in name and "latest" not in name for name in lab.opened(feed="source"))
    rows = lab.episodes(feed="source")
    assert rows["best/one.hdf5"]["reason"] == f"a link to {lab.data}/fold/episode_1.hdf5"
    assert len(open_dataset(lab.data)) == 5
    assert lab.counted(feed="source", exclude=["pour/episode_1.hdf5"]) == [1, 3, 4, 5]
    # A link counts where its original does not.
    assert lab.counted(feed="source", only_named=True, datasets=[{"name": "best"}]) == [5]
    entry = {"name": "pour", "include": "a_*"}
    assert lab.counted(feed="source", only_named=True, datasets=[entry]) == [2]


def test_a_file_that_became_a_link_to_its_new_place_counts_once(lab):
    (lab.data / "pour/episode_0.hdf5").rename(lab.data / "fold/moved.hdf5")
    (lab.data / "pour/episode_0.hdf5").symlink_to("../fold/moved.hdf5")
    lab.convert()
    assert lab.counted() == [1, 2, 3, 4, 5]


def test_a_linked_lerobot_dataset_counts_once_and_a_touched_one_is_not_converted_again(tmp_path):
    lerobot.write_dataset(tmp_path / "data/arm")
    (tmp_path / "data/again").symlink_to("arm")
    assert list(robofeed.open_mixture({"root": tmp_path / "data"})) == ["arm"]
    convert_dataset(tmp_path / "data", tmp_path / "store")
    for file in (tmp_path / "data/arm").rglob("*.*"):
        file.touch()
    assert convert_dataset(tmp_path / "data", tmp_path / "store")["datasets"][0]["converted"] == 0


def test_an_export_that_lacks_a_file_is_refused_by_name(lab):
    convert_dataset(lab.data / "pour", export := lab.folder / "export", "hdf5")
    (lab.data / "pour/episode_0.hdf5").touch()
    assert convert_dataset(lab.data / "pour", export, "hdf5")["datasets"][0]["reused"] == 3
    (export / "episode_1.hdf5").unlink()
    with pytest.raises(DataError, match=r"episode_1\.hdf5: this file of the export is missing"):
        convert_dataset(lab.data / "pour", export, "hdf5")
    record = json.loads((export / "robofeed.json").read_text())
    del record["files"]  # As the first release wrote it.
    (export / "robofeed.json").write_text(json.dumps(record))
    with pytest.raises(UsageError, match="holds 2 episodes, not 3"):
        convert_dataset(lab.data / "pour", export, "hdf5")


def test_a_lossy_export_is_refused_once_its_sources_frames_may_have_changed(tmp_path):
    aloha.write_episode(file := tmp_path / "data/a.hdf5", 0, 3, jpeg=False)
    again = partial(convert_dataset, tmp_path / "data", tmp_path / "out", "hdf5", frames="jpeg")
    again()
    file.chmod(0o600)
    assert again()["datasets"][0]["reused"] == 1
    with h5py.File(file, "a") as root:
        root["observations/images/cam_high"][1] = 0
    os.utime(file, (2**31 - 1,) * 2)
    with pytest.raises(UsageError, match=r"a\.hdf5 may have changed"):
        again()
