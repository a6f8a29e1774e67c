"""Put what an episode holds under a target's keys."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import Field
from robofeed.formats.base import as_text
from robofeed.formats.writing.base import Target
from robofeed.formats.writing.values import Kind, as_utf8, normalised
from robofeed.images.frames import Array, Camera
from robofeed.recipes.model import Piece

_FIELDS: tuple[Field, ...] = ("state", "action")
_LEROBOT_NUMBERS = ("frame_index", "episode_index", "index", "task_index")
_OF_THE_OLD_FILE = ("compress", "compress_len")
"""What ALOHA's recorder says of how it padded its JPEGs, which a new file does not share."""


_LARGE_ROW = 1024

Written = tuple[Literal["arrays", "attributes", "cameras"], str]
"""A section of a schema, and a key in it."""


class Remark(NamedTuple):
    """What the user should know about a recorded key."""

    what: str
    key: str
    only_if: Written | None
    """It is true only if this turns out to be written."""


@dataclass
class Outline:
    """What an episode would put in a target. Equal outlines stand for most of a dataset."""

    arrays: dict[str, Kind] = field(default_factory=dict)
    attributes: dict[str, Kind] = field(default_factory=dict)
    cameras: dict[str, Camera] = field(default_factory=dict)
    notes: list[Remark] = field(default_factory=list)


class KeyMapping:
    """An episode under a target's keys. Arrays are read only when they are asked for."""

    def __init__(self, episode: EpisodeReader, target: Target) -> None:
        self._episode = episode
        self._recording = episode.recording
        self._target = target
        self._fields: dict[str, Field] = {}
        self._arrays: dict[str, str] = {}
        self._attributes: dict[str, Any] = {}
        self._notes: list[Remark] = []
        self.cameras: dict[str, Camera] = {}
        self._map_cameras()
        self._map_values(self._map_fields())

    def outline(self) -> Outline:
        outline = Outline(cameras=self.cameras, notes=self._notes)
        for key in (*self._fields, *self._arrays):
            info = self._recording.arrays[self._arrays[key]] if key in self._arrays else None
            # Small rows are read, as pickles are described by the first: perhaps 0 among floats.
            large = info and min(info.shape) >= 0 and math.prod(info.shape[1:]) >= _LARGE_ROW
            if info and large and (kind := Kind(info.shape[1:], info.dtype)).is_number:
                outline.arrays[key] = kind
            else:
                values, dtype = self._array(key)
                outline.arrays[key] = Kind(values.shape[1:], dtype)
        for key, value in self._attributes.items():
            values, dtype = normalised(value)
            outline.attributes[key] = Kind(values.shape, dtype)
        return outline

    def arrays(self, keys: Collection[str]) -> dict[str, Array]:
        arrays = {k: self._array(k)[0] for k in (*self._fields, *self._arrays) if k in keys}
        for key, step, row in (("is_first", 0, 0), ("is_last", -1, self._recording.steps - 1)):
            if self._arrays.get(key) == key and key in arrays and arrays[key].dtype == bool:
                arrays[key][step] |= self._recording.array(key)[row]  # A trim may drop that row.
        return arrays

    def attributes(self, keys: Collection[str]) -> dict[str, Array]:
        return {key: normalised(value)[0] for key, value in self._attributes.items() if key in keys}

    def tasks(self) -> list[str]:
        """Give each step's instruction. In LeRobot it can change within an episode."""
        episode, recording = self._episode, self._recording
        instruction = as_utf8(episode.instruction)
        if not self._from_lerobot or episode.recipe.instruction:
            return [instruction] * len(episode)
        texts = json.loads(recording.attributes["tasks"])
        numbers = episode.at_steps("task_index").ravel()
        return [as_utf8(texts.get(str(number)) or instruction) for number in numbers.tolist()]

    @property
    def _from_lerobot(self) -> bool:
        recording = self._recording
        laid_out = recording.conventions.state == "observation.state"
        return laid_out and recording.has_array("task_index") and "tasks" in recording.attributes

    def _array(self, key: str) -> tuple[Array, str]:
        if key in self._fields:
            return normalised(self._episode.vectors(self._fields[key]).placed())
        return normalised(self._episode.at_steps(self._arrays[key]))

    def _map_cameras(self) -> None:
        roles = self._episode.roles
        for name, camera in roles.items():
            self._episode.camera_rows(camera)  # Refuses a camera that lacks frames.
            colours = sum(not other.depth for other in self.cameras.values())
            key = self._target.camera_key(name.replace("/", "_"), camera, colours)
            while key in self.cameras:
                key += "_"
            self.cameras[key] = camera
            if name != camera.name:
                self._note("Named by their roles", f"{camera.name} as {name}", ("cameras", key))
            self._note_spare_row(camera.name, self._recording.frame_count(camera), ("cameras", key))
        used = {camera.key for camera in roles.values()}
        for camera in self._recording.cameras.values():
            if camera.key not in used:
                self._note("Left out, as the recipe gives them no role", camera.name)

    def _map_fields(self) -> set[str]:
        """Give the recorded keys that the state and the action stand for."""
        replaced = set()
        for name in _FIELDS:
            usual = getattr(self._recording.conventions, name)
            if getattr(self._episode.recipe, name) is None:
                if usual is None or not self._recording.has_array(usual):
                    self._note("Missing, until a `--recipe` says which keys they are", name)
                    continue
                replaced.add(usual)
                self._note_spare_row(usual, self._recording.arrays[usual].shape[0], None)
            elif self._only_regroups(name, usual):
                replaced.add(usual)
            self._fields[getattr(self._target, f"{name}_key")] = name
        return replaced

    def _only_regroups(self, name: Field, key: str) -> bool:
        """Tell whether a recipe's field is just the array under a key, which then needs no copy."""
        pieces, info = getattr(self._episode.recipe, name), self._recording.arrays.get(key)
        if not info or len(info.shape) != 2 or info.shape[0] != self._recording.steps:
            return False
        every = list(range(info.shape[1]))
        plain = all(p == Piece(key=key, columns=p.columns, place=p.place) for p in pieces)
        in_order = [column for piece in pieces for column in piece.columns or every] == every
        return plain and in_order and self._episode.space is None

    def _map_values(self, replaced: set[str]) -> None:
        recording, target, steps = self._recording, self._target, self._recording.steps
        remade = set(self._remade())
        taken = {*self._fields, *self.cameras, *target.own_keys}
        if target.instruction_key and not self._keeps_instructions(target.instruction_key):
            taken.add(target.instruction_key)
        once = {key: value for key, value in recording.attributes.items() if key not in remade}
        rowless: dict[str, str] = {}
        for key, info in recording.arrays.items():
            if key in replaced or key in remade:
                continue
            rows = info.shape[0] if info.shape else None
            if rows == steps or (rows == steps + 1 and recording.conventions.trailing_row):
                written = self._free(("arrays", target.array_key(key)), taken)
                self._note_spare_row(key, rows, written)
                self._arrays[written[1]] = key
            elif not self._is_the_instruction(key, value := recording.array(key)):
                name = key if key not in once else f"{key}_array"
                once[name], rowless[name] = value, key
        taken = {*target.own_attributes, *(() if target.attributes_apart else taken)}
        for key, value in once.items():
            if not self._is_the_instruction(key, value):
                written = self._free(("attributes", target.attribute_key(key)), taken)
                self._attributes[written[1]] = value
                if key in rowless:
                    what = "Written as attributes, having no row for each step"
                    self._note(what, rowless[key], written)

    def _remade(self) -> Iterator[str]:
        """Yield the keys that only describe the old file, and that the new one has anew."""
        recording, target = self._recording, self._target
        if recording.conventions.layout == "aloha":
            yield from _OF_THE_OLD_FILE
        if target.holds_rate and "control_hz" in recording.attributes:
            yield "control_hz"
        if target.reader == "vla":
            yield "packet_times_ms"
        if target.reader == "lerobot" and self._from_lerobot:
            yield from (*_LEROBOT_NUMBERS, "tasks")
            if recording.has_array("timestamp") and (rate := self._episode.control_hz):
                times = recording.array("timestamp").ravel()
                if np.allclose(times, np.arange(len(times)) / rate, atol=1e-4):
                    yield "timestamp"

    def _keeps_instructions(self, key: str) -> bool:
        """Tell whether a recorded array can stay as the target's instruction for each step."""
        if self._episode.recipe.instruction or not self._recording.has_array(key):
            return False
        values = self._recording.array(key)
        return values.ndim == 1 and values.dtype.kind in "OSU"

    def _is_the_instruction(self, key: str, value: Any) -> bool:
        named = key in ("instruction", "inst") and np.size(value) == 1
        return named and as_text(value) == self._episode.instruction

    def _free(self, place: Written, taken: set[str]) -> Written:
        """Take a key, moving it aside if it is another's, or a group that holds another."""
        section, wanted = place
        key = wanted
        while any(f"{key}/".startswith(f"{t}/") or t.startswith(f"{key}/") for t in taken):
            aside = f"recorded{self._target.separator}"
            key = f"{aside}{key}" if key == wanted else f"{key.replace('/', '_')}_"
        if key != wanted:
            self._note(
                "Kept as recorded under another key, as its own is taken",
                f"{wanted} as {key}",
                (section, key),
            )
        taken.add(key)
        return section, key

    def _note_spare_row(self, key: str, rows: int, only_if: Written | None) -> None:
        if rows > self._recording.steps:
            self._note("Written without the row after the last step", key, only_if)

    def _note(self, what: str, key: str, only_if: Written | None = None) -> None:
        self._notes.append(Remark(what, key, only_if))
