"""Read a recording through a recipe and a timeline. Every stage reads episodes this way."""

import operator
from functools import cached_property

import numpy as np

from robofeed.data.alignment import Alignment, Use
from robofeed.data.cameras import EpisodeCameras
from robofeed.data.decisions import Decision
from robofeed.data.names import Names, describe_order, is_misordered, reordering_recipe
from robofeed.data.timeline import Timeline
from robofeed.data.timing import (
    has_rows,
    recorded_timeline,
    with_decision,
    with_recipe,
)
from robofeed.data.tracks import SECOND
from robofeed.data.vectors import FIELDS, Field, Vectors, build_names, build_vectors
from robofeed.formats.base import Recording
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.recipes.columns import check_rows
from robofeed.recipes.instructions import find_changing_instructions, find_instruction
from robofeed.recipes.model import Recipe
from robofeed.recipes.spaces import Space
from robofeed.recipes.spans import Span


class EpisodeReader(EpisodeCameras):
    """One open episode. `Episode` is its public face, and documents the members that they share."""

    def __init__(
        self,
        recording: Recording,
        recipe: Recipe,
        space: Space | None,
        decision: Decision | None = None,
        rate: float | None = None,
        extras: tuple[str, ...] = (),
    ) -> None:
        super().__init__(recording, recipe, decision)
        self.id = recording.entry.id
        self.space = space
        self.rate = rate
        self.extras = extras
        self.cached: dict[Field, Vectors] = {}
        """The state and the action, once read. Callers must not write into them."""
        self._camera_rows: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self.timeline)

    @cached_property
    def timeline(self) -> Timeline:
        timeline = recorded_timeline(self.recording, self.alignment)
        if self.decision:
            lags = {self.decided_camera(name): lag for name, lag in self.decision.lag.items()}
            timeline = with_decision(timeline, self.recording, self.decision, lags)
        own = (self.recorded_hz if self.alignment else self._own_hz) if self.rate else None
        return with_recipe(timeline, self.recording, self.recipe, own, self.rate)

    def segment(self, number: int) -> "EpisodeReader":
        """Give one of the segments between its cuts as an episode of its own."""
        part = EpisodeReader(
            self.recording, self.recipe, self.space, self.decision, self.rate, self.extras
        )
        if number >= len(segments := self.timeline.uncut()):
            raise self.fault("it has changed since it was measured", "Run again.")
        steps, own = np.arange(len(self)), segments[number]
        part.alignment = self.alignment
        part.timeline = self.timeline.where((own.start <= steps) & (steps < own.stop))
        return part

    def segments(self) -> "list[EpisodeReader]":
        """Give the episode itself if it has no cut, and else each of its segments."""
        cuts = len(self.timeline.cuts)
        return [self.segment(number) for number in range(cuts + 1)] if cuts else [self]

    @cached_property
    def alignment(self) -> Alignment | None:
        """For a bag: how the topics in use line up."""
        return (
            Alignment(self.recording, self.recipe, self._uses) if self.recording.streams else None
        )

    @property
    def _uses(self) -> list[Use]:
        uses = []
        for field in FIELDS:
            usual = getattr(self.recording.conventions, field)
            pieces = getattr(self.recipe, field) or ()
            uses += [Use(p.key, p) for p in pieces] or ([Use(usual)] if usual else [])
        still = self.recipe.trim_still_start
        cameras = [camera.key for camera in self.sampled_cameras.values()]
        return [*uses, *map(Use, [*cameras, *self.extras, *([still.key] if still else [])])]

    def times(self, key: str) -> Array | None:
        if not self.recording.streams:
            return None
        uses = self._uses or [Use(key)]
        return np.asarray(Alignment(self.recording, self.recipe, uses).times(key) / SECOND)

    @property
    def recorded_steps(self) -> range | Array:
        return self.timeline.recorded_steps

    @cached_property
    def instruction(self) -> str:
        if self.decision and self.decision.instruction is not None:
            return self.decision.instruction
        if self.changing_instructions:
            return self.changing_instructions[0]
        return find_instruction(self.recording, self.recipe.instruction)

    @cached_property
    def changing_instructions(self) -> tuple[str, ...] | None:
        """Each step's instruction, or None where the recording has only one."""
        chosen = self.recipe.instruction
        if self.decision and self.decision.instruction is not None:
            return None
        if not (texts := find_changing_instructions(self.recording, chosen)):
            return None
        rows = self.recorded_steps
        if self.alignment and chosen and chosen.key:
            rows = self.alignment.index(chosen.key, lasting=True)[rows]
        return tuple(texts[row] for row in rows)

    def instruction_at(self, step: int) -> str:
        return self.changing_instructions[step] if self.changing_instructions else self.instruction

    @property
    def instructions(self) -> tuple[str, ...]:
        return self.changing_instructions or (self.instruction,) * len(self)

    @property
    def control_hz(self) -> float | None:
        return self.rate or self._own_hz

    @property
    def recorded_hz(self) -> float | None:
        """The rate that the recording itself has, whatever the recipe says."""
        return self.alignment.control_hz if self.alignment else self.recording.control_hz

    @property
    def _own_hz(self) -> float | None:
        return self.recipe.control_hz or self.recorded_hz

    @cached_property
    def real_actions(self) -> int:
        """The number of steps before the first whose action is padding for a row past the end.

        Padding before the first row counts as real: the recipe defines how an episode starts.
        """
        ahead = (piece for piece in self.recipe.action or () if piece.shift > 0)
        counts = (int(has_rows(self.recording, self.timeline, piece).sum()) for piece in ahead)
        return min(counts, default=len(self))

    def array(self, key: str) -> Array:
        recording = self.recording
        if key not in recording.arrays and any(c.key == key for c in recording.cameras.values()):
            camera = EpisodeCameras(recording, self.recipe, None).camera(key)  # Not swapped.
            return self._stacked(camera, range(recording.frame_count(camera)))
        return recording.array(key)

    def at_steps(self, key: str) -> Array:
        """Read a recorded array's row for each step."""
        values = self.recording.array(key)
        rows = self.rows(key, len(values))
        if self.alignment and values.dtype.kind == "f" and values.size:
            flat = values.reshape(len(values), -1)
            ticks = self.alignment.at_ticks(key, flat, range(flat.shape[1]))
            return ticks[self.recorded_steps].reshape(-1, *values.shape[1:])
        whole = np.array_equal(rows, np.arange(len(rows)))  # A large array is then not copied.
        return values[: len(rows)] if whole else values.take(rows, axis=0)

    def rows(self, key: str, count: int) -> Array:
        """Give each step's row in an array or a camera of `count` rows."""
        rows = self.timeline.rows(key, count)[0]
        if self.alignment and ((rows := self.alignment.index(key)[rows]) < 0).any():
            step = self.recorded_steps[int(np.argmax(rows < 0))]
            raise self.fault(
                f"'{key}' has no recent message at step {step}",
                "Name it in the recipe or in `sample.extras`, so that the steps wait for it.",
            )
        return rows

    def frame(self, camera: str, step: int) -> Array:
        chosen, steps, step = self.camera(camera), len(self), operator.index(step)
        if not -steps <= step < steps:
            raise IndexError(f"{self.recording.origin} has {steps} steps, and so no step {step}")
        return self.pixels(chosen, int(self.camera_rows(chosen)[step]))

    def vectors(self, field: Field) -> Vectors:
        if field not in self.cached:
            read = self.recording, self.recipe, self.space
            self.cached[field] = build_vectors(*read, field, self.timeline)
        return self.cached[field]

    def spans(self, field: Field) -> tuple[Span, ...]:
        return self.vectors(field).spans

    def names(self, field: Field) -> Names | None:
        return build_names(self.recording, self.recipe, field, self.vectors(field))

    def only_key(self, field: Field) -> str | None:
        """Give the array of which a field is just some columns, in any order, if there is one."""
        if (pieces := getattr(self.recipe, field)) is None:
            return str(getattr(self.recording.conventions, field))
        plain = pieces[0].model_fields_set <= {"key", "columns", "kind"}
        return str(pieces[0].key) if plain and len(pieces) == 1 else None

    def check_order(self, field: Field, usual: Names | None) -> None:
        """Refuse columns in another order than in the other episodes; in a bag, other joints."""
        if not usual or not (own := self.names(field)):
            return
        if is_misordered(usual, own):
            raise self.fault(
                describe_order(field, "other episodes", usual, "this one", own),
                reordering_recipe(field, self.only_key(field), usual, own),
            )
        for column, (ours, theirs) in enumerate(zip(own, usual, strict=False)):
            if ours != theirs and ours and theirs and self.recording.streams:
                raise self.fault(
                    f"column {column} of its {field} is '{ours}', and '{theirs}' in other episodes",
                    "Pick the `columns` by name in a recipe, or give them `names` there if they "
                    "are the same joints.",
                )

    def finite_vectors(self, field: Field) -> Vectors:
        """Read the state or the action, and refuse NaN and infinity."""
        vectors = self.vectors(field)
        if not np.isfinite(vectors.values).all():
            step, column = np.argwhere(~np.isfinite(vectors.values))[0]
            pieces = getattr(self.recipe, field)
            keys = (
                [p.key for p in pieces] if pieces else [getattr(self.recording.conventions, field)]
            )
            named = "" if keys == [field] else f" ({', '.join(dict.fromkeys(keys))})"
            names = self.names(field)
            raise self.fault(
                f"the {field}{named} is {vectors.values[step, column]} "
                f"at step {self.recorded_steps[step]}, column "
                f"{names[vectors.dimensions[column]] if names else column}"
            )
        return vectors

    def encoded(self, camera: Camera, step: int) -> Frame:
        """Read a step's frame as it is stored."""
        return self.recording.frame(camera, int(self.camera_rows(camera)[step]))

    def camera_rows(self, camera: Camera) -> Array:
        """Give the number of the camera's frame at each step."""
        if camera.key not in self._camera_rows:
            check_rows(self.recording, camera.key, count := self.recording.frame_count(camera))
            self._camera_rows[camera.key] = self.rows(camera.key, count)
        return self._camera_rows[camera.key]

    def _stacked(self, camera: Camera, rows: range) -> Array:
        """Decode frames straight into one array."""
        if not rows:
            raise self.fault(f"'{camera.key}' has no frames")
        first = self.pixels(camera, rows[0])
        stack = np.empty((len(rows), *first.shape), first.dtype)
        stack[0] = first
        for row, room in zip(rows[1:], stack[1:], strict=True):
            if (pixels := self.pixels(camera, row, room)).shape != room.shape:
                raise self.fault(f"frame {row} of '{camera.key}' has another size")
            if pixels is not room:
                room[:] = pixels
        return stack

    def pixels(self, camera: Camera, row: int, out: Array | None = None) -> Array:
        try:
            return frames.decode(self.recording.frame(camera, row), camera, out=out)
        except ValueError as error:
            cause = f"frame {row} of '{camera.key}' does not decode: {error}"
            raise self.fault(cause) from None
