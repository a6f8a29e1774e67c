"""Edits of a timeline, against the same edits done on plain lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from robofeed import open_dataset
from robofeed.data.episode import reader_of
from robofeed.data.timeline import Timeline
from robofeed.feed.sample import Shape, deliver
from robofeed.feed.windows import Windows
from robofeed.profile import SampleSettings
from tests.support import aloha
from tests.support.cards import read_card


def lagged(length, lag):
    rows = np.arange(length) + lag
    return np.where((rows >= 0) & (rows < length), rows, -1)


@given(
    st.integers(1, 30),
    st.integers(-4, 4),
    st.lists(st.integers(0, 30), min_size=2, max_size=6).map(sorted),
    st.integers(1, 4),
    st.integers(-2, 2),
)
def test_lag_cuts_and_rate_compose(length, lag, edges, stride, shift):
    ranges = list(zip(edges[::2], edges[1::2], strict=False))
    timeline = Timeline.whole(length).align("camera", lagged(length, lag)).keep(ranges)
    timeline = timeline.resample(np.arange(0, length, stride))

    pieces = [
        [row for row in range(start, min(stop, length)) if 0 <= row + lag < length]
        for start, stop in ranges
    ]
    pieces = [kept for piece in pieces if (kept := [row for row in piece if row % stride == 0])]
    rows = [row for piece in pieces for row in piece]
    assert list(timeline.recorded_steps) == rows
    assert timeline.rows("camera", length)[0].tolist() == [row + lag for row in rows]
    by_step = [[rows[t] for t in timeline.segment(step)] for step in range(len(rows))]
    assert by_step == [piece for piece in pieces for _ in piece]
    # A shift counts steps at the new rate, and may reach outside what is kept.
    shifted, exist = timeline.rows("state", length, shift)
    wanted = [row + shift * stride for row in rows]
    assert exist.tolist() == [0 <= row < length for row in wanted]
    assert shifted[exist].tolist() == [row for row in wanted if 0 <= row < length]


def test_no_window_crosses_a_cut(tmp_path):
    arrays = aloha.write_episode(tmp_path / "a.hdf5", steps=20, width=2)
    episode = reader_of(open_dataset(tmp_path)[0])
    key = episode.camera("cam_high").key
    episode.timeline = episode.timeline.align(key, lagged(20, 2)).keep([(1, 5), (10, 20)])
    assert episode.recorded_steps.tolist() == [1, 2, 3, 4, *range(10, 18)]
    windows = Windows("a", episode, SampleSettings(action_chunk=3, state_history=3))
    shape = Shape(2, 2, 2, {"cam_high": (48, 64, 3, "uint8")})
    last, first = (deliver(windows.at(step), shape, 0, None) for step in (3, 4))
    np.testing.assert_array_equal(last["action"], arrays["action"][[4, 4, 4]])
    np.testing.assert_array_equal(first["state"], arrays["observations/qpos"][[10, 10, 10]])
    assert last["action_time_mask"].tolist() == first["state_time_mask"].tolist()[::-1] == [1, 0, 0]
    assert [read_card(frame) for frame in last["images"]["cam_high"]] == [5, 6]
    assert [read_card(frame) for frame in first["images"]["cam_high"]] == [12, 12]
