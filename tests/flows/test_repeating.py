"""A run is frozen: it can be resumed, repeated and compared, whatever happens to its data."""

import json
import os
import shutil
import subprocess

import h5py
import pytest
from pyarrow import parquet

import robofeed
from robofeed.cli import main
from robofeed.data.mixture import Mixture
from robofeed.errors import DataError
from robofeed.feed.samples import MixtureSamples
from robofeed.profile import load_profile
from robofeed.training.freezing import freeze_run
from robofeed.training.record import RunFolder
from tests.flows.test_train import job
from tests.support.aloha import settle, write_dataset, write_episode
from tests.support.mixtures import compute_profile_stats, convert_profile, write_profile

_SAMPLING = """
import os
from robofeed.feed.samples import MixtureSamples
from robofeed.profile import load_profile
samples = MixtureSamples(load_profile(os.environ["ROBOFEED_PROFILE"]), False, None, "mean_std")
for index in range(30):
    item = samples[index]
    print("sample", item["dataset"], item["episode"], item["step"], item["state"].sum())
"""


def delivered(done):
    return [line for line in done.stdout.splitlines() if line.startswith("sample ")]


def test_a_run_is_resumed_repeated_and_compared_after_all_has_changed(lab):
    write_dataset(lab.folder / "data/cups")
    recipe = lab.folder / "arm.yaml"
    recipe.write_text("state: observations/qpos")
    profile, command = lab.profile(recipe="arm.yaml"), job(lab, _SAMPLING)
    git = ["git", "-C", lab.folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init", "-q"], ["add", "job.py"], ["commit", "-qm", "Train"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    lab.run("robofeed", "prepare", "--profile", profile)
    assert not (lab.folder / "runs/lab/training").exists()
    samples = delivered(lab.run("robofeed", "train", "--profile", profile, *command))
    assert len(samples) == 30 and len(lab.flow_runs("compute-stats")) == 1
    (first,) = (lab.folder / "runs/lab/training").iterdir()

    recipe.write_text("state: observations/qvel")
    write_episode(lab.folder / "data/cups/episode_3.hdf5", 3, 45)
    write_dataset(lab.folder / "data/plates", [60])
    lab.profile(recipe="arm.yaml", datasets=[{"name": "cups", "weight": 3}])
    job(lab, _SAMPLING + "# Edited.\n")
    assert delivered(lab.run("robofeed", "train", "--profile", profile, *command)) != samples
    (second,) = set(first.parent.iterdir()) - {first}

    assert delivered(lab.run("robofeed", "train", "--like", first.name)) == samples
    assert delivered(lab.run("robofeed", "train", "--resume", first)) == samples
    assert len(list(first.parent.iterdir())) == 3
    assert (first / "log.txt").read_text().count("sample ") == 60
    assert RunFolder(first).read()["earlier"][0]["git"] == {"commit": commit, "changed": False}

    found = json.loads(lab.run("robofeed", "runs", "diff", first, second.name, "--json").stdout)
    assert [(c["what"], c["first"]) for c in found["episodes"]] == [
        ("cups/episode_3.hdf5", None),
        ("plates/episode_0.hdf5", None),
    ]
    assert [c["what"] for c in found["recipes"]] == ["cups.state"]
    assert {"what": "cups.weight", "first": 1, "second": 3} in found["weights"]
    assert any(c["what"].startswith("cups: state[") for c in found["statistics"])

    (lab.folder / "data/cups/episode_1.hdf5").unlink()
    refused = lab.run("robofeed", "train", "--like", first, status=1)
    assert "'episode_1.hdf5' is gone" in refused.stdout + refused.stderr and not delivered(refused)


def frozen(folder, **settings):
    arrays = write_dataset(folder / "data", [33 + n for n in range(8)], cameras=())
    file = write_profile(folder, val_fraction=0.3, **settings)
    if settings.get("feed") == "store":
        convert_profile(file)
    compute_profile_stats(file)
    profile = load_profile(file)
    run = RunFolder.create(profile.output, profile.name)
    freeze_run(run, profile, Mixture(profile).datasets)
    return file, run, arrays


def ids(run, held_out=False):
    samples = MixtureSamples(load_profile(run.profile_file), held_out, None, "mean_std")
    return [samples[index]["episode"] for index in range(len(samples))]


def edit(file):
    with h5py.File(file, "r+") as opened:
        opened["action"][5, 2] += 1
    settle(file)


@pytest.mark.parametrize("feed", ["source", "store"])
def test_a_frozen_profile_gives_its_episodes_and_names_one_that_has_changed(tmp_path, feed, capsys):
    file, run, _ = frozen(tmp_path, feed=feed)
    before, rows = (ids(run), ids(run, True)), parquet.read_table(run.episodes_file).to_pylist()
    for split, seen in zip(("train", "validation"), before, strict=True):
        listed = {row["id"]: row["steps"] for row in rows if row["split"] == split}
        assert listed == {id: seen.count(id) for id in seen} != {}
    assert len({row["digest"] for row in rows}) == 8

    write_episode(tmp_path / "data/episode_8.hdf5", 8, cameras=())
    os.utime(tmp_path / "data/episode_0.hdf5", (1e9, 1e9))
    if feed == "store":
        convert_profile(file)
    assert (ids(run), ids(run, True)) == before
    capsys.readouterr()
    assert main(["episodes", "--profile", str(run.profile_file), "--json"]) == 0
    last = json.loads(capsys.readouterr().out)["episodes"][-1]
    assert (last["id"], last["reason"]) == ("episode_8.hdf5", "not among the run's episodes")

    edit(tmp_path / "data/episode_2.hdf5")
    if feed == "store":
        assert ids(run) == before[0]
        convert_profile(file)
    with pytest.raises(DataError, match=r"'episode_2\.hdf5' has changed"):
        robofeed.open_mixture(run.profile_file)


def test_a_frozen_store_outlives_its_source_and_a_damaged_list_is_refused(tmp_path):
    _, run, _ = frozen(tmp_path, feed="store")
    before = ids(run)
    shutil.rmtree(tmp_path / "data")
    assert ids(run) == before
    run.episodes_file.write_bytes(run.episodes_file.read_bytes()[:200])
    with pytest.raises(DataError, match=r"episodes\.parquet: it is damaged"):
        ids(run)


def test_folders_of_the_first_release_are_listed_and_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, ending in (
        ("20250101-000000", {"status": 3, "seconds": 2.5}),
        ("20250102-000000", {}),
    ):
        (folder := tmp_path / "runs/old/training" / name).mkdir(parents=True)
        record = {"schema": "robofeed-run", "version": 1, "command": ["python", name], **ending}
        (folder / "run.json").write_text(json.dumps(record))
        (folder / "profile.yaml").write_text(f"root: /data\nseed: {name[7]}")
    assert main(["runs", "--json"]) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [(r["profile"], r["state"]) for r in runs] == [("old", "failed"), ("old", "unknown")]
    assert main(["runs", "show", "20250101-000000"]) == 0
    assert main(["runs", "diff", "20250101-000000", "20250102-000000"]) == 0
    shown = capsys.readouterr().out
    assert "exit status" in shown and "seed" in shown and "has no episodes.parquet" in shown
    assert main(["train", "--resume", "20250101-000000"]) == 2
    assert "no list of its episodes" in capsys.readouterr().err
