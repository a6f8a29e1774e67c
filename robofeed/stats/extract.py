"""Read from an episode the series that statistics are computed of."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from robofeed.data.loop import Batch
from robofeed.data.names import Names, describe_order, reordering_recipe
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.data.vectors import FIELDS, Field, Vectors
from robofeed.errors import DataError, UsageError
from robofeed.formats.base import Recording
from robofeed.recipes.columns import count_columns, recorded_names
from robofeed.stats.options import EVERY_ARRAY, Options, absolute_dimensions

MAX_ARRAY_WIDTH = 4096
"""An array with more values a step, such as a point cloud, is summarised only when named."""

_PROBES = 5


@dataclass(frozen=True)
class Extraction:
    """The series of values to take from each episode of one dataset."""

    fields: tuple[Field, ...]
    arrays: tuple[str, ...]
    delta: bool
    absolute: tuple[int, ...]
    horizon: int
    names: dict[str, Names]
    """Of the series that have names, as the first named episode has them."""

    def __call__(self, episode: EpisodeReader) -> dict[str, Vectors]:
        """Give `state`, `action` and `arrays/KEY`, each with a row or more."""
        if len(episode) == 0:
            raise episode.fault("the episode has no steps")
        series: dict[str, Vectors] = {name: episode.finite_vectors(name) for name in self.fields}
        for name in self.fields:
            episode.check_order(name, self.names.get(name))
        if self.delta or self.horizon > 1:
            series["action"] = self._action_chunks(episode)
        for key in self.arrays:
            series[f"arrays/{key}"] = _array(episode, key)
        return series

    def _action_chunks(self, episode: EpisodeReader) -> Vectors:
        """Give each step's chunk of actions, padded with the last; if `delta`, less its state."""
        action = episode.finite_vectors("action")
        steps = len(action.values)
        rows = np.minimum(np.arange(steps)[:, None] + np.arange(self.horizon), steps - 1)
        chunks = action.values[rows]  # [T, horizon, D]
        if self.delta:
            state = episode.finite_vectors("state")
            absolute = absolute_dimensions(self.absolute, action.width)
            moving = [d for d in action.dimensions if d not in absolute]
            if lacking := [d for d in moving if d not in state.dimensions]:
                raise UsageError(
                    f"{episode.recording.origin}: the state has no dimension {lacking[0]} for "
                    "the action to be relative to.",
                    fix="List that dimension in `absolute`, or align the two in a recipe.",
                )
            ours, theirs = self.names.get("state", ()), self.names.get("action", ())
            if sorted(ours) == sorted(theirs) and any(ours[d] != theirs[d] for d in moving if ours):
                cause = describe_order(
                    "state and the action", "the action", theirs, "the state", ours
                )
                key = episode.only_key("state")
                raise UsageError(
                    f"{episode.recording.origin}: there is no delta, as {cause}.",
                    fix=reordering_recipe("state", key, theirs, ours),
                )
            origin = state.values[:, None, [state.dimensions.index(d) for d in moving]]
            chunks = chunks.astype(np.float64)
            chunks[:, :, [action.dimensions.index(d) for d in moving]] -= origin
        return action._replace(values=chunks.reshape(steps * self.horizon, -1))


def _array(episode: EpisodeReader, key: str) -> Vectors:
    recording = episode.recording
    values = recording.array(key)
    if values.dtype.kind not in "biuf" or values.ndim == 0 or values.size == 0:
        raise recording.fault(f"'{key}' is not a row of numbers for each step", "Leave it out.")
    values = values.reshape(len(values), -1)
    if not np.isfinite(values).all():
        step, column = np.argwhere(~np.isfinite(values))[0]
        raise recording.fault(f"'{key}' is {values[step, column]} at step {step}, column {column}")
    return Vectors(values, tuple(range(values.shape[1])), values.shape[1])


def choose_series(table: EpisodeTable, options: Options) -> Extraction:
    """Look at a few episodes to see whether there is a state and an action, and what else."""
    present: set[Field] = {field for field in FIELDS if getattr(table.options.recipe, field)}
    probes, spaced = [], table.rows[:: max(1, len(table) // _PROBES)]
    # A damaged episode is reported in its turn, with the dataset's other faults.
    for _, (recording, fields) in Batch(list(table.unfiltered().refs(spaced))).map(_usual_fields):
        present |= fields
        probes.append(recording)
        if len(present) == len(FIELDS):
            break
    if not probes:
        present = set(FIELDS)
    arrays = [key for key in options.arrays if key != EVERY_ARRAY]
    if EVERY_ARRAY in options.arrays or len(present) < len(FIELDS):
        arrays += [key for recording in probes for key in _numeric_keys(recording)]
    chosen = tuple(field for field in FIELDS if field in present)
    if not chosen and not arrays:
        raise DataError(f"{table.path}: there is no numeric array.", fix="Check the path.")
    keys = tuple(sorted(set(arrays)))
    names: dict[str, Names] = {}
    # A list of episodes may come from several datasets, of which only some have names.
    looked = table.rows if table.own_options else spaced
    for _, own in Batch(list(table.unfiltered().refs(looked))).map(partial(_names, chosen, keys)):
        if (names := own) or not table.own_options:
            break
    return Extraction(chosen, keys, options.delta, options.absolute, options.horizon, names)


def _names(
    fields: tuple[Field, ...], keys: tuple[str, ...], episode: EpisodeReader
) -> dict[str, Names]:
    recording = episode.recording
    names: dict[str, Names] = {field: own for field in fields if (own := episode.names(field))}
    for key in filter(recording.column_names, keys):
        if known := recorded_names(recording, key, count_columns(recording, key) or 0):
            names[f"arrays/{key}"] = known.names
    return names


def _usual_fields(episode: EpisodeReader) -> tuple[Recording, set[Field]]:
    recording = episode.recording
    keys = {field: getattr(recording.conventions, field) for field in FIELDS}
    return recording, {field for field, key in keys.items() if key and recording.has_array(key)}


def _numeric_keys(recording: Recording) -> list[str]:
    return [
        key
        for key, (shape, dtype) in recording.arrays.items()
        if dtype.startswith(("bool", "float", "int", "uint"))
        and shape
        and shape[0] >= recording.steps
        and min(shape) > 0
        and math.prod(shape[1:]) <= MAX_ARRAY_WIDTH
    ]
