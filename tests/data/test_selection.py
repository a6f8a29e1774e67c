"""Selecting episodes from Python and the command line, and the reasons that are given."""

import json

import numpy as np
import pytest

import robofeed
from robofeed import DataError, UsageError, open_dataset
from robofeed.cli import main
from tests.data.lab import Lab
from tests.support import aloha, hdf5_layouts


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, feed="source")
    for number, steps in enumerate((3, 5, 7, 9, 11, 13)):
        lab.record(f"pour/episode_{number}.hdf5", steps, success=np.full(steps, number != 2))
    return lab


def ids(dataset):
    return [int(episode.id.removeprefix("episode_")[:-5]) for episode in dataset]


def test_a_dataset_is_indexed_by_id_and_says_why_one_is_absent(lab):
    dataset = open_dataset(lab.data, exclude="*_1.*")
    assert len(dataset["pour/episode_2.hdf5"]) == 7
    assert "pour/episode_2.hdf5" in dataset and "pour/episode_1.hdf5" not in dataset
    with pytest.raises(KeyError, match=r"matched by `exclude`: \*_1"):
        dataset["pour/episode_1.hdf5"]
    with pytest.raises(KeyError, match=r"Did you mean 'pour/episode_3\.hdf5'"):
        dataset["pour/episode_3"]


def test_selections_narrow_and_the_table_keeps_the_reasons(lab):
    dataset = open_dataset(lab.data / "pour", {"keep_if": "success"})
    assert ids(dataset.select(length=(5, 11))) == ids(dataset.select(length={"min": 5})[:3])
    chosen = dataset.select(exclude="episode_5.hdf5", length=(5, None))
    chosen = chosen.select(where=lambda episode: episode.state[0, 0] != 4)
    assert ids(chosen) == [1, 4] and ids(dataset) == [0, 1, 3, 4, 5]
    assert chosen.table().select(["id", "steps", "split", "file"]).to_pylist()[1] == {
        "id": "episode_4.hdf5",
        "steps": 11,
        "split": None,
        "file": "episode_4.hdf5",
    }
    reasons = chosen.table(dropped=True)["reason"].to_pylist()
    wanted = ["`length`", None, "`keep_if`", "`where`", None, "`exclude`"]
    assert [reason and key in reason for reason, key in zip(reasons, wanted, strict=True)] == [
        key and True for key in wanted
    ]
    assert ids(dataset.select(include=["*_[01].*"])) == [0, 1]


def test_splits_are_selected_and_tabled(tmp_path):
    arrays = {f"data/demo_{n}/actions": np.zeros((4, 2)) for n in range(3)}
    masks = {"mask/train": np.array([b"demo_0", b"demo_2"]), "mask/few": np.array([b"demo_2"])}
    hdf5_layouts.write_file(tmp_path / "demo.hdf5", arrays | masks)
    dataset = open_dataset(tmp_path)
    assert dataset.table()["split"].to_pylist() == ["train", None, "train"]
    assert [episode.id for episode in dataset.select(split="few")] == ["demo.hdf5/data/demo_2"]
    with pytest.raises(UsageError, match="no split 'val'"):
        dataset.select(split="val")


def test_episodes_gives_each_reason(lab, capsys):
    aloha.truncate(lab.data / "pour/episode_4.hdf5")
    entry = {"name": "pour", "length": {"max": 12}, "exclude": "episode_1.hdf5"}
    rows = lab.episodes(datasets=[entry], recipe={"keep_if": "success"})
    said = [(row["kept"], row["reason"]) for row in rows.values()]
    wanted = ["too short", "`exclude`: episode_1", "`keep_if`", None, "truncated", "`length`"]
    assert [kept for kept, _ in said] == [True, False, False, True, True, False]
    assert all(
        key in reason if key else not reason for key, (_, reason) in zip(wanted, said, strict=True)
    )
    assert "`val_fraction`" in str(lab.episodes(val_fraction=0.5))
    assert main(["episodes", str(lab.data), "--exclude", "*_0.*"]) == 0
    assert "pour: 5 of 6 kept" in capsys.readouterr().out


def test_max_episodes_draws_from_those_that_the_recipe_keeps(tmp_path):
    lab = Lab(tmp_path)
    for number in range(24):
        lab.record(f"episode_{number}.hdf5", success=np.full(6, number % 3 == 0))
    dataset = open_dataset(lab.data, {"keep_if": "success"})
    found = robofeed.compute_stats(dataset, max_episodes=6)
    assert (found.episodes, found.about["sampled_from"]) == (6, 8)
    assert robofeed.compute_stats(dataset, max_episodes=9).about["sampled_from"] is None


def test_a_damaged_file_that_the_recipe_excludes_is_left_out(lab):
    aloha.truncate(lab.data / "pour/episode_4.hdf5")
    lab.keys |= {"recipe": {"exclude": "episode_4.hdf5"}, "feed": "store"}
    assert lab.convert()["pour"].converted == 5
    assert lab.counted() == [1, 2, 3, 4, 6]


@pytest.mark.parametrize("feed", ["source", "store"])
def test_a_loader_warns_of_a_misspelt_exclude_and_of_no_other(lab, caplog, feed):
    lab.keys["exclude"] = ["episode_1.hdf5"]
    lab.convert()
    lab.fed(feed=feed)
    assert "matches no episode" not in caplog.text
    lab.fed(feed=feed, exclude=["epsiode_1.hdf5"])
    assert "`exclude` matches no episode with 'epsiode_1.hdf5'" in caplog.text


@pytest.mark.parametrize("flags", ["--recipe a --recipe=b", "--arrays x --arrays y"])
def test_a_flag_given_twice_is_refused(lab, capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        main(["stats", str(lab.data), *flags.split()])
    assert f"{flags.split()[0]} is given twice" in capsys.readouterr().err


def test_statistics_of_any_episodes(lab):
    dataset = open_dataset(lab.data)
    doubled = open_dataset(lab.data, {"state": {"key": "observations/qpos", "scale": 2}})
    for episodes in (dataset[:3], dataset[3:], [dataset[0], dataset[0], doubled[0], dataset[4]]):
        states = np.concatenate([episode.state for episode in episodes]).astype(float)
        found = robofeed.compute_stats(episodes)
        assert (found.episodes, found.steps) == (len(episodes), len(states))
        np.testing.assert_allclose(found.state.mean, states.mean(axis=0))
        np.testing.assert_allclose(found.state.quantile(0.37), np.quantile(states, 0.37, axis=0))


def test_writing_into_what_an_episode_gives_changes_no_later_read(tmp_path):
    aloha.write_episode(tmp_path / "a.hdf5", steps=3, jpeg=False)
    episode = open_dataset(tmp_path)[0]
    reads = [lambda: episode.state, lambda: episode.action, lambda: episode.array("action")]
    for read in [*reads, lambda: episode.frame("cam_high", 1), lambda: episode.state_mask]:
        before = read().copy()
        read()[...] = 0
        np.testing.assert_array_equal(read(), before)


@pytest.mark.parametrize("feed", ["source", "store"])
def test_include_brings_back_files_named_mirror_or_features(tmp_path, feed):
    lab = Lab(tmp_path, feed=feed)
    for name in ("episode_0", "episode_0_mirror", "wipe_features"):
        lab.record(f"wipe/{name}.hdf5")
    cases = {"*": [1, 2, 3], "*mirror*": [2], "episode_*": [1], ("e*", "wipe_*"): [1, 3], (): [1]}
    for include, takes in cases.items():
        lab.keys["datasets"] = [{"name": "wipe", "include": include}]
        lab.convert()
        assert lab.counted() == takes
    assert "'mirror' in the name" in lab.episodes()["wipe/episode_0_mirror.hdf5"]["reason"]
    assert len(open_dataset(lab.data).select(include="*")) == 3
    (lab.data / "wipe/episode_0.hdf5").unlink()
    with pytest.raises(DataError, match=r"include: \['\*'\]"):
        lab.opened(feed="source")


def test_a_profile_may_be_a_dict(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    profile = {"root": lab.data, "exclude": ["*_0.*"], "datasets": [{"name": "pour"}]}
    assert ids(robofeed.open_mixture(profile)["pour"]) == [1, 2, 3, 4, 5]
    assert robofeed.load_profile({"root": "data"}).root == str(lab.data)
    with pytest.raises(UsageError, match="Did you mean 'root'"):
        robofeed.open_mixture({"rot": "data"})


def test_the_python_functions_give_what_the_commands_print(lab, capsys):
    aloha.truncate(lab.data / "pour/episode_4.hdf5")
    for command, function in (
        ("inspect", robofeed.inspect_dataset),
        ("check", robofeed.check_dataset),
    ):
        assert main([command, str(lab.data), "--json"]) == 1
        assert json.loads(capsys.readouterr().out) == function(lab.data)
    sound = open_dataset(lab.data / "pour").select(exclude="*_4.*")
    (report,) = robofeed.check_dataset(sound)["datasets"]
    assert (report["episodes"], report["errors"]) == (5, [])
    with pytest.raises(DataError, match=r"episode_4\.hdf5: the file is truncated"):
        robofeed.convert_dataset(lab.data, lab.folder / "failed")
    for to in ("store", "hdf5"):
        long = sound.select(length=(9, None))
        assert robofeed.convert_dataset(long, lab.folder / to, to)["datasets"][0]["converted"] == 2
        assert [len(episode) for episode in open_dataset(lab.folder / to)] == [9, 13]
