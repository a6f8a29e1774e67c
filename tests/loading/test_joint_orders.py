"""Bags that list their joints in different orders, read beside the state and the action."""

import shutil

import numpy as np
import pytest

from robofeed import DataError, Samples, UsageError, compute_stats, open_dataset
from robofeed.cli import main
from tests.support import bags

STATE = {"key": "/joint_states.position", "columns": ["a", "b", "c"]}
RECIPE = {"state": STATE, "action": {"from": "state", "shift": 1}}
VELOCITY = "/joint_states.velocity"
SPEEDS = {"a": 1.0, "b": 2.0, "c": 3.0}


def write(path, names, effort=0.0):
    speeds = np.array([SPEEDS[name] for name in names])
    others = {"velocity": speeds, "effort": np.full(3, effort)}
    times = range(bags.START, bags.START + 6 * 10**8, 10**8)
    bags.write(path, [bags.joints(time, speeds, names, **others) for time in times])


def profile(*folders):
    sample = {"extras": [VELOCITY], "min_steps": 1}
    return {"datasets": list(map(str, folders)), "recipe": RECIPE, "sample": sample}


def test_an_extra_in_two_orders_is_refused(tmp_path):
    write(tmp_path / "both/one/0", "abc")
    write(tmp_path / "both/two/0", "cba")
    assert Samples(profile(tmp_path / "both/two"))[0]["extras"][VELOCITY][-1].tolist() == [3, 2, 1]
    with pytest.raises(UsageError, match="'a' is column 0 in one, and column 2 in two"):
        Samples(profile(tmp_path / "both/one", tmp_path / "both/two"))
    write(tmp_path / "both/one/1", "cba")
    with pytest.raises(DataError, match=r"extra '/joint_states\.velocity' are in a different"):
        list(Samples(profile(tmp_path / "both/one")))


def test_statistics_match_an_arrays_columns_by_name(tmp_path):
    write(tmp_path / "0", "abc")
    write(tmp_path / "1", "cab")
    statistics = compute_stats(open_dataset(tmp_path, recipe=RECIPE), arrays=[VELOCITY])
    summary = statistics.arrays[VELOCITY]
    assert (summary.mean.tolist(), summary.std.tolist()) == ([1, 2, 3], [0, 0, 0])


def test_a_bag_with_only_a_state_is_summarised_without_its_other_arrays(tmp_path, capsys):
    write(tmp_path / "0", "abc", effort=np.nan)
    assert main(["stats", str(tmp_path)]) == 0
    assert "effort" not in capsys.readouterr().out


def test_held_out_episodes_in_another_order_than_the_training_ones_are_refused(tmp_path):
    settings = {"root": tmp_path / "data", "val_fraction": 0.5, "sample": {"min_steps": 1}}
    settings |= {"output": tmp_path / "out", "recipe": {**RECIPE, "state": STATE["key"]}}
    for number in range(6):
        write(tmp_path / f"data/{number}", "abc")
    for id in {sample["episode"] for sample in Samples(settings, held_out=True)}:
        shutil.rmtree(tmp_path / "data" / id)
        write(tmp_path / "data" / id, "cba")
    assert Samples(settings)[0]["state"][-1].tolist() == [1, 2, 3]
    with pytest.raises(DataError, match="different order"):
        Samples(settings, held_out=True)[0]
    by_name = Samples({**settings, "recipe": RECIPE}, held_out=True)
    assert by_name[0]["state"][-1].tolist() == [1, 2, 3]
