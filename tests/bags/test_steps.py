"""On generated bags whose values are their own times, each step holds what the rule names."""

import itertools
import statistics
from bisect import bisect_right

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robofeed import DataError, open_dataset
from tests.support import bags
from tests.support.bags import CAMERA, MS, START

_NUMBERS = itertools.count()
_OFFSETS = {"ros": 0, "simulated": 100 * 10**9 - START}


@st.composite
def series(draw, period):
    """Give (milliseconds when made, milliseconds when logged), with jitter, latency and a gap."""
    start, latency = draw(st.integers(0, 150)), draw(st.integers(0, 40))
    jitter = draw(st.lists(st.integers(0, period // 3), min_size=4, max_size=4))
    gap, length = draw(st.integers(200, 900)), draw(st.sampled_from([0, 3, 8]))
    made = [start + n * period + jitter[n % 4] for n in range(1200 // period)]
    made = [time for time in made if not gap <= time < gap + length * period]
    return [(time, time + latency + jitter[time % 4] // 2) for time in made]


def time_as_picture(time):
    return bags.encoded(np.full((8, 8, 3), (*divmod(time, 256), 0), np.uint8), "PNG")


def by_the_rule(streams, ticks, method, max_age):
    """Give each step's message of each stream, a step at a time. A stream is {time: value}."""
    steps = []
    for tick in ticks:
        step = []
        for stream in streams:
            times = sorted(stream)
            usual = statistics.median(b - a for a, b in itertools.pairwise(times))
            if not (begun := bisect_right(times, tick)):
                break
            taken = times[begun - 1]
            if method == "nearest":
                taken = min(times, key=lambda time: (abs(time - tick), time))
            if abs(tick - taken) > (max_age or 5 * usual):
                break
            step.append(stream[taken])
        else:
            steps.append(step)
    return steps


@pytest.mark.slow
@settings(max_examples=50)
@given(
    arm=series(20),
    gripper=series(50),
    commands=series(30),
    camera=series(60),
    container=st.sampled_from(["ros1", "ros1-lz4", "sqlite", "mcap", "plain-zstd"]),
    stamps=st.sampled_from(["ros", "simulated", "zero", "apart", "unstamped command"]),
    clock=st.sampled_from([{}, {}, {"rate": 25}, {"topic": "/arm/command"}]),
    method=st.sampled_from(["previous", "previous", "nearest"]),
    max_age=st.sampled_from([None, 90]),
)
def test_every_step_holds_exactly_the_messages_that_the_rule_names(
    tmp_path_factory, arm, gripper, commands, camera, container, stamps, clock, method, max_age
):
    def times(made, logged, odd=False):
        header = START + made * MS + _OFFSETS.get(stamps, 0)
        header = {"zero": 0, "apart": header + 30 * 10**9}.get(stamps, header) if odd else header
        return {"time": START + logged * MS, "header": header}

    messages = []
    for n, (made, logged) in enumerate(arm):  # The order of its joints changes.
        order = slice(None, None, -1 if n % 3 == 1 else 1)
        messages.append(
            bags.joints(position=[made, -made][order], names="ab"[order], **times(made, logged))
        )
    messages += [bags.joints(position=[t[0]], names="g", **times(*t)) for t in gripper]
    messages += [bags.picture(data=time_as_picture(t[0]), **times(*t, odd=True)) for t in camera]
    if plain := stamps == "unstamped command":
        messages += [bags.command(START + logged * MS, [made]) for made, logged in commands]
    else:
        topic = {"topic": "/arm/command", "names": "a"}
        messages += [bags.joints(position=[t[0]], **topic, **times(*t)) for t in commands]
    bag = bags.write(tmp_path_factory.getbasetemp() / f"steps{next(_NUMBERS)}", messages, container)

    sound = stamps in _OFFSETS
    streams = [
        {made if sound else logged: made for made, logged in own}
        for own in (arm, gripper, commands, camera)
    ]
    ticks = sorted(streams[2 if "topic" in clock else 3])
    if "rate" in clock:
        ticks = range(max(map(min, streams)), max(map(max, streams)) + 1, 40)
    expected = by_the_rule(streams, ticks, method, max_age)

    recipe = {
        "state": {"key": "/joint_states.position", "columns": ["a", "b", "g"]},
        "action": "/arm/command.cmd" if plain else "/arm/command.position",
        "clock": {**clock, "method": method, "max_age": max_age and max_age / 1000},
    }
    episode = open_dataset(bag, recipe=recipe)[0]
    shown = [episode.frame("cam_high", step)[0, 0].tolist() for step in range(len(episode))]
    found = zip(episode.state.tolist(), episode.action.tolist(), shown, strict=True)
    assert [
        [a, g, act, 256 * high + low] for (a, _, g), (act,), (high, low, _) in found
    ] == expected
    assert episode.state[:, 1].tolist() == [-step[0] for step in expected]


@pytest.mark.parametrize("container", ["ros1", "mcap"])
@pytest.mark.parametrize("rows", [[5], range(10)], ids=["once", "a second publisher"])
def test_a_message_with_no_position_does_not_hide_the_one_before(tmp_path, container, rows):
    efforts = [bags.joints(START + (100 * row + 2) * MS, [], effort=[row] * 3) for row in rows]
    bag = bags.write(tmp_path / "run", bags.episode(10) + efforts, container)
    assert open_dataset(bag)[0].state[:, 0].tolist() == [step / 10 for step in range(10)]
    bare = [message for message in bags.episode(10) if message[0] != CAMERA]
    bag = bags.write(tmp_path / "bare", bare + efforts, container)
    assert open_dataset(bag)[0].state[:, 0].tolist() == [step / 100 for step in range(100)]


def spans(path, **recipe):
    """Give the first and the last second of each episode, whose state is its time."""
    dataset = open_dataset(path, recipe=recipe)
    return {episode.id: episode.state[[0, -1], 0].tolist() for episode in dataset}


@pytest.mark.parametrize(
    ("type", "marks", "expected"),
    [
        ("String", {2: "pour", 5: "pour"}, [[0.2, 0.4], [0.5, 0.9]]),
        ("String", {0: "start", 3: " Stop", 6: "start", 8: "end"}, [[0, 0.2], [0.6, 0.7]]),
        (
            "String",
            {0: "stop the ball", 3: "episode_end 1", 6: "EpisodeStart", 8: "SUCCESS"},
            [[0, 0.2], [0.6, 0.7]],
        ),
        ("Bool", {1: False, 2: True, 3: True, 4: False, 7: True}, [[0.2, 0.3], [0.7, 0.9]]),
        ("Bool", {0: True, 5: True}, [[0, 0.4], [0.5, 0.9]]),
        ("Int32", {0: 0, 1: 0, 5: 1, 6: 1}, [[0, 0.4], [0.5, 0.9]]),
        ("Empty", {0: None, 5: None, 10: None}, [[0, 0.4], [0.5, 0.9]]),
    ],
)
def test_a_marker_splits_a_bag(tmp_path, type, marks, expected):
    markers = [bags.scalar(START + at * 100 * MS, "/mark", type, v) for at, v in marks.items()]
    bags.write(tmp_path / "day", bags.episode(10) + markers, "ros1")
    found = spans(tmp_path, episodes={"split_on": "/mark"})
    assert found == {f"day.bag/episode_{n}": span for n, span in enumerate(expected)}


def test_a_gap_splits_a_bag_and_its_episodes_keep_one_order_of_joints(tmp_path):
    messages = [m for m in bags.episode(30) if not 10**9 <= m[2] - START < 2 * 10**9]
    for topic, _, time, fields in messages:
        if topic == "/joint_states" and time > START + 10**9:
            fields["name"].reverse(), fields["position"].reverse()
    messages += [bags.scalar(START + n * 100 * MS, "/chatter", "Int32", n) for n in range(30)]
    bags.write(tmp_path / "day", messages)
    found = spans(tmp_path, episodes={"gap": 0.5})
    assert found == {"day/episode_0": [0, 0.9], "day/episode_1": [2, 2.9]}
    assert spans(tmp_path, episodes={"gap": 2}) == {"day/episode_0": [0, 2.9]}


def test_a_text_from_before_an_episode_holds_in_it(tmp_path):
    messages = [bags.scalar(START + at * 100 * MS, "/mark", "Empty", None) for at in (1, 5)]
    texts = {0: "Pour.", 490: "Wipe."}  # Each is sent just before its episode.
    messages += [
        bags.scalar(START + at * MS, "/task", "String", text) for at, text in texts.items()
    ]
    bags.write(tmp_path / "day", bags.episode(10) + messages)
    recipe = {"episodes": {"split_on": "/mark"}, "instruction": "/task.data"}
    dataset = open_dataset(tmp_path, recipe=recipe)
    assert [set(episode.instructions) for episode in dataset] == [{"Pour."}, {"Wipe."}]


def test_a_bag_without_the_marker_fails_by_itself(tmp_path):
    marker = bags.scalar(START, "/marker", "Empty", None)
    bags.write(tmp_path / "a", [*bags.episode(2), marker])
    bags.write(tmp_path / "b", bags.episode(2))
    dataset = open_dataset(tmp_path, recipe={"episodes": {"split_on": "/marker"}})
    assert len(dataset[0]) == 2
    with pytest.raises(DataError, match=f"(?s)no message on '/marker'.*{CAMERA}"):
        len(dataset[1])


def test_a_recipe_may_name_the_clock_by_its_camera_and_the_marker_by_its_key(tmp_path):
    markers = [bags.scalar(START + n * 100 * MS, "/mark", "Int32", n) for n in (0, 5)]
    bags.write(tmp_path / "day", bags.episode(10) + markers)
    found = spans(tmp_path, episodes={"split_on": "/mark.data"}, clock={"topic": "cam_high"})
    assert list(found.values()) == [[0, 0.4], [0.5, 0.9]]
