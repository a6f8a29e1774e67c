"""A profile's statistics are those of its samples: the same rate, cuts, strides and action mode."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

import robofeed
from robofeed.data.discovery import find_recordings
from robofeed.errors import UsageError
from robofeed.profile import load_profile
from robofeed.stats import cached, chunks, quantiles
from robofeed.stats.document import Document
from robofeed.stats.freshness import last_options, why_outdated
from robofeed.stats.options import Options
from tests.stats.data import compute, exact_quantile, noise, run_profile, write, write_all

RELATIVE = {"action_mode": "relative", "action_chunk": 4, "min_steps": 1}


def chunks_of(state, action, length, stride=1, stepwise=False):
    """Give [T, length, D], with the last dimension left absolute."""
    state, action, found = state.astype(float), action.astype(float), []
    for step in range(len(state)):
        rows = np.array([action[min(step + k * stride, len(action) - 1)] for k in range(length)])
        origins = np.vstack([state[step], rows[:-1]]) if stepwise else state[step][None]
        rows[:, :-1] -= origins[:, :-1]
        found.append(rows)
    return np.array(found)


def assert_summarises(summary, values):
    for name in ("mean", "std", "min", "max"):
        wanted = getattr(values, name)(axis=0)
        np.testing.assert_allclose(getattr(summary, name), wanted, rtol=1e-12, atol=1e-14)
    np.testing.assert_array_equal(summary.quantile(0.99), np.quantile(values, 0.99, axis=0))
    assert (summary.count == len(values)).all()


def outdated(settings):
    Path("lab.yaml").write_text(yaml.safe_dump({"output": "out", **settings}))
    profile = load_profile("lab.yaml")
    return why_outdated(profile, find_recordings(profile), by_content=True)


@pytest.mark.parametrize("mode", ["relative", "stepwise"])
@pytest.mark.parametrize("tight", [False, True])
def test_chunks_follow_the_rate_the_cuts_and_the_stride(mode, tight, monkeypatch):
    if tight:  # As on a long episode: a position at a time, and quantiles in several passes.
        monkeypatch.setattr(chunks, "_BLOCK_VALUES", 1)
        monkeypatch.setattr(cached, "_BLOCK_VALUES", 50)
        monkeypatch.setattr(quantiles, "IN_MEMORY_VALUES", 100)
    states, actions, efforts = (noise([60, 31], seed=seed) for seed in range(3))
    for number, arrays in enumerate(zip(states, actions, efforts, strict=True)):
        write(f"data/episode_{number}.hdf5", *arrays[:2], effort=arrays[2])
    kept = {"episode_0.hdf5": {"keep": [[3, 20], [30, 55]]}}
    Path("decisions.yaml").write_text(yaml.safe_dump({"version": 1, "episodes": kept}))
    sample = {**RELATIVE, "action_mode": mode, "rate": 15, "action_stride": 2, "absolute_dims": -1}
    settings = {"root": "data", "recipe": {"control_hz": 30}, "decisions": "decisions.yaml"}
    document = run_profile({**settings, "sample": sample}, options=Options(arrays=("effort",)))
    rows = [(0, np.s_[3:20:2]), (0, np.s_[30:55:2]), (1, np.s_[::2])]
    wanted = np.concatenate(
        [chunks_of(states[n][at], actions[n][at], 4, 2, mode == "stepwise") for n, at in rows]
    )
    for found in (document.datasets["data"], Document.load(Path("out/stats/stats.json")).mixture):
        assert_summarises(found.action, wanted.reshape(-1, 3))
        assert_summarises(found.action.positions, wanted)
        assert_summarises(found.state, np.vstack([states[n][at] for n, at in rows], dtype=float))
    own = document.datasets["data"]
    assert_summarises(
        own.arrays["effort"], np.vstack([efforts[n][at] for n, at in rows], dtype=float)
    )
    np.testing.assert_array_equal(own.action.positions.quantile(0.3), np.quantile(wanted, 0.3, 0))


def test_rotations_are_counted_as_rotations_and_delta_warns(caplog):
    poses, targets = (Rotation.random(20, rng=seed) for seed in range(2))
    write("data/episode_0.hdf5", poses.as_quat(), targets.as_quat())
    turn = {"rotation": {"from": "quat_xyzw", "to": "axis_angle"}}
    recipe = {"state": {"key": "observations/qpos", **turn}, "action": {"key": "action", **turn}}
    found = run_profile({"root": "data", "recipe": recipe, "sample": RELATIVE}).mixture
    ahead = np.minimum(np.arange(20) + 3, 19)
    wanted = (poses.inv() * targets[ahead]).as_rotvec()
    np.testing.assert_allclose(found.action.positions.std[3], wanted.std(axis=0), rtol=1e-12)
    assert "subtracts" not in caplog.text
    subtracted = compute("data", recipe, delta=True).action
    np.testing.assert_allclose(subtracted.mean, (targets.as_rotvec() - poses.as_rotvec()).mean(0))
    assert "subtracts the rotation 'action'" in caplog.text


def test_a_rotation_that_is_padded_with_zeros_is_refused():
    write("data/episode_0.hdf5", Rotation.random(9, rng=0).as_quat())
    state = {"key": "observations/qpos", "rotation": {"from": "quat_xyzw", "to": "6d"}}
    recipe = {"state": state, "action": {"from": "state", "shift": 1, "pad": "zero"}}
    document = run_profile({"root": "data", "recipe": recipe, "sample": RELATIVE})
    assert "episode_0.hdf5: in the action's 6d, row 8 is not a rotation" in document.missing["data"]


def test_a_mixture_pools_each_position_and_exports_follow():
    arrays = {name: (noise([n], seed=n)[0], noise([n])[0]) for name, n in (("a", 9), ("b", 14))}
    for name, pair in arrays.items():
        write(f"data/{name}/episode_0.hdf5", *pair)
    datasets = [{"path": "data/a", "weight": 3}, {"path": "data/b"}]
    sample = {**RELATIVE, "absolute_dims": [2]}
    settings = {"datasets": datasets, "weight_by": "step", "sample": sample}
    pooled = run_profile(settings, export="openpi").mixture.action
    a, b = (chunks_of(*pair, 4) for pair in arrays.values())
    np.testing.assert_allclose(pooled.positions.mean, 0.75 * a.mean(0) + 0.25 * b.mean(0))
    assert pooled.positions.quantile(0.9)[2, 1] == exact_quantile(
        [a[:, 2, 1], b[:, 2, 1]], [3, 1], 0.9
    )
    exported = json.loads(Path("out/stats/openpi/a/norm_stats.json").read_text())["norm_stats"]
    np.testing.assert_allclose(exported["actions"]["std"], a.std(axis=(0, 1)))
    own = robofeed.Normalizer.load("out/stats/stats.json", "action", dataset="b", per_position=True)
    np.testing.assert_allclose(own.normalize(b), (b - b.mean(0)) / b.std(0))
    with pytest.raises(UsageError, match="chunks of 4 rows"):
        own.normalize(b[:, :1])
    with pytest.raises(UsageError, match="for each position"):
        robofeed.Normalizer.load("out/stats/stats.json", "state", per_position=True)


def test_only_what_changes_the_numbers_outdates_them():
    write_all("data", noise([20, 20]), noise([20, 20], seed=1))
    recipe = {"control_hz": 30, "action": {"key": "action"}}
    kinded = {**recipe, "action": {"key": "action", "kind": "delta"}}
    plain = {"root": "data", "recipe": recipe}
    run_profile(plain)
    harmless = {"action_chunk": 7, "state_stride": 2, "image_fit": "pad", "normalize": "quantile"}
    assert outdated({**plain, "recipe": kinded, "sample": harmless}) is None
    for key, value in {"rate": 10, "action_mode": "relative", "action_stride": 2}.items():
        assert key in outdated({**plain, "sample": {key: value}})
    for sample in (RELATIVE, {"action_stride": 2}, {"rate": 10}):
        before = run_profile({**plain, "sample": sample}).mixture.action.std
        assert outdated({**plain, "sample": sample}) is None
        assert "recipe" in outdated({**plain, "recipe": kinded, "sample": sample})
        after = run_profile({**plain, "recipe": kinded, "sample": sample}).mixture.action.std
        assert (before != after).all()
    run_profile({**plain, "sample": RELATIVE})
    for key, value in {"action_chunk": 5, "absolute_dims": [0]}.items():
        assert key in outdated({**plain, "sample": {**RELATIVE, key: value}})


def test_a_decision_reads_only_its_episode_again(reads):
    write_all("data", noise([20, 20, 20]))
    settings = {"root": "data", "decisions": "decisions.yaml"}
    for keep, steps in (([[0, 10]], 50), ([[0, 5], [8, 20]], 57)):
        decided = {"version": 1, "episodes": {"episode_1.hdf5": {"keep": keep}}}
        Path("decisions.yaml").write_text(yaml.safe_dump(decided))
        reads.clear()
        assert outdated(settings)
        assert run_profile(settings).mixture.steps == steps
    assert reads == ["episode_1.hdf5"]


def test_flags_overrule_the_mode_without_touching_the_profiles_file(stats):
    write_all("data", noise([20]), noise([20], seed=1))
    run_profile({"root": "data"}, options=Options(delta=True, horizon=3))
    settings = {"root": "data", "sample": RELATIVE}
    assert outdated(settings)
    assert "delta" not in last_options(load_profile("lab.yaml"))
    run_profile(settings)
    longer = run_profile(settings, options=Options(horizon=6)).mixture
    assert longer.action.positions.mean.shape == (6, 3)
    assert outdated(settings) is None
    Path("d.yaml").write_text("version: 1\nepisodes: {episode_0.hdf5: {keep: [[0, 7]]}}")
    assert stats("data", "--decisions", "d.yaml", "--json")["mixture"]["steps"] == 7


def test_a_dimension_that_no_action_has_is_refused():
    write_all("data", noise([20]))
    with pytest.raises(UsageError, match="no dimension 13"):
        run_profile({"root": "data", "sample": {**RELATIVE, "absolute_dims": [2, 13]}})
