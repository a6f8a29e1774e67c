"""The names of columns and each step's instruction, from a file to reports, exports and feeds."""

import json
import re

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

from robofeed import (
    DataError,
    UsageError,
    check_dataset,
    compute_stats,
    convert_dataset,
    open_dataset,
)
from robofeed.cli import main
from robofeed.feed.buffer import rdt_record, record
from robofeed.feed.samples import MixtureSamples
from robofeed.feed.windows import Windows
from robofeed.formats.store import copying
from robofeed.formats.writing import TARGETS
from robofeed.profile import load_profile
from tests.formats.test_lerobot import V2_ROWS, rewrite, with_column
from tests.support import hdf5_layouts, lerobot

STATE = "observation.state"
JOINTS = ("waist", "shoulder", "elbow", "wrist", "roll", "gripper")


def write_arm(folder, order=JOINTS):
    """Joint j is near 10 × j, and the gripper never moves. Episode 1 changes task at step 3."""
    episodes = [lerobot.episode(number, 6) for number in range(2)]
    for episode in episodes:
        state = (episode[STATE] * (np.arange(6) < 5) + 10 * np.arange(6)).astype(np.float32)
        episode[STATE] = state[:, [JOINTS.index(name) for name in order]]
    lerobot.write_episodes(folder, episodes, frames="image")
    lerobot.edit_features(folder, {STATE: {"names": order}, "action": {"names": JOINTS}})
    rewrite(folder / V2_ROWS.format(1), with_column("task_index", [1, 1, 1, 0, 0, 0]))
    return folder


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    write_arm(folder / "monday")
    write_arm(folder / "tuesday", sorted(JOINTS))
    return folder


def profile_of(folder, tmp_path, **settings):
    sample = {"min_steps": 1, "action_chunk": 2, "image_history": 1}
    return {"root": str(folder), "output": str(tmp_path / "out"), "sample": sample, **settings}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"motors": JOINTS}, JOINTS),
        ([JOINTS], JOINTS),
        ({name: JOINTS.index(name) for name in sorted(JOINTS)}, JOINTS),
        ({"l": [*"abc"], "r": [*"abc"]}, ("l_a", "l_b", "l_c", "r_a", "r_b", "r_c")),
        (["state"], None),
    ],
)
def test_each_form_of_names_is_read(tmp_path, names, expected):
    lerobot.write_dataset(tmp_path, (2,), frames="image")
    lerobot.edit_features(tmp_path, {STATE: {"names": names}})
    episode = open_dataset(tmp_path)[0]
    assert (episode.state_names, episode.action_names) == (expected, None)


def test_modality_json_names_columns_that_have_no_names(tmp_path):
    lerobot.write_dataset(tmp_path, (2,), frames="image")
    slices = {"arm": {"start": 0, "end": 4}, "grip": {"start": 5, "end": 6}}
    lerobot.write_lines(tmp_path / "meta/modality.json", [{"action": slices}])
    names = ("arm_0", "arm_1", "arm_2", "arm_3", "action_4", "grip")
    assert open_dataset(tmp_path)[0].action_names == names


def test_a_recipe_picks_and_gives_names(days):
    state = [{"key": STATE, "columns": ["gripper", 0], "place": "right_arm_joints"}]
    state += [{"key": "action", "columns": "0:2", "names": ["x", "y"], "place": "left_arm_joints"}]
    plain, episode = (open_dataset(days / "tuesday", r)[0] for r in (None, {"state": state}))
    assert episode.state_names == ("gripper", "elbow", "x", "y")
    assert_array_equal(episode.state[:, :2], plain.state[:, [1, 0]])
    placed = open_dataset(days / "tuesday", {"state": state}, "rdt128")[0].state_names
    assert (placed[:3], placed[50:52], len(placed)) == (("gripper", "elbow", ""), ("x", "y"), 128)


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        ({"key": STATE, "columns": "elbo"}, "(?s)no column 'elbo'.*Did you mean 'elbow'"),
        ({"key": "index", "columns": "elbow"}, "those of 'index' have no names"),
        ({"key": STATE, "names": ["a"]}, "1 names for 6 columns"),
    ],
)
def test_names_that_do_not_fit_are_refused(days, piece, message):
    with pytest.raises(DataError, match=message):
        _ = open_dataset(days / "monday", {"state": piece})[0].state


@pytest.mark.parametrize("to", ["store", *TARGETS])
def test_names_and_instructions_survive_every_conversion(days, tmp_path, to):
    (done,) = convert_dataset(days / "tuesday", tmp_path / "out", to, verify=True, n_workers=1)[
        "datasets"
    ]
    episode = open_dataset(tmp_path / "out")[1]
    assert (episode.state_names, episode.action_names) == (tuple(sorted(JOINTS)), JOINTS)
    if to == "step-lmdb":
        assert any("holds only the first instruction" in note for note in done["notes"])
    else:
        assert episode.instructions == ("task 1",) * 3 + ("task 0",) * 3


def test_instructions_follow_the_timeline_and_fill_gaps(tmp_path):
    arrays = {"observations/qpos": np.eye(4), "action": np.eye(4)}
    hdf5_layouts.write_file(
        tmp_path / "a.hdf5", arrays | {"said": np.array([b"a", b"b", b"", b"c"])}
    )
    recipe = {"instruction": "said", "action": {"key": "action", "shift": -1}}
    episode = open_dataset(tmp_path, recipe)[0]
    assert (episode.instruction, episode.instructions) == ("b", ("b", "b", "c"))
    assert open_dataset(tmp_path, {"instruction": {"text": "x"}})[0].instructions == ("x",) * 4


def test_statistics_reports_and_checks_say_names(days, tmp_path, capsys):
    report, out = tmp_path / "report.html", tmp_path / "stats.json"
    assert main(["stats", str(days / "monday"), "--report", str(report), "--out", str(out)]) == 0
    said = "".join(capsys.readouterr())
    assert "state[elbow]" in said and "state[gripper]: constant" in said
    assert "elbow" in report.read_text()
    assert json.loads(out.read_text())["datasets"]["monday"]["state"]["names"] == list(JOINTS)
    warnings = check_dataset(days / "monday", quick=True)["datasets"][0]["warnings"]
    assert "no movement in gripper in any episode" in [warning["message"] for warning in warnings]


def test_different_orders_are_never_mixed_and_the_printed_recipe_mends_it(days, tmp_path, capsys):
    out, sources = tmp_path / "stats.json", [days / "monday", days / "tuesday"]
    assert main(["stats", str(days), "--out", str(out)]) == 0
    assert json.loads(out.read_text())["mixture"] is None
    line = re.search(r"`(state: .*)`", capsys.readouterr().err)[1]
    with pytest.raises(UsageError, match=re.escape(line)):
        convert_dataset(sources, tmp_path / "merged", "lerobot")
    with pytest.raises(DataError, match="in a different order"):
        compute_stats([open_dataset(source)[0] for source in sources])

    (recipe := tmp_path / "recipe.yaml").write_text(line)
    assert main(["stats", str(days), "--out", str(out), "--recipe", str(recipe)]) == 0
    mixture = json.loads(out.read_text())["mixture"]["state"]
    assert mixture["names"] == list(JOINTS) and max(mixture["std"]) < 2
    convert_dataset(sources, tmp_path / "merged", "lerobot", recipe=[None, yaml.safe_load(line)])
    merged = open_dataset(tmp_path / "merged")
    assert_array_equal(merged[2].state, merged[0].state)
    assert merged[2].state_names == JOINTS


def test_a_delta_of_columns_in_different_orders_is_refused(days):
    assert abs(compute_stats(open_dataset(days / "monday"), delta=True).action.mean[0]) < 2
    with pytest.raises(UsageError, match="'waist' is column 0 in the action, and column 4"):
        compute_stats(open_dataset(days / "tuesday"), delta=True)


def test_a_feed_warns_of_different_orders(days, tmp_path, caplog):
    MixtureSamples(load_profile(profile_of(days, tmp_path, feed="source")), False, 0, None)
    assert "'waist' is column 0 in monday, and column 4 in tuesday" in caplog.text


def test_corrected_names_reach_the_cache_and_the_store(tmp_path):
    source, recipe = write_arm(tmp_path / "arm"), {"state": {"key": STATE, "columns": "waist"}}
    for names, mean in ((JOINTS, 0), (JOINTS[::-1], 50)):
        lerobot.edit_features(source, {STATE: {"names": names}})
        assert compute_stats(open_dataset(source, recipe)).state.mean == pytest.approx(mean, abs=1)
        convert_dataset(source, tmp_path / "store", n_workers=1)
        assert [e.state_names for e in open_dataset(tmp_path / "store")] == [names] * 2


def test_a_store_without_names_gets_them_with_no_episode_converted(days, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(copying, "_names", lambda recording: {})
        convert_dataset(days / "monday", store := tmp_path / "store", n_workers=1)
    assert [episode.state_names for episode in open_dataset(store)] == [None] * 2
    assert compute_stats(open_dataset(store)).state.names is None
    assert convert_dataset(days / "monday", store)["datasets"][0]["converted"] == 0
    assert [episode.state_names for episode in open_dataset(store)] == [JOINTS] * 2
    assert compute_stats(open_dataset(store)).state.names == JOINTS
    assert check_dataset(store)["datasets"][0]["errors"] == []


@pytest.mark.parametrize("feed", ["source", "store", "native", "rdt"])
def test_a_sample_has_the_instruction_of_its_step(days, tmp_path, feed):
    profile = profile_of(days / "monday", tmp_path, feed="store" if feed == "store" else "source")
    if feed == "store":
        convert_dataset(days / "monday", tmp_path / "out/store/monday", n_workers=1)
    loaded = load_profile(profile)
    windows = Windows("arm", open_dataset(days / "monday")[1]._reader, loaded.sample)
    if feed == "rdt":
        pack = rdt_record.packer(windows)
        found = {t: json.loads(pack(t)[0])["instruction"].lower().strip(".") for t in range(6)}
    elif feed == "native":
        encode, found = record.sample_encoder(windows.template, loaded.sample), {}
        for step in range(6):
            (slot := tmp_path / "slot").write_bytes(
                b"".join([record.stamp(1), *encode(windows.at(step))])
            )
            with slot.open("rb") as opened:
                found[step] = record.read_sample(opened.fileno(), 1).instruction
    else:
        samples = MixtureSamples(loaded, False, 0, None)
        own = (s for s in map(samples.__getitem__, range(12)) if s["episode"].endswith("1"))
        found = {sample["step"]: sample["instruction"] for sample in own}
    assert found == {step: f"task {int(step < 3)}" for step in range(6)}
