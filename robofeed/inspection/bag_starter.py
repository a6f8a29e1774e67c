"""A recipe to start from for a bag. Each guess stays only if the recipe still gives steps."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import yaml

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError
from robofeed.formats.bags.topics import COMMAND, is_joint_state
from robofeed.formats.base import Recording
from robofeed.inspection.starter import yaml_scalar
from robofeed.inspection.topics import TopicInfo
from robofeed.recipes.model import Recipe

_USUAL_FIELDS = (
    ("position", "orientation"),
    ("position",),
    ("points[0].positions",),
    ("joints[:].position",),
    ("pose.position", "pose.orientation"),
    ("pose.pose.position", "pose.pose.orientation"),
    ("linear", "angular"),
    ("twist.linear", "twist.angular"),
    ("positions",),
    ("cmd",),
    ("data",),
    ("velocity",),
)
"""The fields that hold a message's values, by the first of these that it has."""
_SPEEDS = ("linear", "angular", "velocity")
_STATE = re.compile("joint|state|pose|odom|grip|arm", re.I)
_NO_SIGNAL = re.compile("camera_info|calibration|rosout|diagnostic|^/?(tf|clock)", re.I)
_INSTRUCTION = re.compile("instruction|task|prompt|language", re.I)
_MARKER = re.compile("episode|marker|recording", re.I)
_KEPT_SHARE = 0.5
"""A guessed topic must have recent messages during this share of the steps."""
_PAUSE_SECONDS = 2
_MOST_TOPICS = 6

Piece = dict[str, Any]


class Starter(NamedTuple):
    text: str
    episode: EpisodeReader | None
    """The episode as this recipe reads it; None if no topic holds a state."""


def bag_starter(episode: EpisodeReader, topics: list[TopicInfo]) -> Starter:
    """Write YAML that works as it stands, on top of the keys that the recipe already has."""
    recording, given = episode.recording, episode.recipe.content()
    signals = [t for t in topics if t.messages > 1 and not _NO_SIGNAL.search(t.name)]
    commands = [topic for topic in signals if COMMAND.search(topic.name)]
    others = [topic for topic in signals if topic not in commands]
    known = [t for t in signals if f"{t.name}.position" == recording.conventions.state]
    joints = [topic for topic in others if is_joint_state(topic.type)]
    named = [topic for topic in others if _STATE.search(topic.name)]
    trial = _Trial(recording, {**given, "cameras": given.get("cameras", {})})
    for candidates in (known, joints, named, others, commands):
        if not trial.recipe.get("state"):
            trial.add("state", candidates)
    if not trial.recipe.get("state"):
        return Starter("# state: TOPIC.FIELD  # no topic here holds a series of numbers\n", None)
    if "action" not in given:
        used = {recording.topic_of(piece["key"]) for piece in trial.recipe["state"]}
        trial.add("action", [topic for topic in commands if topic.name not in used])
    for name, camera in recording.cameras.items():
        if not camera.depth and "cameras" not in given:
            trial.attempt(cameras={**trial.recipe["cameras"], name: name})
    texts = (f"{topic.name}.data" for topic in topics if _INSTRUCTION.search(topic.name))
    for key in () if "instruction" in given else texts:
        if _holds(recording, key, "object") and trial.attempt(instruction=key):
            break
    if "action" not in trial.recipe:
        trial.attempt(action={"from": "state", "shift": 1})
    assert trial.episode is not None
    lines = [*_lines(trial.episode, trial.recipe, given), *_hints(trial.episode, topics, given)]
    return Starter("\n".join(lines) + "\n", trial.episode)


class _Trial:
    """A recipe that only takes the changes after which it works."""

    def __init__(self, recording: Recording, recipe: dict[str, Any]) -> None:
        self._recording, self.recipe = recording, recipe
        self.episode: EpisodeReader | None = None

    def add(self, field: str, topics: list[TopicInfo]) -> None:
        for topic in sorted(topics, key=lambda topic: -topic.messages)[:_MOST_TOPICS]:
            if pieces := _pieces(self._recording, topic.name, action=field == "action"):
                own = sorted([*self.recipe.get(field, ()), *pieces], key=self._topic_of)
                self.attempt(**{field: self._in_state_order(own) if field == "action" else own})

    def _in_state_order(self, pieces: list[Piece]) -> list[Piece]:
        """Put the joints that the state has too in its order, as a policy expects."""
        names = (self.episode and self.episode.names("state")) or ()

        def places(columns: list[str]) -> list[int]:
            return [names.index(name) if name in names else len(names) for name in columns]

        for piece in (piece for piece in pieces if "columns" in piece):
            piece["columns"].sort(key=lambda name: places([name]))
        named = all(set(piece.get("columns", ())) & set(names) for piece in pieces)
        return sorted(pieces, key=lambda piece: places(piece["columns"])) if named else pieces

    def attempt(self, **changes: Any) -> bool:
        recipe = {**self.recipe, **changes}
        episode = EpisodeReader(self._recording, Recipe.model_validate(recipe), None)
        try:
            for field in FIELDS:
                if field in recipe:
                    episode.finite_vectors(field)
            if self.episode and _seconds(episode) < _KEPT_SHARE * _seconds(self.episode):
                return False
        except DataError:
            return False
        self.recipe, self.episode = recipe, episode
        return True

    def _topic_of(self, piece: Piece) -> str:
        return self._recording.topic_of(piece["key"]) or ""


def _seconds(episode: EpisodeReader) -> float:
    return len(episode) / (episode.recorded_hz or np.inf)


def _holds(recording: Recording, key: str, dtype: str) -> bool:
    return recording.has_array(key) and recording.arrays[key].dtype.startswith(dtype)


def _pieces(recording: Recording, topic: str, *, action: bool) -> list[Piece]:
    usual = ([f"{topic}.{field}" for field in fields] for fields in _USUAL_FIELDS)
    keys = next((own for own in usual if all(_holds(recording, k, "float") for k in own)), None)
    if keys is None:
        own = (key for key in recording.arrays if recording.topic_of(key) == topic)
        keys = [key for key in own if _holds(recording, key, "float")][:1]
    pieces = []
    for key in keys:
        piece: Piece = {"key": key}
        if (known := recording.column_names(key)) and len(set(known.names)) == len(known.names):
            # A name such as `1` would be taken for a column's number.
            plain = all(re.search(r"[^-+\d\s:.,]", name) for name in known.names)
            given = ~np.isnan(recording.array(key)).all(axis=0)
            piece |= {"columns": np.array(known.names)[given].tolist()} if plain else {}
        if action and key.endswith(_SPEEDS):
            piece["kind"] = "velocity"
        pieces.append(piece)
    return pieces


def _lines(episode: EpisodeReader, recipe: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    recording = episode.recording
    if given:
        yield from yaml.safe_dump(given, sort_keys=False, allow_unicode=True).splitlines()
    for field in (field for field in FIELDS if field not in given):
        if isinstance(pieces := recipe.get(field), list):
            sure = [piece["key"] for piece in pieces] == [recording.conventions.state]
            yield f"{field}:{'' if sure else '  # guessed from the names'}"
            yield from (f"  - {_flow(piece)}" for piece in pieces)
        elif pieces:
            yield f"action: {_flow(pieces)}  # guessed: no other topic is named as a command"
    if recording.cameras and "cameras" not in given:
        yield f"cameras:{'' if recipe['cameras'] else ' {}'}  # role: camera"
        for name, camera in recording.cameras.items():
            line = f"  {yaml_scalar(name)}: {yaml_scalar(name)}"
            why = "depth" if camera.depth else "it has too few recent frames"
            yield line if name in recipe["cameras"] else f"#{line}  # {why}"
    if "clock" not in given and (alignment := episode.alignment):
        yield f"clock: {_flow(alignment.clock)}  # or {{rate: 30}}; also time, method and max_age"
    if "instruction" not in recipe:
        yield "# instruction: {text: Say what the task is.}"
    elif "instruction" not in given:
        yield f"instruction: {yaml_scalar(recipe['instruction'])}  # guessed from the name"


def _hints(episode: EpisodeReader, topics: list[TopicInfo], given: dict[str, Any]) -> Iterator[str]:
    clock = episode.alignment and episode.alignment.topic_of_clock
    for topic in () if "episodes" in given else topics:
        if _MARKER.search(topic.name):
            yield f"# episodes: {_flow({'split_on': topic.name})}  # if it marks the episodes"
        elif topic.name == clock and (topic.longest_interval or 0) > _PAUSE_SECONDS:
            yield f"# episodes: {{gap: {_PAUSE_SECONDS}}}  # if its pauses are between episodes"
    if any("`messages" in (topic.not_read or "") for topic in topics) and "messages" not in given:
        yield "# messages: FOLDER  # of .msg files, for the topics that are not read"


def _flow(value: Any) -> str:
    """Spell a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return yaml_scalar(value) if isinstance(value, str) else str(value)
