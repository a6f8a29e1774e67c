import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.stats.data import noise, run_profile, write, write_all
from tests.support import aloha

TRAINERS = ["rdt", "act", "openpi", "lerobot", "openvla", "octo"]


def read(file):
    return json.loads(Path(file).read_text())


def check(entry, values, **levels):
    for name in {"mean", "std", "min", "max"} & entry.keys():
        assert_allclose(entry[name], getattr(values, name)(0), rtol=1e-12)
    for name, level in levels.items():
        assert_array_equal(entry[name], np.quantile(values, level, 0))


@pytest.fixture
def recorded():
    states, actions = noise((30, 20)), noise((30, 20), seed=1)
    for state in states:
        state[:, 2] = 1
    return write_all("d", states, actions), np.concatenate(actions).astype("f8")


def test_rdt_takes_all_hdf5_below_a_path_as_agilex(stats):
    states = noise((130, 140, 20), 14)
    for state in states:
        state[:10], state[::3, 0], state[:, 1] = 0, 0, 1e-9 * state[:, 1]
    write_all("d/fold", states[:1])
    write_all("d/pour", states[1:])
    stats("d", "--hdf5-dataset", "--save_path", "stat.json")
    kept = np.concatenate([state[9:] for state in states[:2]]).astype("f8")
    vectors = np.zeros((len(kept), 128))
    vectors[:, [*range(50, 56), 60, *range(6), 10]] = kept
    vectors[:, [60, 10]] /= 4.7908, 4.7888
    z, steps = np.where(np.abs(vectors) > 1e-8, vectors, 0), len(kept)
    n = np.maximum(np.count_nonzero(z, 0), 1)
    ((name, entry),) = read("stat.json").items()
    assert name == entry["dataset_name"] == "agilex"
    std = np.sqrt((z**2).sum(0) / n - (z.sum(0) / steps) ** 2 * steps / n)
    assert_allclose(entry["state_std"], std, rtol=1e-9)
    for measure in ("mean", "min", "max"):
        assert_allclose(entry[f"state_{measure}"], getattr(vectors, measure)(0), rtol=1e-9)


def test_rdt_keeps_other_entries_and_can_skip(stats, recorded, reads):
    others = {name: {"state_mean": [7], "state_std": [float("inf")]} for name in ("other", "d")}
    Path("stat.json").write_text(json.dumps(others))
    assert "Skipped d" in stats("d", "--save_path", "stat.json", "--skip_exist").err
    assert read("stat.json") == others and not reads
    assert "RDT's has 128" in stats("d", "--save_path", "stat.json").err
    assert read("stat.json")["other"] == others["other"]
    assert_allclose(read("stat.json")["d"]["state_mean"], recorded[0].mean(0))


def test_rdts_flags_leave_a_profiles_own_statistics_alone():
    write_all("d", noise([130], 14))
    run_profile({"root": "d"})
    before = read("out/stats/stats.json")
    run_profile({"root": "d"}, export="rdt", hdf5_dataset=True)
    assert len(read("out/stats/rdt/dataset_stat.json")["agilex"]["state_std"]) == 128
    assert read("out/stats/stats.json") == before


def test_act(stats, recorded):
    write("d/episode_2.hdf5", np.full((5, 3), np.nan))
    stats("d", "--export", "act", "--on_error", "skip")
    data = Path("dataset_stats.pkl").read_bytes()
    entry = pickle.loads(data)  # noqa: S301
    for name, values in zip(("qpos", "action"), recorded, strict=True):
        assert_allclose(entry[f"{name}_mean"], values.mean(0), rtol=1e-6)
        assert_allclose(entry[f"{name}_std"], values.std(0, ddof=1).clip(0.01), rtol=1e-6)
    assert_array_equal(entry["example_qpos"], recorded[0][30:])
    assert {values.dtype.name for values in entry.values()} == {"float32"}
    assert b"numpy._core" not in data, "NumPy 1 has no such module"


def test_openpi(stats, recorded):
    stats("d", "--export", "openpi", "--delta", "--out", "assets/")
    entry = read("assets/norm_stats.json")["norm_stats"]
    assert list(entry) == ["state", "actions"]
    assert list(entry["state"]) == ["mean", "std", "q01", "q99"]
    check(entry["state"], recorded[0], q01=0.01, q99=0.99)
    check(entry["actions"], recorded[1] - recorded[0], q01=0.01, q99=0.99)


def test_lerobot(stats):
    (arrays,) = aloha.write_dataset(Path("d"), [12])
    stats("d", "--export", "lerobot")
    entry = read("stats.json")
    assert list(entry) == ["observation.state", "action", "observation.images.cam_high"]
    check(entry["action"], arrays["action"].astype("f8"), q01=0.01, q10=0.1, q50=0.5, q90=0.9)
    image = entry["observation.images.cam_high"]
    assert entry["action"]["count"] == image.pop("count") == [12]
    assert {np.shape(values) for values in image.values()} == {(3, 1, 1)} and len(image) == 9


def test_lerobot_agrees_with_a_publishers_file(stats, shared_data):
    stats(shared_data / "franka_lerobot_v21", "--export", "lerobot")
    ours, theirs = read("stats.json"), read(shared_data / "franka_lerobot_v21/meta/stats.json")
    assert "video.ego_view" in ours
    for key in (key for key in theirs if key.startswith(("state.", "action."))):
        for measure in ("mean", "std"):
            assert_allclose(ours[key][measure], theirs[key][measure], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("trainer", "letter"), [("openvla", "q"), ("octo", "p")])
def test_openvla_and_octo(stats, recorded, trainer, letter):
    stats("d", "--export", trainer, "--absolute", 2)
    content = read("dataset_statistics.json")
    entry = content["d"] if trainer == "openvla" else content
    for name, values in zip(("proprio", "action"), recorded, strict=True):
        check(entry[name], values, **{f"{letter}01": 0.01, f"{letter}99": 0.99})
    assert entry["action"]["mask"] == [True, True, False]
    assert (entry["num_transitions"], entry["num_trajectories"]) == (50, 2)


def test_several_datasets_each_get_a_file_beside_the_mixtures(stats):
    a, b = write_all("d/a", noise([30])), write_all("d/b", noise([10], seed=1))
    stats("d", "--export", "openpi")
    for folder, values in (("a", a), ("b", b), (".", np.concatenate([a, b]))):
        check(read(f"{folder}/norm_stats.json")["norm_stats"]["state"], values)
    stats("d", "--export", "octo")
    assert list(read("dataset_statistics.json")) == ["a", "b"]


def test_a_file_is_replaced_only_by_its_own_kind(stats, recorded):
    kinds = {"ours": [], **{trainer: ["--export", trainer] for trainer in TRAINERS}}
    for name, flags in kinds.items():
        stats("d", *flags, "--out", name)
        stats("d", *flags, "--out", name)
    foreign = {"text": "notes", "list": "[1]", "info": '{"fps": 30}', "nested": '{"a": {"b": 1}}'}
    for name, text in foreign.items():
        Path(name).write_text(text)
    for file in [*kinds, *foreign, "d/episode_0.hdf5"]:
        before = Path(file).read_bytes()
        for flags in (flags for name, flags in kinds.items() if name != file):
            assert "left as it is" in stats("d", *flags, "--out", file, status=1).err
        assert "left as it is" in stats("d", "--report", file, status=1).err
        assert Path(file).read_bytes() == before


def test_an_export_does_not_land_in_the_dataset_unasked(stats, recorded, monkeypatch):
    monkeypatch.chdir("d")
    assert "--out" in stats(".", "--export", "act", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--export", "openpie"], "Did you mean 'openpi'"),
        (["--export", "act", "--save_path", "x"], "only one"),
        (["--export", "act", "--skip_exist"], "none can be skipped"),
    ],
)
def test_flags_that_do_not_go_together(stats, flags, message):
    assert message in stats("d", *flags, status=2).err


def test_openvla_without_a_mask_says_so(stats, recorded):
    assert "`--absolute 2`" in stats("d", "--export", "openvla").err
    assert "action.mask" not in stats("d", "--export", "openvla", "--absolute", 2).err
