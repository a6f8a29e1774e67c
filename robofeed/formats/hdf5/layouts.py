"""The known HDF5 layouts: how to recognise each, and what its keys mean."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any

from robofeed.errors import DataError, marked
from robofeed.formats.base import EXCLUDE_FIX, STEP_INSTRUCTIONS, Conventions, as_text
from robofeed.formats.hdf5 import droid_files
from robofeed.formats.hdf5.access import Group, NumberedArrays
from robofeed.formats.keys import (
    ACTION_KEYS,
    RATE_KEYS,
    dig,
    first_rate,
    json_field,
    usual_conventions,
)
from robofeed.images.frames import ChannelOrder, Flip
from robofeed.support.sources import File, Folder


class Layout(ABC):
    """A recorder's arrangement of an episode, with the defaults that most layouts share."""

    name: str
    state: str | None = None
    action: str | None = None
    step_keys: tuple[str, ...] = ("action", "actions")
    """The first of these keys that exists gives the number of steps."""
    camera_keys = re.compile("(?!)")
    """Keys that are cameras even if no frame decodes. Others are detected by shape or header."""
    instruction_keys: tuple[str, ...] = ("instruction", *STEP_INSTRUCTIONS)
    """Arrays, and then attributes, that may hold the instruction."""
    encoded_order: ChannelOrder = "rgb"

    @abstractmethod
    def fits(self, group: Group) -> bool: ...

    def conventions(self, group: Group) -> Conventions:
        return Conventions(self.name, self.state, self.action)

    def steps(self, group: Group) -> int | None:
        for key in self.step_keys:
            if shape := group.shape(key):
                group.check_stored(key)
                return shape[0]
        return _commonest_length(group)

    def flip(self, group: Group) -> Flip:
        return "none"

    def instruction(self, group: Group) -> str:
        """Return the instruction, if the layout stores it outside `instruction_keys`."""
        return ""

    def control_hz(self, group: Group) -> float | None:
        return first_rate(group.attribute(name) for name in RATE_KEYS)

    def sidecar(self, file_name: str) -> str | None:
        """Return the path of a file's optional JSON sidecar, relative to its folder."""
        return None

    def companions(
        self, folder: Folder, file_name: str, find: Callable[[Folder, str], File | None]
    ) -> list[File]:
        """List the other files of a file's episodes, its sidecar first."""
        beside = self.sidecar(file_name)
        return [found] if beside and (found := find(folder, beside)) else []

    def sidecar_attributes(self, group: Group, content: dict[str, Any]) -> dict[str, Any]:
        """Select one episode's entries from the sidecar."""
        return content


class Aloha(Layout):
    """ALOHA, Mobile ALOHA and AgileX, which differ only in what they add."""

    name = "aloha"
    state, action = "observations/qpos", "action"
    step_keys = (action, state)
    camera_keys = re.compile(r"observations/images(_depth)?/[^/]+")
    encoded_order = "bgr"  # These recorders hand RGB to cv2.imencode, which expects BGR.

    def fits(self, group: Group) -> bool:
        return group.has_dataset("observations/qpos") or (
            group.has_dataset("action")
            and not {"images", "qpos", "qvel"}.isdisjoint(group.names("observations"))
        )

    def sidecar(self, file_name: str) -> str:
        return "expanded_instruction_gpt-4-turbo.json"


class RoboTwin(Layout):
    """Joint positions only: the action of a step is the position at the next."""

    name = "robotwin"
    step_keys = ("joint_action/vector", "joint_action/left_arm", "joint_action/right_arm")
    camera_keys = re.compile(r"observation/[^/]+/rgb")
    instruction_keys = ("seen",)
    encoded_order = "bgr"

    def fits(self, group: Group) -> bool:
        return any(map(group.has_dataset, self.step_keys))

    def conventions(self, group: Group) -> Conventions:
        joints = self.step_keys[0]
        return Conventions(self.name, joints, joints, action_shift=1, trailing_row=True)

    def steps(self, group: Group) -> int | None:
        rows = super().steps(group)
        return rows and rows - 1

    def sidecar(self, file_name: str) -> str:
        return f"../instructions/{file_name.rpartition('.')[0]}.json"


class RmBench(Layout):
    """RoboTwin's later files, where `state` and `action` are groups with an array for each limb."""

    name = "rmbench"
    step_keys = ("action/left_arm_joint_states", "action/right_arm_joint_states")
    camera_keys = re.compile(r"vision/[^/]+/colors")
    encoded_order = "bgr"

    def fits(self, group: Group) -> bool:
        return group.has_group("vision") and group.has_group("state")

    def instruction(self, group: Group) -> str:
        texts = _parsed(group, "instructions", group.read("instructions"))
        return str(texts[0]) if isinstance(texts, list) and texts else ""


class RoboDm(Layout):
    """The steps of one RLDS episode, each key as a path."""

    name = "robodm"
    state, action = "observation/state", "action"
    step_keys = (action, state, "is_first")

    def fits(self, group: Group) -> bool:
        marks = ("observation/state", "is_first", "is_last", "is_terminal", *STEP_INSTRUCTIONS)
        return group.has_group("observation") and any(map(group.has_dataset, marks))


class Robomimic(Layout):
    """Several demonstrations per file, in groups under `data`."""

    name = "robomimic"
    state: str | None = "states"
    action: str | None = "actions"
    step_keys: tuple[str, ...] = ("actions", "states")

    def fits(self, group: Group) -> bool:
        return re.fullmatch(r"data/demo_\d+", group.path) is not None

    def control_hz(self, group: Group) -> float | None:
        arguments, info = _setting(group, "env_args"), _setting(group, "env_info")
        return first_rate([dig(arguments, "env_kwargs", "control_freq"), dig(info, "control_freq")])

    def instruction(self, group: Group) -> str:
        """RoboCasa has it in `ep_meta`, and robomimic 0.5 in `env_args`."""
        held = {"meta": group.attribute("ep_meta"), "args": group.attribute("env_args", of="/data")}
        texts = (
            json_field(held, key) for key in ("meta.lang", "args.lang", "args.env_kwargs.lang")
        )
        return next((text for text in texts if text and isinstance(text, str)), "")


class IsaacLab(Robomimic):
    """robomimic's layout, where `states` is a tree of the scene, recorded after each step."""

    name = "isaac-lab"
    step_keys = ("actions",)
    _observed = ("obs/joint_pos", "obs/robot_joint_pos", "obs/joint_pos_rel", "obs", "obs/policy")

    def fits(self, group: Group) -> bool:
        if not super().fits(group) or group.has_dataset("states"):
            return False
        held = {"args": group.attribute("env_args", of="/data")}
        named = str(json_field(held, "args.env_name")).startswith("Isaac")
        return named or group.has_group("states") or group.has_group("initial_state")

    def conventions(self, group: Group) -> Conventions:
        robots = group.names("states/articulation")
        robot = robots[0] if len(robots) == 1 else "robot"
        keys = (*self._observed, f"states/articulation/{robot}/joint_position")
        state = next(filter(group.has_dataset, keys), keys[0])
        return Conventions(self.name, state, "actions", trailing_row=True)

    def control_hz(self, group: Group) -> float | None:
        simulation = dig(_setting(group, "env_args"), "sim_args")
        step, decimation = (first_rate([dig(simulation, key)]) for key in ("dt", "decimation"))
        return round(1 / step / decimation, 6) if step and decimation else super().control_hz(group)


class Libero(Robomimic):
    """robomimic's layout with an instruction, and frames as OpenGL renders them."""

    name = "libero"
    state = "obs/joint_states"

    def fits(self, group: Group) -> bool:
        # Copies that were regenerated for OpenVLA have the cameras, but no attributes.
        return super().fits(group) and (
            group.attribute("problem_info", of="/data") is not None
            or all(map(group.has_dataset, ("obs/agentview_rgb", "obs/ee_states")))
        )

    def flip(self, group: Group) -> Flip:
        convention = as_text(group.attribute("macros_image_convention", of="/data"))
        return "none" if convention == "opencv" else "vertical"

    def instruction(self, group: Group) -> str:
        text = dig(_setting(group, "problem_info"), "language_instruction") or ""
        return ("".join(map(str, text)) if isinstance(text, list) else str(text)).strip('"')


class Robosuite(Robomimic):
    """The files of robosuite 0.x: simulator states, with the commands in several arrays."""

    name = "robosuite"
    state = action = None
    step_keys = ("states",)

    def fits(self, group: Group) -> bool:
        later = any(group.attribute(n, of="/data") is not None for n in ("env_args", "env_info"))
        return super().fits(group) and not later and group.attribute("env", of="/data") is not None


class ManiSkill(Layout):
    """Several trajectories per file. Observations and states have one row after the last step."""

    name = "maniskill"
    step_keys = ("actions", "terminated", "success")

    def fits(self, group: Group) -> bool:
        marks = {"env_states", "env_init_state", "terminated"}
        return bool(re.fullmatch(r"traj_\d+", group.path) and marks.intersection(group.names()))

    def conventions(self, group: Group) -> Conventions:
        state = "obs" if group.has_dataset("obs") else "obs/agent/qpos"
        return Conventions(self.name, state, "actions", trailing_row=True)

    def sidecar(self, file_name: str) -> str:
        return f"{file_name.rpartition('.')[0]}.json"

    def sidecar_attributes(self, group: Group, content: dict[str, Any]) -> dict[str, Any]:
        number, episodes = int(group.path.removeprefix("traj_")), content.get("episodes")
        listed = episodes if isinstance(episodes, list) else []
        own: dict[str, Any] = next(
            (episode for episode in listed if dig(episode, "episode_id") == number), {}
        )
        shared = {key: value for key, value in content.items() if key != "episodes"}
        return {**shared, "env_id": dig(content, "env_info", "env_id"), **own}


class Droid(Layout):
    """Raw DROID. `DroidRecording` joins the state and the action, and reads the videos."""

    name = "droid"
    state: str = "observation/robot_state/joint_positions+gripper_position"
    action: str = "action/joint_velocity+gripper_position"
    step_keys = ("action/joint_velocity", "observation/robot_state/joint_positions")
    instruction_keys = ("current_task",)

    def fits(self, group: Group) -> bool:
        return group.has_dataset(self.step_keys[1]) and group.has_group("action")

    def control_hz(self, group: Group) -> float:
        return super().control_hz(group) or 15.0  # Fixed in DROID's `RobotEnv`.

    def companions(
        self, folder: Folder, file_name: str, find: Callable[[Folder, str], File | None]
    ) -> list[File]:
        return droid_files.companions(folder) if file_name.startswith("trajectory.") else []


class Numbered(Layout):
    """Episodes as arrays at the root, such as `states_3` and `actions_3`."""

    name = "numbered-arrays"
    step_keys = ACTION_KEYS

    def fits(self, group: Group) -> bool:
        return isinstance(group, NumberedArrays)

    def conventions(self, group: Group) -> Conventions:
        return usual_conventions(self.name, group.tree().datasets, self.steps(group) or 0)


class Other(Layout):
    """Any other arrangement. It has no conventional keys."""

    name = "other"

    def fits(self, group: Group) -> bool:
        return True

    def conventions(self, group: Group) -> Conventions:
        steps = self.steps(group)
        longer = steps is not None and _commonest_length(group, self.step_keys) == steps + 1
        return Conventions(self.name, trailing_row=longer)


LAYOUTS = {
    layout.name: layout
    for layout in (
        Numbered(),
        Aloha(),
        Libero(),
        Robosuite(),
        IsaacLab(),
        Robomimic(),
        ManiSkill(),
        RoboTwin(),
        RmBench(),
        RoboDm(),
        Droid(),
        Other(),
    )
}
"""By name, in the order that they are tried."""


def identify(group: Group) -> Layout:
    return next(layout for layout in LAYOUTS.values() if layout.fits(group))


def _commonest_length(group: Group, but: tuple[str, ...] = ()) -> int | None:
    """Return the most common array length. A tie goes to the longer."""
    datasets = group.tree().datasets
    counts = Counter(i.shape[0] for key, i in datasets.items() if i.shape and key not in but)
    return max(counts, key=lambda length: (counts[length], length), default=None)


def _setting(group: Group, name: str) -> Any:
    return _parsed(group, f"/data@{name}", group.attribute(name, of="/data"))


def _parsed(group: Group, key: str, text: object) -> Any:
    try:
        return None if text is None else json.loads(as_text(text) or "null")
    except (ValueError, RecursionError) as error:
        message = f"{group.file.path}: '{key}' is not valid JSON ({error})."
        raise marked(DataError(message, fix=EXCLUDE_FIX), "unreadable", key) from None
