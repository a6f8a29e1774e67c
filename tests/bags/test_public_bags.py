"""The public bags, against values that `rosbags` and `mcap` alone gave."""

import json

import numpy as np
import pytest

from robofeed import open_dataset
from robofeed.formats.bags.definitions import full_name
from robofeed.images.frames import decode
from tests.support.bags import recording

BAGS = [
    *("ros1_widowx_joints/waist_diagnostics.bag", "ros1_widowx_commands/duck_dunk.bag"),
    *("ros1_jpeg/aruco_images.bag", "ros1_realsense/test_rs.bag", "ros2_db3_turtlebot/bag_list"),
    *("ros2_mcap_rover/rosbag", "mcap_json_images/custom-camera-model.mcap"),
    *(f"ros2_containers/{name}" for name in ("db3", "db3_zstd", "mcap_zstd")),
]


@pytest.mark.parametrize("name", BAGS)
def test_a_public_bag(shared_data, name):
    folder, _, bag = name.partition("/")
    reference = json.loads((shared_data / "expected-streams.json").read_text())[f"bags/{folder}"]
    topics = {topic: own for topic, own in reference[bag]["topics"].items() if own["count"]}
    found = recording(shared_data / "bags" / name)
    types, left_out = (json.loads(found.attributes[key]) for key in ("topics", "left_out"))
    assert {t: full_name(type) for t, type in types.items()} == {
        t: o["type"] for t, o in topics.items()
    }
    assert {t for t in left_out if t in topics} == {
        t for t, o in topics.items() if "not_decoded" in o
    }
    cameras = {camera.key: camera for camera in found.cameras.values()}
    for topic, own in topics.items():
        log, header, _ = found.streams[topic]
        assert (len(log), log[0], log[-1]) == (
            own["count"],
            own["first_log_ns"],
            own["last_log_ns"],
        )
        if apart := own.get("stamp_minus_log_ns"):
            assert ((header - log).min(), (header - log).max()) == (apart["min"], apart["max"])
        if means := own.get("position_mean"):
            assert list(found.column_names(f"{topic}.position").names) == own["joint_names"]
            assert found.array(f"{topic}.position").mean(axis=0) == pytest.approx([*means.values()])
        if means := own.get("value_mean"):
            fields = ("linear", "angular") if topic == "/cmd_vel" else ("cmd",)
            values = np.column_stack([found.array(f"{topic}.{field}") for field in fields])
            assert values.mean(axis=0, dtype=float) == pytest.approx(means, rel=1e-6)
        for image in own.get("images", ()):
            pixels = decode(found.frame(cameras[topic], len(log) - 1), cameras[topic])
            assert pixels.shape[:2] == (image["height"], image["width"])


def test_the_real_arm_has_its_joints_as_the_state_with_no_recipe(shared_data):
    episode = open_dataset(shared_data / "bags/ros1_widowx_joints")[0]
    assert episode.state.shape == (10598, 8) and episode.state_names[0] == "waist"
    assert episode.control_hz == 100  # A tenth of its messages are late.
