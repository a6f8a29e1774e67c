"""One episode's values under LeRobot's keys, as NumPy arrays."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from robofeed.compat.lerobot.features import Feature, find_features, is_from_lerobot
from robofeed.data.reader import EpisodeReader
from robofeed.formats.base import Recording
from robofeed.formats.lerobot.recording import ACTION, STATE
from robofeed.formats.writing.values import as_utf8, normalised
from robofeed.images import frames
from robofeed.images.frames import Array, Camera
from robofeed.profile import SampleSettings
from robofeed.transforms.episodes import action_chunks

_WIDENED = {"f": np.float32, "i": np.int64, "u": np.int64}


class _View(NamedTuple):
    camera: Camera
    rows: Array
    in_metres: bool


class Steps:
    """A row of each column for each step, in LeRobot's types. It keeps no file open."""

    def __init__(
        self,
        episode: EpisodeReader,
        features: Mapping[str, Feature],
        tasks: Mapping[str, int],
        settings: SampleSettings,
    ) -> None:
        own = find_features(episode, settings)
        self._features, self._settings = features, settings
        self.real_actions = episode.real_actions
        self.columns = {
            key: _column(episode, key, feature._replace(name=own[key].name))
            for key, feature in features.items()
            if feature.origin != "camera"
        }
        numbers = {text: tasks[as_utf8(text)] for text in set(episode.instructions)}
        self.columns["task_index"] = np.array([numbers[text] for text in episode.instructions])
        if is_from_lerobot(episode) and episode.recording.has_array("timestamp"):
            self.columns["timestamp"] = episode.at_steps("timestamp").ravel().astype(np.float32)
        self._views = {key: _view(episode, f) for key, f in own.items() if f.origin == "camera"}
        self.is_relative = settings.action_mode != "absolute"
        if self.is_relative:
            self._chunks = action_chunks(episode, settings)
            self._state, self._action = episode.vectors("state"), episode.vectors("action")

    @property
    def nbytes(self) -> int:
        """An estimate, which allows for the vectors that relative actions are made from."""
        arrays = *self.columns.values(), *(view.rows for view in self._views.values())
        return (3 if self.is_relative else 1) * sum(array.nbytes for array in arrays)

    def action_windows(self, steps: int | Array, stop: int) -> Array:
        """Give the chunks [..., length, D] that `action_mode` makes, in a segment up to `stop`."""
        chunks = self._chunks.apply(self._action.values, self._state.values, steps, stop)
        width = self._features[ACTION].shape[0]
        return _spread(chunks.astype(np.float32), self._action.dimensions, width)

    def frames(self, recording: Recording, key: str, steps: Array) -> Array:
        """Give [steps, H, W, C]: `uint8` colour, or float32 depth. A missing camera is black."""
        if key not in self._views:
            shape = self._features[key].shape
            shape = (*shape[1:], shape[0]) if shape[0] <= 3 < shape[2] else shape
            return np.zeros((len(steps), *shape), np.uint8 if shape[2] == 3 else np.float32)
        camera, rows, in_metres = self._views[key]
        wanted = rows[steps].tolist()
        decoded = {row: self._decode(recording, camera, row) for row in sorted(set(wanted))}
        stack = np.stack([decoded[row] for row in wanted])
        return stack.astype(np.float32) * (1000 if in_metres else 1) if camera.depth else stack

    def _decode(self, recording: Recording, camera: Camera, row: int) -> Array:
        size, fit = self._settings.image_size, self._settings.image_fit
        try:
            return frames.decode(recording.frame(camera, row), camera, size, fit=fit)
        except ValueError as error:
            cause = f"frame {row} of '{camera.key}' does not decode: {error}"
            raise recording.fault(cause) from None


def messages(text: str) -> list[dict[str, Any]]:
    """Parse a row of one of LeRobot's language columns."""
    rows: list[dict[str, Any]] = json.loads(text) or []
    for row in rows:
        if calls := row.get("tool_calls"):
            row["tool_calls"] = [json.loads(c) if isinstance(c, str) else c for c in calls]
        if row.get("timestamp") is not None:
            row["timestamp"] = float(np.float32(row["timestamp"]))
    return rows


def _view(episode: EpisodeReader, feature: Feature) -> _View:
    """Depth video is read as millimetres, whatever unit it was recorded in."""
    camera = episode.camera(feature.name)
    unit = (feature.description.get("info") or {}).get("depth_unit")
    return _View(camera, episode.camera_rows(camera), unit == "m" and not frames.is_video(camera))


def _column(episode: EpisodeReader, key: str, feature: Feature) -> Array:
    if feature.origin == "field":
        vectors = episode.finite_vectors("state" if key == STATE else "action")
        values = _spread(vectors.values, vectors.dimensions, math.prod(feature.shape))
        values = values.reshape(-1, *feature.shape).astype(feature.description["dtype"])
    else:
        values = normalised(episode.at_steps(feature.name))[0]
    if feature.description["dtype"] == "language":
        return values if values.dtype == object else np.full(len(values), "[]", object)
    values = values.reshape(len(values)) if feature.shape == (1,) else values
    return values.astype(_WIDENED.get(values.dtype.kind, values.dtype), copy=False)


def _spread(values: Array, dimensions: tuple[int, ...], width: int) -> Array:
    spread = np.zeros((*values.shape[:-1], width), values.dtype)
    spread[..., dimensions] = values
    return spread
