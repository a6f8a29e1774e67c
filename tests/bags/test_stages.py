"""Bags through `inspect`, `check`, the store and an export."""

import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from robofeed import (
    DataError,
    check_dataset,
    compute_stats,
    convert_dataset,
    inspect_dataset,
    open_dataset,
)
from robofeed.inspection import describe, inspect_datasets, write_preview
from tests.support import bags
from tests.support.bags import CAMERA, MS, START

RECIPE = {"action": "/arm/command.cmd"}


def without(messages, topic, start, stop):
    return [m for m in messages if m[0] != topic or not start * MS <= m[2] - START < stop * MS]


def inspected(path, **options):
    (record,) = inspect_dataset(path, n_workers=1, **options)["datasets"]
    return record


def checked(path, **options):
    """Give the dataset's record, and its findings about streams by their kind and topic."""
    (record,) = check_dataset(path, n_workers=1, **options)["datasets"]
    assert record["errors"] == []
    own = ("stale", "dropped_messages", "clocks", "recovered", "not_checked")
    return record, {(f["kind"], f["key"]): f for f in record["warnings"] if f["kind"] in own}


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    """The joints pause for 0.4 s, and the camera drops two frames."""
    messages = without(without(bags.episode(30), "/joint_states", 1001, 1400), CAMERA, 2000, 2200)
    messages.append(bags.scalar(START, "/task", "String", "Pour."))
    return bags.write(tmp_path_factory.mktemp("gappy") / "run", messages)


def test_inspect_shows_topics_rates_gaps_and_the_clock(gappy):
    record = inspected(gappy)
    found = {t["name"]: (t["hz"], t["gaps"], t["dropped"], t["stamps"]) for t in record["topics"]}
    assert found == {
        "/arm/command": (50, 0, 0, "none"),
        CAMERA: (10, 1, 2, "distinct"),
        "/joint_states": (100, 1, 39, "distinct"),
        "/task": (None, 0, 0, "none"),
    }
    clock = record["clock"]
    assert (clock["topic"], clock["time"], clock["steps"], clock["cuts"]) == (
        CAMERA,
        "header",
        25,
        1,
    )
    (overview,) = inspect_datasets(gappy, recipe=RECIPE, n_workers=1)
    text = describe(overview)
    assert "log time, as '/arm/command' has no header stamps" in text
    assert "1, up to 400 ms; about 39 dropped" in text


def test_the_recipe_that_inspect_prints_works(gappy):
    recipe = yaml.safe_load(inspected(gappy)["starter_recipe"])
    episode = open_dataset(gappy, recipe=recipe)[0]
    assert (episode.state_names, episode.instruction) == (bags.JOINTS, "Pour.")
    assert_allclose(episode.action[:, 0], episode.state[:, 0], atol=1e-6)
    assert list(episode.cameras) == ["cam_high"]


def test_the_recipe_leaves_out_a_topic_that_would_lose_most_steps(tmp_path):
    bag = bags.write(tmp_path / "run", without(bags.episode(20), "/arm/command", 300, 9999))
    recipe = yaml.safe_load(inspected(bag, recipe={"recover": True})["starter_recipe"])
    assert (recipe["action"], recipe["recover"]) == ({"from": "state", "shift": 1}, True)
    assert len(open_dataset(bag, recipe=recipe)[0].action) == 19


@pytest.mark.parametrize("name", ["ros1_widowx_commands", "ros2_db3_turtlebot"])
def test_the_recipe_for_a_public_bag_works(shared_data, name):
    record = inspected(path := shared_data / "bags" / name)
    episode = open_dataset(path, recipe=yaml.safe_load(record["starter_recipe"]))[0]
    assert not record["faults"] and episode.action.shape[1] == 6 and len(episode) > 700


def test_inspect_shows_the_topics_of_a_bag_that_gives_no_steps(tmp_path):
    messages = without(without(bags.episode(20), "/joint_states", 500, 9999), CAMERA, 0, 1500)
    record = inspected(bags.write(tmp_path / "run", messages))
    assert "no step has a recent message" in record["faults"][0]["message"]
    assert len(record["topics"]) == 3 and record["clock"] is None


@pytest.mark.slow
def test_the_preview_draws_the_gaps(gappy, tmp_path):
    def red(bag):
        write_preview(list(inspect_datasets(bag, n_workers=1)), tmp_path / "sheet.png")
        chart = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"))[-150:]
        return (chart == (214, 39, 40)).all(axis=2).sum()

    assert red(gappy) > 300 and not red(bags.write(tmp_path / "run", bags.episode(5)))


def test_check_reports_ages_old_values_and_dropped_messages(gappy):
    record, found = checked(gappy, recipe=RECIPE)
    assert found.keys() == {
        ("stale", "/joint_states"),
        ("dropped_messages", "/joint_states"),
        ("dropped_messages", CAMERA),
    }
    stale = found["stale", "/joint_states"]
    assert (stale["step"], stale["stop"]) == (11, 14) and "305 ms old" in stale["message"]
    assert "about 2 messages" in found["dropped_messages", CAMERA]["message"]
    ages = {age["topic"]: age["largest"] for age in record["clocks"]["run"]["ages"]}
    assert ages == {"/joint_states": 0.005, "/arm/command": 0.004, CAMERA: 0}


def test_a_sound_bag_with_two_publishers_and_late_messages_has_no_finding(tmp_path):
    messages = [m for m in bags.episode(10) if m[0] == CAMERA]
    for n in range(100):  # Every tenth is nearly a whole interval late.
        messages.append(bags.joints(START + (10 * n + 9 * (n % 10 == 5)) * MS, [n], "a"))
    messages += [bags.joints(START + 50 * n * MS, [n], "g") for n in range(20)]
    assert checked(bags.write(tmp_path / "run", messages))[1] == {}


@pytest.mark.parametrize(
    ("offset", "clock", "said"),
    [
        (30_000, None, "30.0 s apart, so log time is used"),
        (30_000, {"time": "log"}, None),
        (-400, None, f"the stamps of '{CAMERA}' are 400 ms behind"),
        (-50, None, None),
    ],
)
def test_check_reports_clocks_that_disagree(tmp_path, offset, clock, said):
    messages = bags.episode(60)
    for _, _, time, fields in (message for message in messages if message[0] == CAMERA):
        fields["header"]["stamp"] = bags.stamp(time + offset * MS)
    found = checked(bags.write(tmp_path / "run", messages), recipe={"clock": clock}, quick=True)[1]
    messages = [finding["message"] for (kind, _), finding in found.items() if kind == "clocks"]
    assert [said in message for message in messages] == ([True] if said else [])


def test_check_says_that_a_bag_was_recovered(tmp_path):
    file = bags.write(tmp_path / "run", bags.episode(10), "plain")
    file.write_bytes(file.read_bytes()[:-9])
    assert ("recovered", None) in checked(file, recipe={"recover": True})[1]


def test_a_store_gives_another_clock_without_the_bag(gappy, tmp_path):
    source = shutil.copytree(gappy, tmp_path / "run")
    convert_dataset(source, tmp_path / "store", n_workers=1)
    shutil.rmtree(source)
    for clock in (None, {"rate": 40, "method": "linear"}, {"topic": "/arm/command"}):
        recipe = {**RECIPE, "clock": clock}
        stored, own = (open_dataset(p, recipe=recipe)[0] for p in (tmp_path / "store", gappy))
        assert_array_equal(stored.state, own.state)
        assert_array_equal(stored.action, own.action)
        assert_array_equal(stored.frame("cam_high", -1), own.frame("cam_high", -1))
    assert inspected(tmp_path / "store")["topics"] == inspected(gappy)["topics"]
    assert_array_equal(pickle.loads(pickle.dumps(own)).state, own.state)  # noqa: S301


def test_a_folder_of_bags_becomes_a_lerobot_dataset(tmp_path):
    source = bags.write_dataset(tmp_path / "bags", ("ros1", "sqlite"), steps=4)
    convert_dataset(source, tmp_path / "out", to="lerobot", recipe=RECIPE, n_workers=1)
    rows = pq.read_table(tmp_path / "out" / "data").to_pydict()
    times = np.array([*range(4), *range(5)]) / 10
    assert rows["episode_index"] == [0] * 4 + [1] * 5
    assert_allclose(np.array(rows["observation.state"])[:, 2], -times, atol=1e-6)
    assert_allclose(np.array(rows["action"])[:, 2], 2 * times, atol=1e-6)


def test_the_recipe_gives_the_action_in_the_order_of_the_state(tmp_path):
    messages = bags.episode(4)
    for time in range(START, START + 400 * MS, 20 * MS):
        messages.append(bags.joints(time, [3, 2], bags.JOINTS[:0:-1], topic="/leader/a"))
        messages.append(bags.joints(time, [1], bags.JOINTS[:1], topic="/leader/b"))
    bag = bags.write(tmp_path / "run", without(messages, "/arm/command", 0, 9999))
    episode = open_dataset(bag, recipe=yaml.safe_load(inspected(bag)["starter_recipe"]))[0]
    assert episode.action_names == bags.JOINTS and episode.action[0].tolist() == [1, 2, 3]


def test_a_bag_of_commands_alone_is_sound_and_needs_a_recipe(tmp_path):
    messages = [bags.command(START + n * 20 * MS, [n]) for n in (*range(11), 90)]
    bag = bags.write(tmp_path / "run", messages)
    record, found = checked(bag)
    assert not found and "no episode has a conventional state" in str(record["warnings"])
    assert len(open_dataset(bag)[0]) == 12
    with pytest.raises(DataError, match="no state, no action and no camera"):
        convert_dataset(bag, tmp_path / "export", to="lerobot", n_workers=1)


def test_a_store_says_that_it_is_not_split_again(gappy, tmp_path, caplog):
    recipe = {"episodes": {"gap": 5}}
    convert_dataset(gappy, tmp_path / "store", recipe=recipe, n_workers=1)
    open_dataset(tmp_path / "store", recipe=recipe)
    assert "is not applied" not in caplog.text
    open_dataset(tmp_path / "store", recipe={"episodes": {"gap": 0.1}})
    assert "`episodes` is not applied" in caplog.text


def test_the_joints_of_two_bags_are_never_mixed(tmp_path):
    for name, joints in {"a": "wse", "b": "esw", "c": "wge"}.items():
        values = ["wseg".index(joint) for joint in joints]
        bags.write(tmp_path / name, [bags.joints(START + n * MS, values, joints) for n in (0, 9)])
    recipe = {"state": {"key": "/joint_states.position", "names": [*"wse"]}}
    named = open_dataset(tmp_path, recipe=recipe)
    assert named["a"].state[0].tolist() == named["b"].state[0].tolist() == [0, 1, 2]
    with pytest.raises(DataError, match="column 1 of its state is 'g', and 's' in other"):
        compute_stats(open_dataset(tmp_path).select(exclude=["b"]), n_workers=1)


def test_check_notices_a_second_publisher_of_the_same_joints(tmp_path):
    def leaps(name, messages):
        record, _ = checked(bags.write(tmp_path / name, messages))
        return [f["message"] for f in record["warnings"] if "two nodes" in f["message"]]

    zeros = [bags.joints(START + (n * 100 + 1) * MS, [0, 0, 0]) for n in range(10)]
    assert not leaps("one", bags.episode(10, seed=1))
    assert "'shoulder' leaps away" in leaps("two", bags.episode(10, seed=1) + zeros)[0]
