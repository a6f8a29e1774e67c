"""What a topic's type and name say about it: cameras, joint states and the default clock."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from robofeed.images.frames import Array

COMMAND = re.compile("command|cmd|leader|master|target|desired|goal|action|teleop|gello", re.I)
"""Words in the name of a topic that holds what the robot was told, and not what it did."""

_IMAGES = ("Image", "RawImage", "CompressedImage", "CompressedVideo", "FFMPEGPacket")
_FILLER = re.compile(r"image(_\w+)?|compressed(depth)?|color|rgb|data|raw|ffmpeg|h26[45]", re.I)


def is_image(type: str) -> bool:
    return _short(type) in _IMAGES


def is_joint_state(type: str) -> bool:
    return _short(type) == "JointState"


def state_topic(types: Mapping[str, str]) -> str | None:
    """Find the one topic of joint states; None if there are several that could be the robot's."""
    found = [topic for topic, type in types.items() if is_joint_state(type)]
    measured = [topic for topic in found if not COMMAND.search(topic)]
    for candidates in (found, measured, [t for t in found if t.lstrip("/") == "joint_states"]):
        if len(candidates) == 1:
            return candidates[0]
    return None


def default_clock(types: Mapping[str, str], times: Mapping[str, Array]) -> str | None:
    """Give the slowest camera, else the joint states, else the topic with the most messages."""
    cameras = [topic for topic, type in types.items() if is_image(type) and len(times[topic]) > 1]
    if cameras:
        return max(cameras, key=lambda topic: float(np.median(np.diff(times[topic]))))
    joints = [topic for topic, type in types.items() if is_joint_state(type)]
    return state_topic(types) or max(joints or types, key=lambda t: len(times[t]), default=None)


def camera_names(topics: Iterable[str]) -> dict[str, str]:
    """Shorten `/cam_high/color/image_raw/compressed` to `cam_high`, unless two would clash."""
    parts = {topic: [part for part in re.split("[/.]", topic) if part] for topic in topics}
    short = {}
    for topic, own in parts.items():
        name = "_".join(dict.fromkeys(p for p in own if not _FILLER.fullmatch(p))) or "camera"
        lost_depth = "depth" in topic.lower() and "depth" not in name.lower()
        short[topic] = f"{name}_depth" if lost_depth else name
    for longer in ({t: "_".join(own) for t, own in parts.items()}, {t: t for t in parts}):
        taken = list(short.values())
        short = {t: name if taken.count(name) == 1 else longer[t] for t, name in short.items()}
    return short


def _short(type: str) -> str:
    return re.split("[/.]", type)[-1]
