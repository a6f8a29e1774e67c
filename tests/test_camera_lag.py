"""`camera_lag` times a camera to within a step, and stays quiet where it cannot."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from robofeed.checks import check_datasets
from robofeed.checks.curation import lags
from robofeed.checks.curation.flow import measure_flow
from robofeed.checks.curation.timing import LAGS, Clip, FlowModel
from tests.support import demonstrations as made


def proposed(folder, lab):
    [report] = check_datasets(made.write(folder, lab), n_workers=1)
    return {
        (int(f.episode[8:-5]), camera): lag
        for f in report.findings
        if f.kind == "camera_lag"
        for camera, lag in f.proposal["lag"].items()
    }


def test_the_flow_follows_a_spot_over_a_still_background():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:32, :32]
    spots = [np.exp(-((x - 6 - step / 2) ** 2 + (y - 16) ** 2) / 8) for step in range(40)]
    film = (rng.uniform(200, 600, (32, 32)) + 200 * np.array(spots)).astype("u2")
    right, down = measure_flow(film).reshape(39, 2, -1).transpose(1, 0, 2)
    assert np.median(right.max(axis=1)) == pytest.approx(32, rel=0.3)  # In 64ths of a pixel.
    assert abs(down.mean()) < right.mean() / 5


def test_the_flow_times_a_steady_pan_over_scenes_that_differ():
    """The speed never changes, and no picture recurs, so only the direction tells the time."""
    rng, clips, planted = np.random.default_rng(0), [], [0, 0, 7, 0, -3, 0]
    for lag in planted:
        heading = rng.uniform(0, 7) + np.cumsum(gaussian_filter(rng.normal(0, 0.5, 100), 3))
        path = np.cumsum(0.3 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        scene = 500 + 500 * gaussian_filter(rng.normal(size=(32, 32)), 2, mode="wrap")
        shown = path.take(np.arange(100) - lag, axis=0, mode="clip")
        flow = measure_flow(np.array([shift(scene, at, mode="grid-wrap") for at in shown], "u2"))
        clips.append(Clip(np.ones(99), flow, None, path[0], np.diff(path, axis=0)))
    model = FlowModel(clips, np.array(planted))  # Each is timed by a fit of the others.
    timed = [LAGS[model.match(clip, n).argmax()] for n, clip in enumerate(clips)]
    assert timed == pytest.approx(planted, abs=1)


def test_a_long_lag_is_not_drawn_towards_the_usual_one():
    shallow = 0.001 * (LAGS - 18) ** 2
    repeated = np.minimum(0.1 * (LAGS - 3) ** 2, 0.1 * (LAGS + 20) ** 2 - 0.05)
    assert lags._best(np.array([shallow, repeated]), 0)[0].tolist() == [18, 3]


@pytest.mark.slow
def test_lags_in_slow_smooth_motion(tmp_path):
    lab = [made.demonstration(n, steps=300) for n in range(12)]
    made.delay(lab[1], "front", 18)
    made.delay(lab[4], "side", -9)
    assert proposed(tmp_path, lab) == pytest.approx({(1, "front"): 18, (4, "side"): -9}, abs=1)


@pytest.mark.slow
def test_a_third_of_the_episodes_lag_alike(tmp_path):
    lab = [made.demonstration(n, steps=160) for n in range(12)]
    for episode in lab[8:]:
        made.delay(episode, "front", 12)
    expected = {(n, "front"): 12 for n in range(8, 12)}
    assert proposed(tmp_path, lab) == pytest.approx(expected, abs=1)


@pytest.mark.slow
def test_no_lag_is_proposed_where_no_two_episodes_agree(tmp_path):
    lab = [made.demonstration(n) for n in range(9)]
    for episode, lag in zip(lab, (-4, 3, -2, 0, 14, 2, -3, 4, -5), strict=True):
        made.delay(episode, "front", lag)
    assert proposed(tmp_path, lab) == {}
