"""A stored bag keeps each topic's own times, so it is read on any clock."""

from fractions import Fraction

import av
import numpy as np
import pytest

from robofeed import convert_dataset, open_dataset
from tests.store.helpers import store_of
from tests.support import bags
from tests.support.cards import card, read_card

ACTION = {"action": {"key": "/arm/command.cmd"}}


@pytest.mark.parametrize(
    ("clock", "first", "hz"),
    [({}, 0, 10), ({"rate": 25}, 0, 25), ({"topic": "/joint_states"}, 0.01, 100)],
)
def test_another_clock_needs_no_second_conversion(tmp_path, clock, first, hz):
    bags.write_dataset(data := tmp_path / "data", ("ros1", "plain-lz4"), steps=5)
    store_of(data, tmp_path / "store", verify=True)
    assert store_of(data, tmp_path / "store").converted == 0
    recipe = {**ACTION, "clock": clock}
    stored, recorded = open_dataset(tmp_path / "store", recipe), open_dataset(data, recipe)
    assert stored.table()["steps"] == recorded.table()["steps"]
    for ours, theirs in zip(stored, recorded, strict=True):
        # A joint's value is the time of its message.
        np.testing.assert_allclose(ours.state[:, 0], first + np.arange(len(ours)) / hz, atol=1e-9)
        np.testing.assert_array_equal(ours.action, theirs.action)
        np.testing.assert_array_equal(ours.times(bags.CAMERA), theirs.times(bags.CAMERA))
        (camera,) = ours.cameras
        np.testing.assert_array_equal(ours.frame(camera, -1), theirs.frame(camera, -1))


def test_the_same_values_at_other_times_are_another_recording(tmp_path):
    def record(late):
        times = [bags.START + (10 * n + late * (n == 3)) * bags.MS for n in range(9)]
        messages = [bags.joints(time, [n, 1, 2]) for n, time in enumerate(times)]
        bags.write(tmp_path / "data/take", messages, "plain")
        return store_of(tmp_path / "data", tmp_path / "store").converted

    assert [record(0), record(0), record(4)] == [1, 0, 1]
    (episode,) = open_dataset(tmp_path / "store")
    assert np.diff(episode.times("/joint_states.position"))[2] == pytest.approx(0.014, abs=1e-6)


def test_a_bag_that_is_split_anew_counts_once(tmp_path):
    for name in ("monday", "tuesday"):
        takes = [bags.episode(4 + n, bags.START + n * (3 + n) * 10**9, len(name)) for n in range(3)]
        bags.write(tmp_path / "data" / name, [m for take in takes for m in take], "plain")
    for gap, count in ((None, 2), (1, 6), (4.5, 4), (None, 2)):
        recipe = {"episodes": {"gap": gap}} if gap else {"control_hz": 10}
        convert_dataset(tmp_path / "data", tmp_path / "store", recipe=recipe, n_workers=1)
        stored, recorded = open_dataset(tmp_path / "store"), open_dataset(tmp_path / "data", recipe)
        assert len(stored) == count and [*map(len, stored)] == [*map(len, recorded)]


@pytest.mark.parametrize("b_frames", [0, 2])
def test_h264_packets_are_copied(tmp_path, b_frames):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = (
        64,
        48,
        "yuv420p",
        Fraction(1, 10),
    )
    encoder.options = {"g": "4", "bf": str(b_frames), "sc_threshold": "0"}
    frames = [av.VideoFrame.from_ndarray(card(n)).reformat(format="yuv420p") for n in range(11)]
    packets = [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]
    messages = []
    for number, data in enumerate(packets):
        time = bags.START + number * 100 * bags.MS
        fields = {"timestamp": bags.stamp(time), "data": data, "format": "h264"}
        messages += [("/top", "foxglove_msgs/msg/CompressedVideo", time, fields)]
        messages += [bags.joints(time, [number, 0, 0])]
    bags.write(tmp_path / "data/take", messages, "plain")
    store_of(tmp_path / "data", tmp_path / "store", verify=True)
    (shard,) = tmp_path.glob("store/shards/*")
    assert b"".join(packets) in shard.read_bytes()
    (episode,) = open_dataset(tmp_path / "store")
    assert [read_card(episode.frame("top", step)) for step in (9, 0, 5, 10)] == [9, 0, 5, 10]
