import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import robofeed
from robofeed import DataError, Normalizer, UsageError
from robofeed.stats import quantiles
from robofeed.stats.options import GRID
from tests.stats.data import exact_moments, exact_quantile, noise, run_profile, write_all


def placed(place):
    keys = {"state": "observations/qpos", "action": "action"}
    return {field: [{"key": key, "place": place}] for field, key in keys.items()}


@pytest.fixture
def robots():
    """Two robots that share only dimension 1 of a space of 4."""
    Path("space.yaml").write_text("width: 4\ngroups: {arm: [0, 4]}")
    a = write_all("a", [n / 1000 + 1000 for n in noise((40, 60), 2, dtype="f8")])
    b = write_all("b", [n / 1000 + 1000.002 for n in noise([35] * 3, 2, seed=1, dtype="f8")])
    datasets = [
        {"path": "a", "recipe": placed("arm"), "weight": 3},
        {"path": "b", "recipe": placed("arm[1]")},
    ]
    return a, b, {"datasets": datasets, "space": "space.yaml"}


@pytest.mark.parametrize("in_memory", [10**6, 10])
@pytest.mark.parametrize(("weight_by", "weights"), [("step", (3, 1)), ("episode", (3 * 50, 35))])
def test_the_mixture_weighs_only_the_robots_that_have_a_dimension(
    robots, monkeypatch, in_memory, weight_by, weights
):
    monkeypatch.setattr(quantiles, "IN_MEMORY_VALUES", in_memory)
    monkeypatch.setattr(quantiles, "_FIRST_BITS", 12)
    a, b, settings = robots
    document = run_profile({**settings, "weight_by": weight_by})
    state = document.mixture.state
    assert document.shares["a"] == pytest.approx(weights[0] / sum(weights))
    assert state.count.tolist() == [100, 205, 105, 0]
    members = [([a[:, 0]], (1,)), ([a[:, 1], b[:, 0]], weights), ([b[:, 1]], (1,))]
    for d, member in enumerate(members):
        assert_allclose([state.mean[d], state.std[d]], exact_moments(*member), rtol=1e-9)
        assert state.quantile(GRID)[:, d].tolist() == [exact_quantile(*member, q) for q in GRID]
    assert state.mean[3] == state.std[3] == state.max[3] == 0


def test_new_weights_change_the_mixture_and_read_nothing(robots, reads):
    a, b, settings = robots
    run_profile({**settings, "weight_by": "step"})
    reads.clear()
    settings["datasets"][0]["weight"] = 1
    mean = run_profile({**settings, "weight_by": "step"}).mixture.state.mean[1]
    assert mean == pytest.approx((a[:, 1].mean() + b[:, 0].mean()) / 2, rel=1e-14) and not reads


def test_held_out_episodes_do_not_count():
    write_all("d", noise([40] * 30))
    document = run_profile({"root": "d", "val_fraction": 0.5})
    assert 5 < document.datasets["d"].episodes < 25


def test_a_failed_dataset_leaves_the_others_saved_and_no_mixture(robots):
    write_all("b", [np.full((40, 2), np.nan)])
    run_profile(robots[2])
    saved = json.loads(Path("out/stats/stats.json").read_text())
    assert list(saved["datasets"]) == ["a"] and saved["mixture"] is None
    assert "nan at step 0" in saved["missing"]["b"]
    with pytest.raises(DataError, match="b are missing"):
        Normalizer.load("out/stats/stats.json", "state")


def test_results_are_saved_after_each_dataset(robots, monkeypatch):
    listing = robofeed.data.spec.DatasetSpec.training

    def stopped_at_b(spec):
        if spec.name == "b":
            raise KeyboardInterrupt
        return listing(spec)

    monkeypatch.setattr(robofeed.data.spec.DatasetSpec, "training", stopped_at_b)
    with pytest.raises(KeyboardInterrupt):
        run_profile(robots[2], export="openvla")
    assert list(json.loads(Path("out/stats/stats.json").read_text())["datasets"]) == ["a"]
    assert list(json.loads(Path("out/stats/openvla/dataset_statistics.json").read_text())) == ["a"]


def test_the_mixtures_normalizer(robots):
    run_profile(robots[2])
    mixed = Normalizer.load("out/stats/stats.json", "state")
    own = Normalizer.load("out/stats/stats.json", "state", dataset="a")
    vectors = np.pad(robots[0], ((0, 0), (0, 2)))
    assert_allclose(own.normalize(vectors).std(0), [1, 1, 0, 0])
    assert not own.normalize(vectors)[:, 2:].any()
    masked = mixed.normalize(vectors, mask=[True, True, False, False])
    assert not masked[:, 2:].any() and masked[:, 1].mean() < -0.1
    with pytest.raises(UsageError, match="Did you mean 'a'"):
        Normalizer.load("out/stats/stats.json", "state", dataset="aa")


def test_pad_pools_nothing_and_its_vectors_normalise():
    narrow = write_all("a", noise([40], 2))
    write_all("b", noise([40], 5))
    assert run_profile({"datasets": ["a", "b"], "space": "pad"}).mixture is None
    with pytest.raises(UsageError, match="share no space"):
        Normalizer.load("out/stats/stats.json", "action")
    normalizer = Normalizer.load("out/stats/stats.json", "action", dataset="a")
    wanted = (narrow - narrow.mean(0)) / narrow.std(0)
    assert_allclose(normalizer.normalize(narrow), wanted)
    padding = ((0, 0), (0, 3))
    assert_allclose(normalizer.normalize(np.pad(narrow, padding)), np.pad(wanted, padding))
