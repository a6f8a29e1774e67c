"""Map an episode's arrays, attributes and cameras to the keys of the target format."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from robofeed.data.names import Names
from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import Field
from robofeed.formats.base import NAMES_ATTRIBUTE, STEP_INSTRUCTIONS, as_text
from robofeed.formats.lerobot import language
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.writing.base import Target
from robofeed.formats.writing.values import Kind, as_utf8, normalised
from robofeed.images.frames import Array, Camera
from robofeed.recipes.columns import count_columns, pick_columns, recorded_names
from robofeed.recipes.instructions import has_lerobot_tasks

if TYPE_CHECKING:
    from robofeed.formats.lerobot.packets import VideoKind

_FIELDS: tuple[Field, ...] = ("state", "action")
_LEROBOT_NUMBERS = ("frame_index", "episode_index", "index", "task_index")
_OF_THE_OLD_FILE = ("compress", "compress_len")
"""ALOHA's keys for the padding of its JPEGs, which would be wrong in a new file."""


_LARGE_ROW = 1024
_REGROUPING = {"key", "columns", "place", "names", "kind"}
"""The keys of a piece that change no value."""

Written = tuple[Literal["arrays", "attributes", "cameras"], str]
"""A section of a schema, and a key in it."""


class Remark(NamedTuple):
    """A note for the user about a recorded key."""

    what: str
    key: str
    only_if: Written | None
    """Show the note only if this key is written."""


@dataclass
class Outline:
    """The keys, shapes and types that an episode would write. Most episodes share one."""

    arrays: dict[str, Kind] = field(default_factory=dict)
    attributes: dict[str, Kind] = field(default_factory=dict)
    cameras: dict[str, Camera] = field(default_factory=dict)
    notes: list[Remark] = field(default_factory=list)
    names: dict[str, Names] = field(default_factory=dict)
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What a LeRobot source says of the keys that are copied as they are."""
    videos: "dict[str, VideoKind | str]" = field(default_factory=dict)
    """For each camera, the kind of its packets, or the reason why they are not copied."""
    redundant: tuple[str, ...] = ()
    """Arrays that the target makes anew with the same values."""
    rekeyed: bool = False
    """Whether a key of the source has another content in the target, or a camera another key."""
    stated_hz: float | None = None
    """The rate in a LeRobot source's `info.json`, which a real clock may stray from."""
    measured_hz: bool = False
    """Whether its rate is only measured, as a bag's is, and so varies a little."""


class KeyMapping:
    """An episode under a target's keys. Arrays are read only when they are asked for."""

    def __init__(self, episode: EpisodeReader, target: Target) -> None:
        self._episode = episode
        self._recording = episode.recording
        self._target = target
        self._relabelled = bool(episode.decision and episode.decision.instruction is not None)
        self._fields: dict[str, Field] = {}
        self._arrays: dict[str, str] = {}
        self._attributes: dict[str, Any] = {}
        self._notes: list[Remark] = []
        self._copied: dict[str, str] = {}
        """The recorded key of the state and the action, where they are written unchanged."""
        self._lerobot = None
        if target.keeps_lerobot and isinstance(self._recording, LeRobotRecording):
            self._lerobot = self._recording
        self.cameras: dict[str, Camera] = {}
        self._map_cameras()
        self._map_values(self._map_fields())
        if episode.alignment and not (self._fields or self.cameras):
            raise episode.fault(
                "it has no state, no action and no camera to write",
                "Say in a recipe which topics are the `state` and the `action`. "
                "`robofeed inspect` prints one.",
            )
        self.names = self._find_names()
        if self.names and not target.holds_names:
            self._attributes[target.attribute_key(NAMES_ATTRIBUTE)] = json.dumps(self.names)
        if not target.holds_instructions and len(set(self.tasks())) > 1:
            self._note(f"{target.name} holds only the first instruction of", episode.id)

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
        outline.names = self.names
        outline.measured_hz = bool(self._episode.alignment and not self._episode.recipe.control_hz)
        if source := self._lerobot:
            kept = self._arrays | self._copied | {k: c.key for k, c in self.cameras.items()}
            for recorded, feature in source.features.items():  # Policies go by their order.
                for key in (key for key in kept if kept[key] == recorded):
                    outline.features[key] = feature.model_dump(exclude_unset=True)
            changed = (key for key in self._fields if key not in self._copied)
            outline.rekeyed = any(map(source.has_array, changed)) or any(
                key != camera.key for key, camera in self.cameras.items()
            )
            outline.stated_hz = None if self._episode.recipe.control_hz else source.stated_hz
        if self._target.keeps_lerobot and self._has_regular_times(outline.stated_hz):
            outline.redundant = tuple(k for k, own in self._arrays.items() if own == "timestamp")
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
        """Give each step's instruction."""
        texts = self._episode.instructions
        cleaned = {text: as_utf8(text) for text in set(texts)}
        return [cleaned[text] for text in texts]

    def _find_names(self) -> dict[str, Names]:
        names = {key: own for key, f in self._fields.items() if (own := self._episode.names(f))}
        recording = self._recording
        for key, recorded in self._arrays.items():
            if recording.column_names(recorded):
                width = count_columns(recording, recorded) or 0
                if known := recorded_names(recording, recorded, width):
                    names[key] = known.names
        return names

    def _has_regular_times(self, stated_hz: float | None = None) -> bool:
        """Tell whether a LeRobot source's timestamps are those that the writer computes."""
        recording, rate = self._recording, self._episode.control_hz
        if not (has_lerobot_tasks(recording) and recording.has_array("timestamp") and rate):
            return False
        times = recording.array("timestamp").ravel()
        regular = np.allclose(times, np.arange(len(times)) / rate, atol=1e-4)
        return regular and stated_hz in (None, rate)

    def _array(self, key: str) -> tuple[Array, str]:
        if key in self._fields:
            return normalised(self._episode.vectors(self._fields[key]).placed())
        values = self._episode.at_steps(self._arrays[key])
        if self._relabelled and self._arrays[key] in STEP_INSTRUCTIONS and values.ndim == 1:
            values = np.array(self._episode.instructions, object)
        if key in language.COLUMNS and self._target.keeps_lerobot:
            timed = self._recording.has_array("timestamp") and len(values)
            start = float(self._episode.at_steps("timestamp").flat[0]) if timed else 0
            try:
                values = language.conform(key, values, start)
            except ValueError as error:
                cause = f"'{key}' does not hold LeRobot's messages: {error}"
                raise self._episode.fault(cause) from None
        return normalised(values)

    def _map_cameras(self) -> None:
        roles = self._episode.sampled_cameras if self._episode.alignment else self._episode.roles
        for name, camera in roles.items():
            self._episode.camera_rows(camera)  # Refuses a camera that lacks frames.
            colours = sum(not other.depth for other in self.cameras.values())
            key = self._target.camera_key(name.replace("/", "_"), camera, colours)
            if self._target.keeps_camera_keys and name == camera.name and "/" not in camera.key:
                key = self._recording.cameras[name].key  # A decision may have swapped its frames.
            key = self._target.camera_keys.get(name, key)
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
        """Map state and action, and give the recorded keys that they replace."""
        replaced = set()
        for name in _FIELDS:
            usual = getattr(self._recording.conventions, name)
            key = getattr(self._target, f"{name}_key")
            if getattr(self._episode.recipe, name) is None:
                if usual is None or not self._recording.has_array(usual):
                    self._note("Missing, until a `--recipe` says which keys they are", name)
                    continue
                replaced.add(usual)
                self._note_spare_row(usual, self._recording.arrays[usual].shape[0], None)
                self._copied[key] = usual
            elif columns := self._only_regroups(name, usual):
                replaced.add(usual)
                if columns == sorted(columns):
                    self._copied[key] = usual
            self._fields[key] = name
        return replaced

    def _only_regroups(self, name: Field, key: str) -> list[int]:
        """Give a field's columns if it is just the array under a key, which then needs no copy.

        Columns that are picked by name may be in another order, as their names go with them.
        """
        pieces, info = getattr(self._episode.recipe, name), self._recording.arrays.get(key)
        if not info or len(info.shape) != 2 or info.shape[0] != self._recording.steps:
            return []
        plain = all(
            p.key == key and p.model_dump(exclude_defaults=True).keys() <= _REGROUPING
            for p in pieces
        )
        if self._episode.space is not None or not plain or info.shape[1] < 0:
            return []
        columns = [c for p in pieces for c in pick_columns(self._recording, p, info.shape[1])]
        by_name = any(piece.picks_by_name for piece in pieces)
        whole = (sorted(columns) if by_name else columns) == list(range(info.shape[1]))
        return columns if whole else []

    def _map_values(self, replaced: set[str]) -> None:
        recording, target, steps = self._recording, self._target, self._recording.steps
        remade = set(self._remade())
        taken = {*self._fields, *self.cameras, *target.own_keys}
        if target.instruction_key and not self._keeps_instructions(target.instruction_key):
            taken.add(target.instruction_key)
        once = {key: value for key, value in recording.attributes.items() if key not in remade}
        rowless: dict[str, str] = {}
        if alignment := self._episode.alignment:
            for topic in sorted(recording.streams.keys() - {t.topic for t in alignment.tracks}):
                self._note("Left out, as the recipe does not use these topics", topic)
        for key, info in () if alignment else recording.arrays.items():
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
        """Yield the bookkeeping keys that the writer generates afresh."""
        recording, target = self._recording, self._target
        if recording.conventions.layout == "aloha":
            yield from _OF_THE_OLD_FILE
        if target.holds_rate and "control_hz" in recording.attributes:
            yield "control_hz"
        if target.reader == "vla":
            yield "packet_times_ms"
        yield from (NAMES_ATTRIBUTE, f"episode_metadata/{NAMES_ATTRIBUTE}")
        if target.reader == "lerobot" and has_lerobot_tasks(recording):
            yield from (*_LEROBOT_NUMBERS, "tasks")
            if target.first_revision and self._has_regular_times():
                yield "timestamp"

    def _keeps_instructions(self, key: str) -> bool:
        """Tell whether a recorded array can stay as the target's instruction for each step."""
        if self._episode.recipe.instruction or not self._recording.has_array(key):
            return False
        values = self._recording.array(key)
        return values.ndim == 1 and values.dtype.kind in "OSU"

    def _is_the_instruction(self, key: str, value: Any) -> bool:
        named = key in ("instruction", "inst") and np.size(value) == 1
        return named and (self._relabelled or as_text(value) == self._episode.instruction)

    def _free(self, place: Written, taken: set[str]) -> Written:
        """Reserve a key, renaming it if it collides with another key or group."""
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
        if rows > self._recording.steps and not self._episode.alignment:
            self._note("Written without the row after the last step", key, only_if)

    def _note(self, what: str, key: str, only_if: Written | None = None) -> None:
        self._notes.append(Remark(what, key, only_if))
