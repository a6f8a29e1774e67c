"""A recipe to start from, with the keys guessed from their names."""

import json
import math
import re

import yaml

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS, Field
from robofeed.inspection.signals import has_field, source_keys, vector_keys

_WORDS: dict[Field, re.Pattern[str]] = {
    "action": re.compile("action|actuation|command|cmd|target|ctrl", re.I),
    "state": re.compile("state|qpos|joint|pos|grip|proprio", re.I),
}


def starter_recipe(episode: EpisodeReader) -> str:
    """Write YAML that loads as it stands. The keys that it leaves out are there as comments."""
    recording = episode.recording
    numbers, real = vector_keys(recording, ("float", "int", "uint", "bool")), vector_keys(recording)
    candidates = [key for key in numbers if key in real or "grip" in key.lower()]
    lines, taken = [], set()
    if groups := episode.recipe.episodes:
        lines.append(
            f"episodes: {_scalar(groups)}  # guessed; the keys below start at such a group"
        )
    for field in FIELDS:
        known = has_field(episode, field)
        keys = source_keys(episode, field) if known else _guess(candidates, field)
        taken.update(keys)
        shift = recording.conventions.action_shift if known and field == "action" else 0
        if not keys:
            lines.append(f"# {field}: [KEY, ...]")
            continue
        lines.append(f"{field}:" if known else f"{field}:  # guessed from the names")
        for key in keys:
            piece = f"{{key: {_scalar(key)}, shift: {shift}}}" if shift else _scalar(key)
            lines.append(f"  - {piece}{_width(episode, key)}")
    if others := [key for key in numbers if key not in taken]:
        lines += ["# Other keys:", *(f"#  - {_scalar(k)}{_width(episode, k)}" for k in others)]
    if recording.cameras:
        lines.append("cameras:  # role: camera")
        lines += [f"  {_scalar(name)}: {_scalar(name)}" for name in recording.cameras]
        lines.append("# channel_order: bgr  # or rgb, if the preview's colours are swapped")
        lines.append("# flip: vertical  # or none, horizontal, both")
    if not recording.instruction:
        lines.append("# instruction: {text: Say what the task is.}")
    rate = recording.control_hz
    lines.append(f"control_hz: {rate:g}" if rate else "# control_hz: 30")
    if recording.conventions.layout == "other" and not recording.entry.locator:
        lines.append("# episodes: run_*  # if each of these groups of a file is an episode")
    return "\n".join(lines) + "\n"


def _guess(keys: list[str], field: Field) -> list[str]:
    def meaning(key: str) -> Field | None:
        return next((name for name, words in _WORDS.items() if words.search(key)), None)

    return [key for key in keys if meaning(key) == field and not key.startswith("next_")]


def _width(episode: EpisodeReader, key: str) -> str:
    info = episode.recording.arrays.get(key)
    return f"  # {math.prod(info.shape[1:])} wide" if info and -1 not in info.shape else ""


def _scalar(text: str) -> str:
    """Spell text so that YAML reads back the same text, on one line."""
    plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())
