"""What the names of loose arrays usually mean, where no recorder fixes a layout."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from robofeed.formats.base import ArrayInfo, Conventions, as_text

STATE_KEYS = (
    *("state", "states", "observation.state", "observation/state", "observations/state"),
    *("obs/state", "qpos", "observations/qpos", "obs/qpos", "robot_state", "robot_states"),
    *("proprio", "joint_positions", "joint_position", "joint_pos", "obs/joint_pos", "agent_pos"),
    *("obs/agent_pos", "robot_obs", "obs", "observations", "observation"),
)
ACTION_KEYS = ("action", "actions", "acts", "act")
RATE_KEYS = ("control_hz", "control_freq", "fps")

PART_OF_A_RIG = re.compile("agent|arm|cam|finger|gripper|hand|joint|robot|sensor", re.I)
"""Numbered names with these words count the parts of one rig, not episodes."""

_NUMBER_FIRST = re.compile(r"((?:demo|traj|trajectory|episode|ep|rollout)?[_-]?\d+[_-])(\D.*)")
_NUMBER_LAST = re.compile(r"(.*?[^\d_-])([_-]?\d+)")


def usual_conventions(layout: str, arrays: Mapping[str, ArrayInfo], steps: int) -> Conventions:
    """Take the first usual key that holds a vector a step for the state, and for the action."""
    state, action = (usual_key(keys, arrays) for keys in (STATE_KEYS, ACTION_KEYS))
    longer = any(info.shape[:1] == (steps + 1,) for info in arrays.values())
    return Conventions(layout, state, action, trailing_row=longer)


def usual_key(keys: Iterable[str], arrays: Mapping[str, ArrayInfo]) -> str | None:
    def is_vectors(info: ArrayInfo) -> bool:
        numeric = info.dtype.startswith(("float", "int", "uint", "bool"))
        return numeric and bool(info.shape) and sum(size > 1 for size in info.shape[1:]) <= 1

    return next((key for key in keys if key in arrays and is_vectors(arrays[key])), None)


def by_number(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """Group names by their number: `states_3` is `{"*_3": {"states": "states_3"}}`."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if first := _NUMBER_FIRST.fullmatch(name):
            groups[f"{first[1]}*"][first[2]] = name
        elif last := _NUMBER_LAST.fullmatch(name):
            groups[f"*{last[2]}"][last[1]] = name
    return dict(groups)


def number_of(pattern: str) -> str:
    """Name the episode of a key of `by_number`."""
    return pattern.strip("*_-")


def first_rate(values: Iterable[object]) -> float | None:
    numbers = (float(v) for v in values if isinstance(v, int | float | np.integer | np.floating))
    return next((number for number in numbers if 0 < number < math.inf), None)


def json_field(attributes: Mapping[str, Any], key: str) -> Any:
    """Look up `ep_meta.lang` as the field `lang` of the JSON in `ep_meta`, or give None."""
    for name in attributes:
        if key.startswith(f"{name}."):
            try:
                content = json.loads(as_text(attributes[name]))
            except (ValueError, RecursionError):
                continue  # Any attribute may hold plain text.
            return dig(content, *key.removeprefix(f"{name}.").split("."))
    return None


def dig(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def joined_keys(key: str) -> list[str]:
    """Spell out the key of arrays that a reader joins: `a/b+c` is `a/b` and `a/c`."""
    first, *others = key.split("+")
    return [first, *(first[: first.rfind("/") + 1] + other for other in others)]
