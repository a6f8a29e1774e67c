"""Edits of a timeline, against the same edits done on plain lists."""

import logging
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import robofeed
from robofeed import UsageError
from robofeed.data.timeline import Timeline
from tests.support import aloha


@given(
    st.integers(1, 40),
    st.integers(-4, 4),
    st.lists(st.integers(0, 40), min_size=2, max_size=6).map(sorted),
    st.sampled_from([(50, 10), (30, 20), (50, 15), (30, 7), (15, 14)]),
    st.integers(-2, 2),
)
def test_lag_cuts_and_rate_compose(length, lag, edges, rates, shift):
    ranges, stride = list(zip(edges[::2], edges[1::2], strict=False)), Fraction(*rates)
    timeline = Timeline.whole(length).lag("camera", lag, length).keep(ranges)
    pieces = [
        [row for row in range(start, min(stop, length)) if 0 <= row + lag < length]
        for start, stop in ranges
    ]
    if not (pieces := list(filter(None, pieces))):
        assert not len(timeline)
        return
    timeline = timeline.resample(*rates, margin=2)

    moments = [
        [time for k in range(length) if (time := piece[0] + k * stride) < piece[-1] + 1]
        for piece in pieces
    ]
    pieces = [[int(time) for time in own] for own in moments]
    rows = [row for piece in pieces for row in piece]
    assert list(timeline.recorded_steps) == rows
    assert timeline.rows("camera", length)[0].tolist() == [row + lag for row in rows]
    by_step = [[rows[t] for t in timeline.segment(step)] for step in range(len(rows))]
    assert by_step == [piece for piece in pieces for _ in piece]
    # A shift counts steps at the new rate, and may reach outside what is kept.
    shifted, exist = timeline.rows("state", length, shift)
    wanted = [(time + shift * stride) // 1 for own in moments for time in own]
    assert exist.tolist() == [0 <= row < length for row in wanted]
    assert shifted.tolist() == np.clip(wanted, 0, length - 1).tolist()


def at_rate(folder, rate, recipe, **keys):
    profile = {"root": str(folder), "recipe": recipe, "sample": {"rate": rate}, **keys}
    [dataset] = robofeed.open_mixture(profile).values()
    return dataset[0]


def test_deltas_add_up_to_the_same_motion_at_any_rate(tmp_path):
    action = aloha.write_episode(tmp_path / "a.hdf5", steps=23, cameras=())["action"]
    turn = {"rotation": {"from": "axis_angle", "to": "quat_xyzw"}, "kind": "delta"}
    pieces = [
        {"key": "action", "columns": "0:3", "kind": "delta"},
        {"key": "action", "columns": "3:6", **turn},
        {"key": "action", "columns": 6, "kind": "gripper"},
    ]
    episode = at_rate(tmp_path, 15, {"control_hz": 50, "action": pieces})
    rows = [0, 3, 6, 10, 13, 16, 20]
    assert list(episode.recorded_steps) == rows and episode.control_hz == 15
    assert np.allclose(episode.action[:, :3], np.add.reduceat(action[:, :3], rows), atol=1e-6)
    assert np.array_equal(episode.action[:, 7], action[rows, 6])
    for step, (start, stop) in enumerate(zip(rows, [*rows[1:], 23], strict=True)):
        whole = Rotation.identity()
        for each in Rotation.from_rotvec(action[start:stop, 3:6].astype(float)):
            whole = whole * each
        assert whole.approx_equal(Rotation.from_quat(episode.action[step, 3:7]), atol=1e-9)


def test_the_next_state_is_one_step_later_at_the_samples_rate(tmp_path):
    state = aloha.write_episode(tmp_path / "a.hdf5", steps=23, cameras=())["observations/qpos"]
    recipe = {
        "control_hz": 50,
        "state": "observations/qpos",
        "action": {"from": "state", "shift": 1},
    }
    episode = at_rate(tmp_path, 10, recipe)
    assert np.array_equal(episode.state, state[[0, 5, 10, 15]])
    assert np.array_equal(episode.action, state[[5, 10, 15, 20]])


def test_a_rate_is_only_lowered_and_only_from_a_known_one(tmp_path):
    aloha.write_episode(tmp_path / "a.hdf5", steps=8, cameras=())
    assert len(at_rate(tmp_path, 50, {"control_hz": 50})) == 8
    with pytest.raises(UsageError, match=r"a\.hdf5: it has 50 steps a second.*Raising the rate"):
        len(at_rate(tmp_path, 60, {"control_hz": 50}))
    with pytest.raises(UsageError, match="own rate, which is unknown"):
        len(at_rate(tmp_path, 10, {}))


def test_a_relabelled_rate_and_an_unstated_kind_are_warned_of(tmp_path, caplog):
    import h5py

    aloha.write_episode(tmp_path / "a.hdf5", steps=8, cameras=())
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        file.attrs["control_hz"] = 50
    with caplog.at_level(logging.WARNING):
        at_rate(tmp_path, 10, {"control_hz": 50})
        at_rate(tmp_path, 10, {"action": {"key": "action", "kind": "absolute"}})
        at_rate(tmp_path, 50, {"action": "action"})
        assert not caplog.text
        assert len(robofeed.open_dataset(tmp_path, {"control_hz": 10})[0]) == 8
        assert "only relabels" in caplog.text and "`rate: 10`" in caplog.text
        at_rate(tmp_path, 10, {"action": "action"})
        assert "the action 'action' states no `kind`" in caplog.text
