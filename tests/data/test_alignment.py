"""Lining up topics, on streams in memory whose values are their own times."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from robofeed import DataError
from robofeed.data.decisions import Decision
from robofeed.data.reader import EpisodeReader
from robofeed.formats.base import ArrayInfo, Conventions, Entry, Recording, Stream
from robofeed.images.frames import Camera
from robofeed.recipes.model import load_recipe

MS = 1_000_000
EPOCH = 1_700_000_000_000 * MS


class Topics(Recording):
    conventions = Conventions("topics", state="/joints.value", action="/command.value")
    origin, steps = "memory", 0

    def __init__(self, times, values=None, **streams):
        self.entry = Entry("memory")
        stamps = {topic: EPOCH + np.asarray(own, np.int64) * MS for topic, own in times.items()}
        self._streams = {
            topic: Stream(own + 3 * MS, own)._replace(**streams.get(topic[1:], {}))
            for topic, own in stamps.items()
        }
        self._values = {f"{t}.value": np.array(own, float)[:, None] for t, own in times.items()}
        self._values |= values or {}

    @property
    def streams(self):
        return self._streams

    @property
    def arrays(self):
        return {key: ArrayInfo(own.shape, "float64") for key, own in self._values.items()}

    def array(self, key):
        return self._values[key]

    @property
    def cameras(self):
        return {t: Camera(t, t, "raw", 1, 1) for t in self._streams if t.startswith("/cam")}

    def frame_count(self, camera):
        return len(self._streams[camera.key].log)

    def frame(self, camera, row):
        return self._values[f"{camera.key}.value"][row]


def read(recording, rate=None, decision=None, **recipe):
    return EpisodeReader(recording, load_recipe(recipe), None, decision, rate)


def seen(episode, camera):
    return [episode.encoded(episode.camera(camera), t)[0] for t in range(len(episode))]


def stream(period):
    gaps = st.lists(st.sampled_from([0, 0, 0, 0, 1, -1, 8 * period]), min_size=6, max_size=40)
    return st.tuples(st.integers(0, 60), gaps).map(
        lambda drawn: (drawn[0] + np.cumsum(np.add(drawn[1], period))).tolist()
    )


@given(stream(33), stream(10), stream(20), st.sampled_from([None, 0.025, 0.2]), st.booleans())
def test_each_step_holds_the_latest_message_and_none_that_is_too_old(
    cam, joints, command, age, rate
):
    times = {"/cam": cam, "/joints": joints, "/command": command}
    limits = {t: 1000 * age if age else 5 * np.median(np.diff(own)) for t, own in times.items()}
    start, end = max(own[0] for own in times.values()), max(own[-1] for own in times.values())
    ticks, wanted, cuts, previous = range(start, end + 1, 40) if rate else cam, [], [], None
    for number, tick in enumerate(ticks):
        latest = {t: max((m for m in own if m <= tick), default=-1e9) for t, own in times.items()}
        if all(tick - latest[topic] <= limits[topic] for topic in times):
            apart = not rate and number and tick - ticks[number - 1] > limits["/cam"]
            cuts += [len(wanted)] if wanted and (previous != number - 1 or apart) else []
            wanted.append(list(latest.values()))
            previous = number
    episode = read(Topics(times), clock={"max_age": age, "rate": 25 if rate else None})
    if not wanted:
        with pytest.raises(DataError, match="no step has a recent message of every topic"):
            len(episode)
        return
    state, action = (episode.vectors(field).values[:, 0] for field in ("state", "action"))
    assert np.column_stack([seen(episode, "/cam"), state, action]).tolist() == wanted
    assert episode.timeline.cuts.tolist() == cuts


STEADY = {"/cam": range(5, 1000, 50), "/joints": range(0, 1000, 10), "/command": range(2, 1000, 20)}


def test_late_and_dropped_messages_do_not_change_the_rate():
    late = np.cumsum([10, 10, 20, 2, 8, 10] * 20).tolist()
    for joints in (late, [time for time in range(0, 1000, 10) if time % 70]):
        assert read(Topics({**STEADY, "/joints": joints}), cameras={}).control_hz == 100


def test_the_slowest_camera_is_the_clock_and_else_the_state():
    episode = read(Topics({"/cam_fast": range(0, 1000, 25), **STEADY}))
    assert episode.alignment.topic_of_clock == "/cam" and episode.control_hz == 20
    assert read(Topics(STEADY), cameras={}).control_hz == 100
    assert read(Topics(STEADY), clock="/command").control_hz == 50


@pytest.mark.parametrize(
    ("header", "doubt"),
    [
        (lambda own: own, None),
        (lambda own: None, "has no header stamps"),
        (lambda own: own * 0, "are zero"),
        (lambda own: own // (60 * MS) * 60 * MS, "repeat"),
        (lambda own: own - EPOCH, "s apart"),
        (lambda own: np.append(0, own[1:]), "some header stamps of '/command' are zero"),
        (lambda own: own + 2000 * MS * (own > np.quantile(own, 0.7)), "2.0 s apart"),  # Set by NTP.
        (lambda own: np.append(own[0] - 9000 * MS, own[1:]), None),  # A latched message.
    ],
)
def test_header_stamps_are_used_only_if_all_are_sound(header, doubt):
    own = EPOCH + np.array(STEADY["/command"]) * MS
    episode = read(Topics(STEADY, command={"header": header(own)}))
    assert episode.alignment.time == ("log" if doubt else "header")
    assert (doubt or "None") in str(episode.alignment.doubt)
    assert episode.times("/joints.value")[0] == (EPOCH + (3 * MS if doubt else 0)) / 1e9


def test_stamps_that_never_change_are_refused_as_a_clock():
    zeros = {"header": np.zeros(len(STEADY["/command"]), np.int64)}
    with pytest.raises(DataError, match="all header stamps of '/command' are the same"):
        len(read(Topics(STEADY, command=zeros), clock={"time": "header"}))


def test_simulated_time_that_all_share_is_sound_at_any_pace():
    times = {"/joints": range(0, 60_000, 100), "/command": range(30_000, 50_000, 100)}
    slowed = {
        t[1:]: {"log": EPOCH + 3 * MS * np.array(own), "header": np.array(own) * MS}
        for t, own in times.items()
    }
    episode = read(Topics(times, **slowed))
    assert episode.alignment.time == "header" and episode.control_hz == 10


def test_only_nearest_and_linear_look_ahead():
    def action(method):
        return read(Topics(STEADY), clock={"method": method}).vectors("action").values[:3, 0]

    assert action("previous").tolist() == [2, 42, 102]
    assert action("nearest").tolist() == [2, 62, 102]
    assert np.allclose(action("linear"), [5, 55, 105])


def test_a_rotation_is_interpolated_as_a_rotation():
    turns = Rotation.random(50, random_state=0)
    bag = Topics(STEADY, {"/command.turn": turns.as_euler("xyz")})
    piece = {"key": "/command.turn", "rotation": {"from": "euler_xyz", "to": "quat_xyzw"}}
    ours = read(bag, action=piece, clock={"method": "linear"}).vectors("action").values
    wanted = Slerp(STEADY["/command"], turns)(STEADY["/cam"])
    assert Rotation.from_quat(ours).approx_equal(wanted, atol=1e-9).all()


def test_each_publisher_of_a_topic_has_its_own_age():
    arm, gripper = np.arange(0, 1000, 10), np.arange(104, 400, 20)
    order = np.argsort(times := np.append(arm, gripper))
    who = (order >= len(arm)).astype(int)
    values = np.where(who[:, None] == [0, 1], times[order, None], np.nan)
    bag = Topics(
        {**STEADY, "/joints": times[order]}, {"/joints.value": values}, joints={"publishers": who}
    )
    state = read(bag).vectors("state").values
    assert state[[0, -1]].tolist() == [[100, 104], [450, 384]]
    assert len(read(bag, state={"key": "/joints.value", "columns": 0})) == 20


def test_a_shift_counts_steps_and_never_crosses_a_gap():
    times = {**STEADY, "/cam": [*range(5, 300, 50), *range(705, 1000, 50)]}
    for pad, last in ((None, []), ("edge", [950])):
        action = {"from": "state", "shift": 1, "pad": pad}
        episode = read(Topics(times), state="/joints.value", action=action)
        wanted = [50, 100, 150, 200, 250, 750, 800, 850, 900, 950, *last]
        assert episode.vectors("action").values[:, 0].tolist() == wanted
        assert episode.timeline.cuts.tolist() == [5]


def test_a_lower_rate_goes_by_the_clocks_own_times():
    times = {**STEADY, "/cam": [time for time in STEADY["/cam"] if time not in (205, 405)]}
    episode = read(Topics(times), rate=5)
    assert seen(episode, "/cam") == [5, 155, 355, 605, 805] and episode.control_hz == 5


def test_a_decision_counts_the_ticks_of_the_clock_that_it_names():
    decision = Decision(keep=[2, 5], lag={"/cam": 1}, clock="/cam")
    episode = read(Topics(STEADY), decision=decision)
    assert episode.vectors("state").values[:, 0].tolist() == [100, 150, 200]
    assert seen(episode, "/cam") == [155, 205, 255]
    with pytest.raises(DataError, match="counts the steps of the clock"):
        len(read(Topics(STEADY), decision=decision, clock={"rate": 10}))


def test_an_instruction_holds_until_the_next_and_a_stale_array_is_refused():
    texts = np.array(["reach", "lift"], object)
    times = {**STEADY, "/say": [120, 500], "/late": range(500, 1000, 10)}
    episode = read(
        Topics(times, {"/say.data": texts}, say={"header": None}), instruction="/say.data"
    )
    assert episode.instructions == ("reach",) * 10 + ("lift",) * 10
    with pytest.raises(DataError, match=r"'/late\.value' has no recent message at step 0"):
        episode.at_steps("/late.value")


@pytest.mark.parametrize(
    ("rate", "shift", "pad", "expected"),
    [
        (None, 1, None, [3, 4, 5, 9, 10]),
        (None, 1, "edge", [3, 4, 5, 9, 10, 10]),
        (None, -1, "edge", [2, 2, 3, 4, 8, 8, 9]),
        (50, 1, None, [4, 10]),
    ],
)
@pytest.mark.parametrize("bag", [True, False])
def test_a_shift_stays_inside_the_ranges_of_a_decision(bag, rate, shift, pad, expected):
    class Rows(Topics):
        streams, steps, control_hz = None, 20, 100

    recording = (Topics if bag else Rows)({"/joints": range(0, 200, 10)})
    action = {"from": "state", "shift": shift, "pad": pad}
    decision = Decision(keep=[[2, 6], [8, 11]])
    episode = read(recording, rate, decision, state="/joints.value", action=action)
    assert (episode.vectors("action").values[:, 0] / 10).tolist() == expected
    assert episode.real_actions == len(expected) - bool(pad and shift > 0)


@pytest.mark.parametrize("rate", [None, 50])
def test_a_layouts_own_shift_stays_inside_a_range_but_reaches_the_trailing_row(rate):
    class Rows(Topics):
        streams, steps, control_hz = None, 10, 100
        conventions = Conventions("rows", *["/joints.value"] * 2, action_shift=1, trailing_row=True)

    episode = read(Rows({"/joints": range(11)}), rate, Decision(keep=[[0, 3], [6, None]]))
    expected = [2, 8, 10] if rate else [1, 2, 7, 8, 9, 10]
    assert episode.vectors("action").values[:, 0].tolist() == expected
