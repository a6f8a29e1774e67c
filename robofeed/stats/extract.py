"""Read from an episode the series that statistics are computed of."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from robofeed.data.loop import Batch
from robofeed.data.names import Names, describe_order, is_misordered, reordering_recipe
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.data.vectors import FIELDS, Field, Vectors
from robofeed.errors import DataError, UsageError
from robofeed.formats.base import Recording
from robofeed.profile import SampleSettings
from robofeed.recipes.columns import count_columns, recorded_names
from robofeed.stats.chunks import Chunks, Extracted
from robofeed.stats.options import EVERY_ARRAY, Options, absolute_dimensions
from robofeed.transforms.episodes import action_chunks
from robofeed.transforms.relative import RelativeActions

MAX_ARRAY_WIDTH = 4096
"""An array with more values a step, such as a point cloud, is summarised only when named."""

_PROBES = 5
_NO_STATE = np.zeros((0, 0))
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    """The series of values to take from each episode of one dataset."""

    fields: tuple[Field, ...]
    arrays: tuple[str, ...]
    delta: bool
    absolute: tuple[int, ...]
    settings: SampleSettings
    """Of the chunks that are counted."""
    names: dict[str, Names]
    """Of the series that have names, as the first named episode has them."""

    def __call__(self, episode: EpisodeReader) -> dict[str, Extracted]:
        """Give `state`, `action` and `arrays/KEY`, each with a row or more."""
        if len(episode) == 0:
            raise episode.fault("the episode has no steps")
        series: dict[str, Extracted] = {name: episode.finite_vectors(name) for name in self.fields}
        for name in self.fields:
            episode.check_order(name, self.names.get(name))
        settings = self.settings
        plain = settings.action_mode == "absolute" and not self.delta
        if not plain or settings.action_chunk > 1 or settings.action_stride > 1:
            series["action"] = self._action_chunks(episode)
        for key in self.arrays:
            series[f"arrays/{key}"] = _array(episode, key, self.names.get(f"arrays/{key}"))
        return series

    def record(self) -> dict[str, Any]:
        """Give all that decides the values, but for the settings that `meaning` records."""
        return {**vars(self), "settings": self.settings.action_chunk}

    def _action_chunks(self, episode: EpisodeReader) -> Chunks:
        action, transform = episode.finite_vectors("action"), action_chunks(episode, self.settings)
        if self.delta:
            transform = replace(transform, relative=self._subtraction(episode))
        steps, ends = np.arange(len(episode)), np.append(episode.timeline.cuts, len(episode))
        left = ends[ends.searchsorted(steps, side="right")] - steps
        state = episode.finite_vectors("state").values if transform.relative else _NO_STATE
        return Chunks(action.values, action.dimensions, action.width, transform, state, left)

    def _subtraction(self, episode: EpisodeReader) -> RelativeActions:
        """Subtract the state from all but `absolute`, whatever their kinds, as openpi does."""
        state, action = episode.vectors("state"), episode.vectors("action")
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
            cause = describe_order("state and the action", "the action", theirs, "the state", ours)
            raise UsageError(
                f"{episode.recording.origin}: there is no delta, as {cause}.",
                fix=reordering_recipe("state", episode.only_key("state"), theirs, ours),
            )
        columns, origins = (tuple(map(v.dimensions.index, moving)) for v in (action, state))
        return RelativeActions(columns, origins)


def _array(episode: EpisodeReader, key: str, usual: Names | None) -> Vectors:
    """Read an array, with its columns in the order of the `usual` names."""
    recording = episode.recording
    values = recording.array(key)
    if values.dtype.kind not in "biuf" or values.ndim == 0 or values.size == 0:
        raise recording.fault(f"'{key}' is not a row of numbers for each step", "Leave it out.")
    edited = episode.rate or (episode.decision and (episode.decision.keep or episode.decision.lag))
    if edited and (recording.streams or len(values) >= recording.steps):
        values = episode.at_steps(key)
    values = values.reshape(len(values), -1)
    if not np.isfinite(values).all():
        step, column = np.argwhere(~np.isfinite(values))[0]
        cause = f"'{key}' is {values[step, column]} at step {step}, column {column}"
        if recording.streams:  # That is how a sound message lacks a joint, or a scan a range.
            raise recording.fault(cause, "Leave it out.")
        raise recording.fault(cause)
    known = recorded_names(recording, key, values.shape[1])
    if usual and known and is_misordered(usual, own := known.names):
        if sorted(own) != sorted(usual) or len(set(own)) < len(own):
            cause = describe_order(f"array '{key}'", "other episodes", usual, "this one", own)
            raise recording.fault(cause, "Leave it out.")
        values = values[:, [own.index(name) for name in usual]]
    return Vectors(values, tuple(range(values.shape[1])), values.shape[1])


def choose_series(table: EpisodeTable, options: Options, settings: SampleSettings) -> Extraction:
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
    # A bag's other topics have nothing to do with the robot's steps, so either field is enough.
    enough = 1 if any(recording.streams for recording in probes) else len(FIELDS)
    if EVERY_ARRAY in options.arrays or len(present) < enough:
        arrays += [key for recording in probes for key in _numeric_keys(recording)]
    chosen = tuple(field for field in FIELDS if field in present)
    if not chosen and not arrays:
        raise DataError(
            f"{table.path}: there is no numeric array with a row for each step.",
            fix="See its keys with `robofeed inspect`, and name a `state` in a recipe.",
        )
    keys = tuple(sorted(set(arrays)))
    names: dict[str, Names] = {}
    # A list of episodes may come from several datasets, of which only some have names.
    looked = table.rows if table.own_options else spaced
    for _, own in Batch(list(table.unfiltered().refs(looked))).map(partial(_names, chosen, keys)):
        if (names := own) or not table.own_options:
            break
    return Extraction(chosen, keys, options.delta, options.absolute, settings, names)


def warn_of_subtracted_rotations(table: EpisodeTable, options: Options, width: int) -> None:
    """Warn where `delta` takes the difference of two rotations' numbers."""
    if not any(piece.rotation for piece in table.options.recipe.action or ()):
        return
    absolute = absolute_dimensions(options.absolute, width)
    for _, action in Batch([table.unfiltered().ref(0)]).map(lambda own: own.vectors("action")):
        for span in action.spans:
            if span.rotation and not absolute.issuperset(action.dimensions[span.start : span.stop]):
                _log.warning(
                    "%s: `delta` subtracts the rotation '%s' (%s) number by number, as openpi "
                    "does, which gives no relative rotation. `sample.action_mode` in a profile "
                    "composes rotations.",
                    *(table.name, span.key, span.rotation),
                )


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
