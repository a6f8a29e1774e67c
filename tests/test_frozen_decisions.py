"""A run keeps the decisions that it began with."""

import pytest

from robofeed import DataError, load_profile
from robofeed.data.mixture import Mixture
from robofeed.feed.samples import Samples
from robofeed.training.comparing import compare_runs
from robofeed.training.freezing import copy_run, freeze_run
from robofeed.training.record import RunFolder
from tests.support import aloha
from tests.support.mixtures import compute_profile_stats, write_profile


def new_run(profile):
    folder = RunFolder.create(profile.output, profile.name)
    folder.begin(["true"], folder.path)
    return folder


def frozen(file):
    profile = load_profile(file)
    freeze_run(folder := new_run(profile), profile, Mixture(profile).datasets, 1)
    return folder


def steps(profile):
    samples = Samples(profile)
    return sorted(
        (s["episode"][8], s["step"]) for s in map(samples.__getitem__, range(len(samples)))
    )


def test_later_decisions_change_neither_a_run_nor_its_repeat(tmp_path):
    aloha.write_dataset(tmp_path / "data", (4, 4, 4), cameras=())
    (shared := tmp_path / "all.yaml").write_text("episodes: {episode_0.hdf5: {drop: true}}")
    (tmp_path / "own.yaml").write_text("episodes: {episode_1.hdf5: {keep: [[0, 2]]}}")
    own = [{"name": "data", "decisions": "own.yaml"}]
    compute_profile_stats(file := write_profile(tmp_path, decisions="all.yaml", datasets=own))
    first = frozen(file)
    shared.write_text("episodes: {episode_2.hdf5: {keep: [[0, 1]]}}")
    with pytest.raises(DataError, match="the decisions changed"):
        frozen(file)
    compute_profile_stats(file)
    second = frozen(file)
    (tmp_path / "own.yaml").unlink()
    copy_run(first, again := new_run(load_profile(file)))
    wanted = [("1", 0), ("1", 1), *(("2", step) for step in range(4))]
    assert steps(first.profile_file) == steps(again.profile_file) == wanted
    assert (again.path / "policy.json").exists()
    differing = {change["what"] for change in compare_runs(first, second)["decisions"]}
    assert differing == {"episode_0.hdf5.drop", "episode_2.hdf5.keep"}
