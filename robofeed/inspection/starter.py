"""A recipe to start from, with the keys guessed from their names."""

import json
import math
import re

import numpy as np
import yaml

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS, Field
from robofeed.errors import DataError
from robofeed.formats.base import Recording
from robofeed.formats.keys import joined_keys
from robofeed.inspection.signals import has_field, has_step_rows, recorded_keys, vector_keys

_WORDS: dict[Field, re.Pattern[str]] = {
    "action": re.compile(r"action|actuation|command|cmd|target|ctrl|(^|/)(acts?|u)$", re.I),
    "state": re.compile(
        r"state|qpos|joint|pos|grip|proprio|angle|(^|/)(obs|observations?|q)$", re.I
    ),
}
_NO_STATE = re.compile("^next_|reward|discount|done|terminal", re.I)


def starter_recipe(episode: EpisodeReader) -> str:
    """Write YAML that works as it stands, and marks each guess. Other keys are comments."""
    recording = episode.recording
    numbers, real = vector_keys(recording, ("float", "int", "uint", "bool")), vector_keys(recording)
    candidates = [key for key in numbers if key in real or "grip" in key.lower()]
    candidates = [key for key in candidates if _is_usable(recording, key)]
    lines = []
    chosen, remarks = _choose(episode, candidates)
    taken = {key for keys in chosen.values() for key in keys}
    if groups := episode.recipe.groups:
        lines.append(
            f"episodes: {yaml_scalar(groups)}  # guessed; the keys below start at such a group"
        )
    for field in FIELDS:
        known = has_field(episode, field)
        keys = chosen[field]
        shift = recording.conventions.action_shift if known and field == "action" else 0
        if not keys and field == "action" and chosen["state"] and recording.steps > 1:
            lines.append("action: {from: state, shift: 1}  # guessed: no key is named as an action")
            continue
        if not keys:
            lines.append(f"# {field}: [KEY, ...]")
            continue
        lines.append(f"{field}:{remarks[field]}")
        for key in keys:
            piece = f"{{key: {yaml_scalar(key)}, shift: {shift}}}" if shift else yaml_scalar(key)
            lines.append(f"  - {piece}{_width(episode, key)}")
    if others := [key for key in numbers if key not in taken and not joined_keys(key)[1:]]:
        lines += ["# Other keys:", *(f"#  - {yaml_scalar(k)}{_width(episode, k)}" for k in others)]
    if cameras := recording.cameras:
        whole = {n: has_step_rows(recording, recording.frame_count(c)) for n, c in cameras.items()}
        lines.append(f"cameras:{'' if any(whole.values()) else ' {}'}  # role: camera")
        for name in cameras:
            line = f"  {yaml_scalar(name)}: {yaml_scalar(name)}"
            lines.append(line if whole[name] else f"#{line}  # it has no frame for each step")
        lines.append("# channel_order: bgr  # or rgb, if the preview's colours are swapped")
        lines.append("# flip: vertical  # or none, horizontal, both")
    if not recording.instruction:
        lines.append("# instruction: {text: Say what the task is.}")
    rate = recording.control_hz
    lines.append(f"control_hz: {rate:g}" if rate else "# control_hz: 30")
    if recording.conventions.layout == "other" and not recording.entry.locator:
        lines.append("# episodes: run_*  # if each of these groups of a file is an episode")
    return "\n".join(lines) + "\n"


def _choose(
    episode: EpisodeReader, candidates: list[str]
) -> tuple[dict[Field, list[str]], dict[Field, str]]:
    """Give each field's keys, and the comment that says how sure they are."""
    chosen, remarks = dict[Field, list[str]](), dict[Field, str]()
    known = {field: recorded_keys(episode, field) for field in FIELDS if has_field(episode, field)}
    free = [key for key in candidates if all(key not in keys for keys in known.values())]
    for field in FIELDS:
        chosen[field] = known.get(field) or _guess(free, field)
        remarks[field] = "" if field in known else "  # guessed from the names"
    if not chosen["state"]:
        others = (key for key in free if key not in chosen["action"])
        chosen["state"] = [key for key in others if not _NO_STATE.search(key)]
        remarks["state"] = "  # guessed: no key is named as a state, so these are all the others"
    return chosen, remarks


def _is_usable(recording: Recording, key: str) -> bool:
    try:
        values = recording.array(key)
    except DataError:
        return False  # It stays among the other keys, and `check` reports it.
    return values.dtype != object and bool(np.isfinite(values).all())


def _guess(keys: list[str], field: Field) -> list[str]:
    def meaning(key: str) -> Field | None:
        return next((name for name, words in _WORDS.items() if words.search(key)), None)

    return [key for key in keys if meaning(key) == field and not key.startswith("next_")]


def _width(episode: EpisodeReader, key: str) -> str:
    info = episode.recording.arrays.get(key)
    return f"  # {math.prod(info.shape[1:])} wide" if info and -1 not in info.shape else ""


def yaml_scalar(text: str) -> str:
    """Spell text so that YAML reads back the same text, on one line."""
    plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", text, re.ASCII) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())
