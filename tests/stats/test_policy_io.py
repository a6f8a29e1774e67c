"""`PolicyIO` gives a robot what the trainer saw, and undoes what was done to the actions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import robofeed
from robofeed.errors import DataError, UsageError
from robofeed.policy import PolicyIO
from tests.stats.data import noise, run_profile, write, write_all
from tests.stats.test_transforms import FORMS
from tests.support.aloha import padded_jpegs, write_dataset

STEPS, HZ = 26, 30
PLAIN = {"action_chunk": 3, "state_history": 1, "image_history": 1, "min_steps": 1}


def picture(step):
    rows, columns = np.indices((48, 80))
    waves = [np.sin(rows / 17 + columns / (23 + 5 * c) + step + c) for c in range(3)]
    return (128 + 90 * np.stack(waves, axis=2)).astype(np.uint8)


def record(rng, jpeg):
    """A position, a quaternion and a gripper; the action also has the base's displacement."""
    state, action = (
        np.hstack([rng.normal(size=(STEPS, 2)), Rotation.random(STEPS, rng=rng).as_quat(), rest])
        for rest in (rng.random((STEPS, 1)), rng.random((STEPS, 2)))
    )
    frames = np.stack([picture(step) for step in range(STEPS)])
    stored = padded_jpegs(frames) if jpeg else frames
    write("data/episode_0.hdf5", state, action, **{"observations/images/cam_high": stored})
    return state, action


def recipe(form):
    def pieces(key):
        turn = {"from": "quat_xyzw", "to": form}
        return [
            {"key": key, "columns": "0:2", "place": "right_position"},
            {"key": key, "columns": "2:6", "rotation": turn, "place": "right_rotation_6d"},
            {"key": key, "columns": 6, "kind": "gripper", "place": "right_gripper"},
        ]

    base = {"key": "action", "columns": 7, "kind": "delta", "place": "base_linear_velocity"}
    action = [*pieces("action"), base]
    return {"control_hz": HZ, "state": pieces("observations/qpos"), "action": action}


def converted(values, form):
    turns = FORMS[form](Rotation.from_quat(values[..., 2:6]))
    return np.concatenate([values[..., :2], turns, values[..., 6:]], axis=-1)


@pytest.mark.parametrize("seed", range(18))
def test_a_samples_action_comes_back_as_the_commands(seed):
    rng = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    state, action = record(rng, jpeg := any_of(True, False))
    form, space = list(FORMS)[seed // 3], any_of(None, None, "rdt128")
    sample = {
        "action_mode": ("absolute", "relative", "stepwise")[seed % 3],
        "absolute_dims": any_of([], [31 if space else 1]),
        "action_chunk": any_of(1, 3, 7),
        "state_history": any_of(1, 3),
        "rate": any_of(None, 10, 12),
        **{f"{what}_stride": any_of(1, 2, 3) for what in ("action", "state", "image")},
        "image_size": any_of(None, [24, 24], [30, 20], [20, 60]),
        "image_fit": any_of("stretch", "pad", "crop"),
        "normalize": any_of(None, "mean_std", "min_max", "quantile"),
    }
    settings = {"root": "data", "recipe": recipe(form), "space": space}
    run_profile({**settings, "sample": PLAIN | sample})
    samples, io = robofeed.Samples("lab.yaml"), PolicyIO.load("out")
    rate, stride = sample["rate"] or HZ, sample["action_stride"]
    assert (io.control_hz, io.action_hz) == (rate, rate / stride)
    rows = [row for step in range(STEPS) if (row := step * HZ // rate) < STEPS]
    edges = rows + [STEPS] * stride
    assert len(samples) == len(rows)
    for item in map(samples.__getitem__, range(6)):
        step, real = item["step"], item["action_time_mask"]
        raw, ahead = converted(state[rows[step]], form), range(step, len(rows), stride)
        wanted = converted(action[[rows[t] for t in ahead]], form)
        wanted[:, -1] = [action[edges[t] : edges[t + stride], -1].sum() for t in ahead]
        commands = io.actions(item["action"], raw)[real]
        np.testing.assert_allclose(commands, wanted[: len(real)], atol=2e-5)
        np.testing.assert_allclose(io.state(raw), item["state"][-1], atol=1e-5)
        frame = robofeed.open_dataset("data")[0].frame("cam_high", rows[step])
        error = np.abs(io.image("cam_high", frame).astype(int) - item["images"]["cam_high"][-1])
        assert error.mean() <= (1 if jpeg else 0)


def test_sharp_edges_of_a_jpeg_camera_are_shrunk_as_in_training():
    write_dataset(Path("data"), [6])
    run_profile({"root": "data", "sample": {**PLAIN, "image_size": 32, "image_fit": "pad"}})
    io, episode = PolicyIO.load("out"), robofeed.open_dataset("data")[0]
    for item in robofeed.Samples("lab.yaml"):
        ours = io.image("cam_high", episode.frame("cam_high", item["step"])).astype(int)
        assert np.abs(ours - item["images"]["cam_high"][0]).mean() < 1.5


def test_grey_and_depth_frames_come_as_in_a_sample_though_the_first_episode_lacks_them():
    rng = np.random.default_rng(0)
    grey = rng.integers(256, size=(4, 12, 20), dtype=np.uint8)
    cameras = {"mono": grey, "depth": grey.astype(np.uint16) * 9}
    arrays = {"state": rng.random((4, 2)), "action": rng.random((4, 2))}
    with robofeed.StoreWriter("data") as store:
        store.add_episode("blind", arrays)
        store.add_episode("seeing", arrays, cameras)
    named = {"cameras": {name: name for name in cameras}}
    run_profile({"root": "data", "recipe": named, "sample": {**PLAIN, "image_size": [6, 8]}})
    io = PolicyIO.load("out")
    sample = next(own for own in robofeed.Samples("lab.yaml") if own["episode"] == "seeing")
    for role, frames in cameras.items():
        for frame in (frames[sample["step"]], frames[sample["step"], ..., None]):
            seen = sample["images"][role][0]
            np.testing.assert_array_equal(io.image(role, frame), seen, strict=True)
    for wrong in (grey[0] / 1000, picture(0)):
        with pytest.raises(UsageError, match="depth as uint16"):
            io.image("depth", wrong)


def test_vectors_as_wide_as_the_space_come_back_as_wide():
    record(np.random.default_rng(0), jpeg=False)
    settings = {"root": "data", "recipe": recipe("6d"), "space": "rdt128"}
    run_profile({**settings, "sample": {**PLAIN, "action_mode": "relative"}})
    item = robofeed.Samples("lab.yaml", normalize="min_max")[0]
    episode, step = robofeed.open_mixture("lab.yaml")["data"][0], item["step"]
    io = PolicyIO.load("out", normalize="min_max")
    commands = io.actions(item["action"][None], episode.state[step][None])
    np.testing.assert_allclose(commands[0, 0], episode.action[step], atol=1e-6)


def test_robots_of_a_padded_mixture_are_told_apart():
    narrow = write_all("data/narrow", noise([9], 2), noise([9], 2, seed=1))
    write_all("data/wide", noise([9], 4))
    sample = {**PLAIN, "action_mode": "relative", "absolute_dims": [3], "normalize": "mean_std"}
    run_profile({"root": "data", "space": "pad", "sample": sample})
    with pytest.raises(UsageError, match="one of narrow, wide"):
        PolicyIO.load("out")
    io = PolicyIO.load("out", dataset="narrow")
    item = next(item for item in robofeed.Samples("lab.yaml") if item["dataset"] == "narrow")
    state = narrow[item["step"]]
    np.testing.assert_array_equal(io.state(state), item["state"][-1])
    wanted = noise([9], 2, seed=1)[0][item["step"]]
    np.testing.assert_allclose(io.actions(item["action"], state)[0], wanted, atol=1e-6)


@pytest.fixture
def io(caplog):
    record(np.random.default_rng(0), jpeg=False)
    sample = {**PLAIN, "action_mode": "relative"}
    run_profile({"root": "data", "recipe": recipe("quat_xyzw"), "sample": sample})
    return PolicyIO.load("out")


def test_wrong_inputs_are_refused(io):
    state, chunk = np.ones(7), np.ones((3, 8))
    for error, words, call in (
        (UsageError, "has 6 values, but this robot's has 7", lambda: io.state(np.ones(6))),
        (DataError, r"state is nan at \[0\]", lambda: io.state(state * np.nan)),
        (UsageError, "cam_high", lambda: io.image("cam_hgh", picture(0))),
        (UsageError, "float64", lambda: io.image("cam_high", picture(0) / 255)),
        (UsageError, r"\[3, 48, 80\]", lambda: io.image("cam_high", picture(0).transpose(2, 0, 1))),
        (UsageError, "rows, 8", lambda: io.actions(np.ones((3, 32)), state)),
        (UsageError, "without its history", lambda: io.actions(chunk, np.ones((3, 7)))),
        (DataError, "prediction is inf", lambda: io.actions(chunk * np.inf, state)),
        (DataError, "rotation of length zero", lambda: io.actions(chunk * 0, state)),
        (DataError, r"no policy\.json", lambda: PolicyIO.load("data")),
    ):
        with pytest.raises(error, match=words):
            call()


def test_a_quaternion_gets_the_sign_that_training_saw(io):
    recorded = robofeed.open_dataset("data")[0].state
    assert (recorded[:, 5] < 0).any()
    seen = robofeed.open_mixture("lab.yaml")["data"][0].state
    np.testing.assert_allclose(io.state(recorded), seen, atol=1e-6)


def test_a_recipes_conversions_are_pointed_out(io, caplog):
    assert "converts" not in caplog.text
    run_profile({"root": "data", "recipe": recipe("6d")})
    PolicyIO.load("out")
    assert "converts observations/qpos, action" in caplog.text


def test_it_is_pointed_out_that_only_the_trainer_knows_its_normalize(io, caplog):
    for given, warns in ((None, True), (False, False), ("mean_std", False)):
        caplog.clear()
        PolicyIO.load("out", normalize=given)
        assert ("normalises nothing" in caplog.text) == warns


def test_statistics_of_other_actions_are_refused(io):
    file = Path("out/stats/policy.json")
    content = json.loads(file.read_text())
    content["sample"]["action_mode"] = "stepwise"
    file.write_text(json.dumps(content))
    with pytest.raises(DataError, match="action_mode"):
        PolicyIO.load("out", normalize="quantile")


def test_a_run_without_the_file_asks_its_recordings():
    state, action = record(np.random.default_rng(0), jpeg=False)
    run_profile({"root": str(Path("data").absolute()), "sample": PLAIN})
    (run := Path("out/training/20260114-093012")).mkdir(parents=True)
    (run / "run.json").write_text("{}")
    shutil.copy("lab.yaml", run / "profile.yaml")
    shutil.copy("out/stats/stats.json", run)

    def check():
        io = PolicyIO.load(run, normalize="mean_std")
        np.testing.assert_allclose(io.state(state), (state - state.mean(0)) / state.std(0), 0, 1e-5)
        np.testing.assert_allclose(io.actions(np.zeros((1, 8)), state[0])[0], action.mean(0))

    check()
    shutil.rmtree("data")
    with pytest.raises(DataError, match=r"(?s)no policy\.json, and its recordings.*copy only"):
        PolicyIO.load(run)
    shutil.copy("out/stats/policy.json", run)
    check()


@pytest.mark.slow
def test_two_files_are_enough_with_neither_torch_nor_prefect(io):
    Path("robot").mkdir()
    for name in ("policy.json", "stats.json"):
        shutil.move(f"out/stats/{name}", "robot")
    shutil.rmtree("data")
    shutil.rmtree("out")
    script = """
import sys, numpy as np, robofeed
io = robofeed.PolicyIO.load("robot", normalize="quantile")
io.state(np.ones(7)), io.image("cam_high", np.zeros((8, 8, 3), "u1"))
assert io.actions(np.ones((3, 8)), np.ones(7)).shape == (3, 8)
assert not {"torch", "prefect"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
