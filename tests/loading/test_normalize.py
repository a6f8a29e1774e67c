"""`normalize=`: the numbers, and the statistics that must not be used."""

import shutil
from itertools import islice

import numpy as np
import pytest

from robofeed import DataError, Normalizer, UsageError
from robofeed.profile import load_profile
from robofeed.torch import BufferDataset, MixtureDataset
from tests.buffer.support import fill
from tests.support.aloha import write_dataset, write_episode
from tests.support.mixtures import (
    compute_profile_stats,
    convert_profile,
    number_of,
    place,
    write_profile,
)


@pytest.fixture
def lab(tmp_path):
    arrays = write_dataset(tmp_path / "data" / "arm", (6, 9, 7), cameras=(), width=3)
    file = write_profile(tmp_path)
    return file, arrays, compute_profile_stats(file)


def add_episode(file):
    write_episode(file.parent / "data" / "arm" / "episode_3.hdf5", 3, cameras=(), width=3)


@pytest.mark.parametrize("method", ["mean_std", "min_max", "quantile"])
def test_values_are_those_of_numpy_and_the_normalizer_undoes_them(lab, method):
    file, arrays, stats = lab
    for field, key, row in (("state", "observations/qpos", -1), ("action", "action", 0)):
        values = np.concatenate([episode[key] for episode in arrays]).astype(float)
        low, high = np.quantile(values, (0, 1) if method == "min_max" else (0.01, 0.99), axis=0)
        offset, scale = (low + high) / 2, (high - low) / 2
        if method == "mean_std":
            offset, scale = values.mean(0), values.std(0)
        inverse = Normalizer.load(stats, field, method).unnormalize
        for item in MixtureDataset(file, normalize=method):
            recorded = arrays[number_of(item)][key][item["step"]]
            np.testing.assert_allclose(item[field][row], (recorded - offset) / scale, atol=1e-5)
            np.testing.assert_allclose(inverse(item[field][row]), recorded, atol=1e-5)


def test_padded_datasets_take_their_own_statistics(tmp_path):
    write_dataset(tmp_path / "data" / "narrow", (20,), cameras=(), width=2)
    write_episode(
        tmp_path / "data" / "wide" / "episode_0.hdf5",
        steps=20,
        cameras=(),
        width=4,
        action=np.arange(80.0).reshape(20, 4),
    )
    file = write_profile(tmp_path, space="pad")
    compute_profile_stats(file)
    items = list(MixtureDataset(file, normalize="mean_std"))
    for name, stds in {"narrow": [1, 1, 0, 0], "wide": [1, 1, 1, 1]}.items():
        actions = np.array(
            [item["action"][0].tolist() for item in items if item["dataset"] == name]
        )
        np.testing.assert_allclose([actions.mean(0), actions.std(0)], [[0] * 4, stds], atol=1e-5)


def test_validation_is_normalised_by_the_training_episodes(tmp_path):
    arrays = write_dataset(tmp_path / "data", (3,) * 12, cameras=(), width=2)
    file = write_profile(tmp_path, val_fraction=0.3)
    compute_profile_stats(file)
    trained = np.array([item["action"][0].tolist() for item in MixtureDataset(file)])
    for item in MixtureDataset(file, held_out=True, normalize="mean_std"):
        wanted = (arrays[number_of(item)]["action"][item["step"]] - trained.mean(0)) / trained.std(
            0
        )
        np.testing.assert_allclose(item["action"][0], wanted, atol=1e-5)


def test_statistics_that_are_absent_stale_or_of_deltas_are_refused(lab):
    file, _, stats = lab
    with pytest.raises(UsageError, match="mean_std"):
        MixtureDataset(file, normalize="meanstd")
    add_episode(file)
    with pytest.raises(DataError, match="stale: the episodes of arm have changed"):
        MixtureDataset(file, normalize="mean_std")
    compute_profile_stats(file, delta=True)
    with pytest.raises(DataError, match="they are of `--delta`"):
        MixtureDataset(file, normalize="mean_std")
    stats.unlink()
    with pytest.raises(DataError, match="robofeed stats"):
        MixtureDataset(file, normalize="mean_std")


def test_new_weights_make_pooled_statistics_stale(lab):
    file = lab[0]
    write_dataset(file.parent / "data" / "other", (8,), cameras=(), width=3)
    with pytest.raises(DataError, match="not of this mixture's datasets"):
        MixtureDataset(file, normalize="mean_std")
    compute_profile_stats(file)
    write_profile(file.parent, datasets=[{"name": "other", "weight": 5}])
    with pytest.raises(DataError, match="the weights have changed"):
        MixtureDataset(file, normalize="mean_std")


def test_a_job_keeps_its_own_statistics_but_not_over_another_recipe(lab, monkeypatch, caplog):
    file, _, stats = lab
    monkeypatch.setenv("ROBOFEED_STATS", str(shutil.copy(stats, file.with_name("job.json"))))
    own = Normalizer.load(stats, "action")
    add_episode(file)
    compute_profile_stats(file)
    normalised = MixtureDataset(file, normalize="mean_std")[0]["action"]
    np.testing.assert_allclose(normalised, own.normalize(MixtureDataset(file)[0]["action"]))
    assert "though the episodes of arm have changed" in caplog.text
    write_profile(file.parent, recipe={"state": "observations/qvel", "action": "action"})
    with pytest.raises(DataError, match="the recipe of arm has changed"):
        MixtureDataset(file, normalize="mean_std")


def test_statistics_from_before_a_conversion_serve_its_store(lab):
    wanted = MixtureDataset(lab[0], normalize="mean_std")[0]["action"]
    file = write_profile(lab[0].parent, feed="store")
    convert_profile(file)
    assert MixtureDataset(file, normalize="mean_std")[0]["action"].equal(wanted)
    add_episode(file)
    convert_profile(file)
    with pytest.raises(DataError, match="stale"):
        MixtureDataset(file, normalize="mean_std")


def test_the_buffer_is_normalised_alike_even_out_of_sight_of_the_recordings(lab, caplog):
    buffer = {"num_chunks": 1, "chunk_size": 8, "min_fill": 0}
    file = write_profile(lab[0].parent, buffer=buffer)
    wanted = {place(item): item for item in MixtureDataset(file, normalize="min_max")}
    fill(load_profile(file))
    shutil.rmtree(file.parent / "data")
    for item in islice(BufferDataset(file, normalize="min_max"), 8):
        assert all(item[key].equal(wanted[place(item)][key]) for key in ("state", "action"))
    assert "could not be checked" in caplog.text
