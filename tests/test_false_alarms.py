"""What is sound raises no alarm, and what is far is not suggested."""

import numpy as np
import pytest

from robofeed import check_dataset
from robofeed.checks.values import jumps, timestamps
from robofeed.errors import suggest
from robofeed.inspection.signals import is_clock

TIMES = 1_700_000_000_900_000_000 + np.arange(90) * 33_333_333


@pytest.mark.parametrize("least", [0, -180])
def test_degrees_that_wrap_are_no_jump(least):
    angles = (np.arange(100.0)[:, None] * 2 + least + 300) % 360
    angles = (angles - least) % 360 + least
    assert not list(jumps("state", angles, 0))
    angles[70:] += 90
    assert [finding.step for finding in jumps("state", angles, 0)] == [70]


def test_zeros_to_the_end_are_said_to_look_unwritten():
    values = 5 + np.sin(np.arange(100.0) / 9)[:, None]
    values[60:] = 0
    assert "never written" in next(jumps("state", values, 0)).message


@pytest.mark.parametrize(
    ("key", "times"),
    [("timestamp", TIMES), ("t_ns", TIMES.astype(float)), ("stamp.nanosec", TIMES % 10**9)],
)
def test_nanoseconds_have_gaps_only_where_steps_are_missing(key, times):
    assert is_clock(key) and not list(timestamps(key, times))
    assert [finding.step for finding in timestamps(key, np.delete(times, 40))] == [40]


@pytest.mark.parametrize("name", ["maniskill_pickcube", "robosuite_baxter_peg", "bridge_rlds"])
def test_sound_public_data_has_no_error(shared_data, name):
    (checked,) = check_dataset(shared_data / name, quick=True, n_workers=1)["datasets"]
    assert checked["errors"] == []


@pytest.mark.parametrize(
    ("word", "offered"),
    [
        ("acton", "action"),
        ("qpos", "observations/qpos"),
        ("observation/qpos", "observations/qpos"),
        ("observations/effort", None),
        ("banana", None),
    ],
)
def test_only_what_is_near_is_suggested(word, offered):
    advice = suggest(word, ["action", "observations/qpos"])
    assert advice.startswith(f"Did you mean '{offered}'?" if offered else "The choices are: ")
