"""What `inspect` says and draws, and the command lines of `inspect` and `check`."""

import json
import logging
import signal
import tracemalloc

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal
from PIL import Image

from robofeed import open_dataset
from robofeed.cli import main
from robofeed.data.discovery import find_recordings
from robofeed.feed.buffer.refill import Refill
from robofeed.inspection import describe, inspect_datasets
from robofeed.profile import load_profile
from tests.support import aloha, hdf5_layouts
from tests.support.any_format import KEYS, STEPS, WRITERS, episode
from tests.support.cards import card


@pytest.fixture
def run(capsys):
    """Run a command line here, and give its status, stdout and stderr."""
    log, terminate = logging.getLogger("robofeed"), signal.getsignal(signal.SIGTERM)
    before = log.handlers[:], log.propagate, log.level
    yield lambda *words: (main([str(word) for word in words]), *capsys.readouterr())
    log.handlers, log.propagate = before[:2]
    log.setLevel(before[2])
    signal.signal(signal.SIGTERM, terminate)


@pytest.fixture
def inspect(run):
    def one_dataset(*words, status=0):
        found, out, _ = run("inspect", "--json", *words)
        assert found == status
        (record,) = json.loads(out)["datasets"]
        return record

    return one_dataset


@pytest.mark.parametrize(
    ("writer", "format", "codec"),
    [
        ("aloha", "hdf5", "jpeg"),
        ("robomimic", "hdf5", "raw"),
        ("rlds", "rlds", "jpeg"),
        ("lerobot", "lerobot", "h264"),
        ("lerobot-images", "lerobot", "png"),
        ("vla", "vla", "ffv1"),
        ("lmdb", "lmdb", "jpeg"),
        ("store", "store", "jpeg"),
    ],
)
def test_every_format(tmp_path, inspect, writer, format, codec):
    WRITERS[writer](tmp_path / "data", [episode(number) for number in range(3)])
    record, keys = inspect(tmp_path / "data"), KEYS[writer]
    assert format in record["format"]
    assert (record["episodes"], record["steps"], record["complete"]) == (3, 3 * STEPS, True)
    assert record["state"] == {"keys": [keys.state], "width": 4}
    assert record["arrays"][keys.action] == {"shape": [STEPS, 4], "dtype": "float32"}
    assert record["instruction"] == "task 0"
    (camera,) = record["cameras"]
    described = [camera[name] for name in ("key", "codec", "height", "width")]
    assert described == [keys.frames, codec, 48, 64]
    on_disk = sum(file.stat().st_size for file in (tmp_path / "data").rglob("*") if file.is_file())
    assert 0.7 * on_disk < record["bytes"] <= on_disk  # The rest is metadata, not episodes.


def test_colour_and_orientation_are_assumed_until_a_recipe_says(tmp_path, run):
    aloha.write_dataset(tmp_path, (4, 9, 5))
    status, out, _ = run("inspect", tmp_path)
    assert status == 0
    assert "18 (4 to 9, median 5)" in out
    assert "bgr (assumed)  upright (assumed)" in out
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(
        "{channel_order: rgb, control_hz: 25, min_steps: 5, cameras: {top: cam_high}}"
    )
    out = run("inspect", tmp_path, "--recipe", recipe)[1]
    for words in (
        "rgb (by the recipe)  upright (assumed)",
        "cam_high as top",
        "25 Hz",
        str(recipe),
    ):
        assert words in out
    assert "2; the recipe drops 1 more" in out
    assert "The recipe in force" in out and "A recipe to edit" not in out


def test_a_fitting_catalogue_recipe_is_named(tmp_path, inspect):
    aloha.write_dataset(tmp_path, (4,), cameras=("cam_high", "cam_left_wrist", "cam_right_wrist"))
    record = inspect(tmp_path)
    assert "rdt/agilex" in record["fitting_recipes"]
    assert record["starter_recipe"] is None


def test_the_recipe_to_edit_works_as_printed(tmp_path, run):
    arrays = {
        "arm: joints #1": np.ones((5, 3)),
        "yes/command": np.zeros((5, 2)),
        "heat": np.ones(5),
    }
    hdf5_layouts.write_file(tmp_path / "a.h5", {**arrays, "on": hdf5_layouts.cards(5)})
    printed = run("inspect", tmp_path)[1].partition("--recipe FILE\n")[2]
    (tmp_path / "mine.yaml").write_text(printed)
    (opened,) = open_dataset(tmp_path, tmp_path / "mine.yaml")
    assert_array_equal(opened.state, arrays["arm: joints #1"])
    assert_array_equal(opened.action, arrays["yes/command"])
    assert opened.cameras == ["on"]
    assert "#  - heat" in printed


def test_the_recipe_to_edit_passes_over_no_flag_or_count(tmp_path, inspect):
    arrays = {"joints": np.ones((5, 3)), "grip_mm": np.full(5, 40.0), "cmd/arm": np.ones((5, 3))}
    flags = {"cmd/grip": np.ones(5, bool), "cmd/mode": np.arange(5)}
    hdf5_layouts.write_file(tmp_path / "a.h5", arrays | flags)
    printed = inspect(tmp_path)["starter_recipe"]
    (opened,) = open_dataset(tmp_path, yaml.safe_load(printed))
    assert (sorted(opened.state[0]), opened.action[0].tolist()) == ([1, 1, 1, 40], [1, 1, 1, 1])
    assert "#  - cmd/mode" in printed


def test_the_recipe_to_edit_keeps_a_layout_s_shift(tmp_path, inspect):
    joints = hdf5_layouts.write_robotwin(tmp_path)["joint_action/vector"]
    (opened,) = open_dataset(tmp_path, yaml.safe_load(inspect(tmp_path)["starter_recipe"]))
    assert_array_equal(opened.action, joints[1:])


def test_a_damaged_file_is_named_and_the_rest_described(tmp_path, inspect):
    aloha.write_dataset(tmp_path, (4, 9, 5))
    aloha.truncate(tmp_path / "episode_0.hdf5")
    record = inspect(tmp_path, status=1)
    assert (record["episodes"], record["unreadable_episodes"], record["steps"]) == (2, 1, 14)
    assert record["example_episode"] == {"id": "episode_1.hdf5", "steps": 9}
    assert "episode_0.hdf5: the file is truncated" in record["faults"][0]["message"]


def test_a_recipe_that_does_not_fit_leaves_the_keys_to_be_seen(tmp_path, inspect):
    aloha.write_dataset(tmp_path, (4,))
    (tmp_path / "mine.yaml").write_text("{state: joints, cameras: {top: roof}}")
    record = inspect(tmp_path, "--recipe", tmp_path / "mine.yaml", status=1)
    assert "observations/qpos" in record["arrays"]
    assert (record["state"], record["action"]["width"]) == (None, 14)
    assert len(record["faults"]) == 2


def test_an_incomplete_store(tmp_path, inspect):
    WRITERS["store"](tmp_path / "store", [episode(0)])
    manifest = tmp_path / "store" / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "published": None}))
    record = inspect(manifest.parent)
    assert (record["complete"], record["episodes"]) == (False, 1)


def test_a_folder_of_datasets_and_the_format_flag(tmp_path, run, inspect):
    WRITERS["rlds"](tmp_path / "one", [episode(0)])
    hdf5_layouts.write_robomimic(tmp_path / "two" / "a.h5", masks={"train": ["demo_0", "demo_2"]})
    records = json.loads(run("inspect", tmp_path, "--json")[1])["datasets"]
    assert [(r["name"], r["splits"]) for r in records] == [
        ("one", {"train": 1}),
        ("two", {"train": 2}),
    ]
    assert inspect(tmp_path, "--format", "hdf5")["control_hz"] == 20


def test_users_text_stays_text(tmp_path, run):
    text = "[bold]lift[/x] $\\frac{$ 杯\x1b[2J\nErrors"
    recorded = {**episode(0), "instruction": text}
    recorded["action"][1] = np.nan
    WRITERS["aloha"](tmp_path / "[red]\x1b", [recorded])
    status, out, _ = run("inspect", tmp_path, "--preview", tmp_path / "sheet.png")
    assert status == 0
    assert '"[bold]lift[/x] $\\frac{$ 杯\\x1b[2J\\nErrors"' in out
    assert "\x1b" not in out + run("check", tmp_path)[1]
    assert json.loads(run("inspect", tmp_path, "--json")[1])["datasets"][0]["instruction"] == text


@pytest.mark.parametrize("write", [hdf5_layouts.write_libero, hdf5_layouts.write_agilex])
def test_the_preview_shows_frames_upright_and_in_true_colour(tmp_path, run, write):
    write(tmp_path / "a.hdf5")
    assert run("inspect", tmp_path, "--preview", tmp_path / "out" / "sheet.png")[0] == 0
    sheet = np.asarray(Image.open(tmp_path / "out" / "sheet.png").convert("RGB")).astype(int)
    red, blue = (np.abs(sheet - colour).max(axis=2) < 25 for colour in card(0)[0, [0, -1]])
    top, left = np.argwhere(red)[0]
    assert np.flatnonzero(blue[top + 10])[0] > left
    assert red[top + 10, left + 10] and sheet[top + 90, left + 10].max() < 30  # Black is below.


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["inspect", "nowhere"], 1, "no such file or folder"),
        (["check", "nowhere"], 1, "no such file or folder"),
        (["inspect", ".", "--preview", "episode_0.hdf5"], 2, "a preview is a picture"),
        (["check", ".", "--exclude_list", "episode_0.hdf5"], 2, "is a YAML file"),
        (["check", ".", "--format", "hdf"], 2, "Did you mean 'hdf5'"),
        (["inspect", ".", "--recipe", "rdt/agilx"], 2, "rdt/agilex"),
    ],
)
def test_bad_usage_gives_one_message(tmp_path, run, monkeypatch, words, status, message):
    aloha.write_dataset(tmp_path, (4,))
    monkeypatch.chdir(tmp_path)
    found, out, err = run(*words)
    assert (found, out) == (status, "")
    assert message in err and "Fix:" in err


def test_check_fails_on_errors_and_not_on_warnings(tmp_path, run):
    episodes = [episode(0), episode(0), episode(2)]
    WRITERS["aloha"](tmp_path / "data", episodes)
    status, out, _ = run("check", tmp_path / "data")
    assert (status, out.splitlines()[-1]) == (0, "3 episodes checked: 0 errors, 1 warning.")
    episodes[2]["action"][3, 1] = np.nan
    WRITERS["aloha"](tmp_path / "data", episodes)
    listed = tmp_path / "bad.yaml"
    status, out, _ = run("check", tmp_path / "data", "--json", "--quick", "--exclude-list", listed)
    (record,) = json.loads(out)["datasets"]
    assert status == 1
    assert [(f["episode"], f["key"], f["step"]) for f in record["errors"]] == [
        ("episode_2.hdf5", "action", 3)
    ]
    assert [finding["kind"] for finding in record["warnings"]] == ["duplicate"]
    assert yaml.safe_load(listed.read_text()) == {"exclude": ["data/episode_2.hdf5"]}


def test_memory_does_not_grow_with_the_pixels(tmp_path):
    frames = np.broadcast_to(card(1, 240, 320), (200, 240, 320, 3))
    arrays = {**aloha.episode_arrays(0, 200), "observations/images/top": frames}
    hdf5_layouts.write_file(tmp_path / "a.hdf5", arrays)
    list(inspect_datasets(tmp_path))  # Loads the modules and the catalogue.
    tracemalloc.start()
    try:
        (overview,) = inspect_datasets(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < frames.nbytes / 50
    finally:
        tracemalloc.stop()
    assert overview.example.cameras[0].camera.height == 240


def test_the_public_datasets(shared_data, expected, run):
    status, out, _ = run("inspect", shared_data, "--json")
    found = {r["name"]: (r["episodes"], r["steps"]) for r in json.loads(out)["datasets"]}
    assert status == 0
    for name, entry in expected.items():
        assert found[name] == (entry["episodes"], entry["steps"])


def test_a_buffer(tmp_path, run):
    aloha.write_dataset(tmp_path / "data")
    (tmp_path / "p.yaml").write_text(
        "{root: data, output: out, buffer: {num_chunks: 2, chunk_size: 3}}"
    )
    profile = load_profile(tmp_path / "p.yaml")
    with Refill(profile, n_workers=1) as refill:
        refill.add(*find_recordings(profile))
        refill.open()
    status, out, _ = run("inspect", profile.buffer_folder)
    assert status == 0 and "0 of 6" in out
    assert json.loads(run("inspect", profile.buffer_folder, "--json")[1])["slots"] == 6


def test_groups_that_look_like_episodes_get_a_recipe_that_makes_them_so(tmp_path):
    take = {"arm_0/qpos": np.ones((5, 3)), "arm_1/qpos": np.ones((5, 3)), "cmd": np.ones((5, 2))}
    places = ("day1/take_0", "day1/take_1", "day12/take_0")
    arrays = {f"{place}/{key}": rows for place in places for key, rows in take.items()}
    hdf5_layouts.write_file(tmp_path / "nested.h5", {**arrays, "day1/calibration": np.eye(4)})
    hdf5_layouts.write_file(tmp_path / "single.h5", {**take, "arm_2/qpos": take["cmd"]})
    (nested,), (single,) = (inspect_datasets(tmp_path / f"{n}.h5") for n in ("nested", "single"))
    assert '`episodes: "day*/take_*"` in a recipe' in describe(nested)
    assert single.example.episode_groups is None
    dataset = open_dataset(tmp_path / "nested.h5", yaml.safe_load(nested.example.starter_recipe))
    assert [(e.state.shape, e.action.shape) for e in dataset] == [((5, 6), (5, 2))] * 3


@pytest.mark.parametrize(
    ("arrays", "widths"),
    [
        ({"q": np.ones((5, 3)), "u": np.ones((5, 2))}, (3, 2)),
        ({"theta": np.ones((5, 3)), "reward": np.ones(5)}, (3, 3)),
        ({"joints": np.ones((5, 3)), "marker_pos": np.full((5, 3), np.nan)}, (3, 3)),
        ({"pos": np.ones((5, 3)), "cmd": np.ones((5, 2)), "cam": hdf5_layouts.cards(2)}, (3, 2)),
        (
            {f"{t}/{k}": np.ones((n, 2)) for t, n in (("pour", 5), ("wipe", 9)) for k in "qu"},
            (2, 2),
        ),
    ],
)
def test_the_printed_recipe_works_and_marks_its_guesses(tmp_path, run, arrays, widths):
    hdf5_layouts.write_file(tmp_path / "data" / "a.h5", arrays)
    printed = run("inspect", tmp_path / "data")[1].partition("--recipe FILE\n")[2]
    (recipe := tmp_path / "mine.yaml").write_text(printed)
    assert printed.count("# guessed") >= 2
    for opened in open_dataset(tmp_path / "data", recipe):
        assert (opened.state.shape[1], opened.action.shape[1]) == widths
        assert [opened.frame(camera, 0) for camera in opened.cameras] == []
    assert run("stats", tmp_path / "data", "--recipe", recipe, "--json")[0] == 0


def test_the_names_of_columns_are_shown(tmp_path):
    aloha.write_dataset(tmp_path, (3,), width=2, cameras=())
    recipe = {"state": {"key": "observations/qpos", "names": ["waist", "elbow"]}}
    (overview,) = inspect_datasets(tmp_path, recipe=recipe)
    assert list(overview.record()["state"]["names"]) == ["waist", "elbow"]
    assert "waist, elbow" in describe(overview)
