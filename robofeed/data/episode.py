"""`Episode`: a recording seen through a recipe. All that is downstream sees only this."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robofeed.errors import suggest
from robofeed.formats.base import Recording
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.recipes.columns import check_rows
from robofeed.recipes.instructions import find_instruction
from robofeed.recipes.model import CameraChoice, Recipe
from robofeed.recipes.spaces import Space
from robofeed.recipes.timeline import kept_steps
from robofeed.recipes.vectors import Field, Vectors, build_vectors


class Episode:
    """Named arrays and cameras over `len(episode)` steps, each read when it is asked for.

    Episodes come from `open_dataset`; the constructor is private.
    """

    def __init__(self, recording: Recording, recipe: Recipe, space: Space | None) -> None:
        self._recording = recording
        self._recipe = recipe
        self._space = space
        self._fields: dict[Field, Vectors] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<Episode {self.id}>"

    @property
    def id(self) -> str:
        """Unique in the dataset, and unchanged by conversion and by new files."""
        return self._recording.entry.id

    @property
    def state(self) -> Array:
        """[T, D], after the recipe."""
        return self._vectors("state").placed()

    @property
    def action(self) -> Array:
        """[T, D], after the recipe."""
        return self._vectors("action").placed()

    @property
    def state_mask(self) -> Array:
        """[D], true for the dimensions of the space that this robot has."""
        return self._vectors("state").mask()

    @property
    def action_mask(self) -> Array:
        """[D], true for the dimensions of the space that this robot has."""
        return self._vectors("action").mask()

    @property
    def instruction(self) -> str:
        """The first step's instruction; empty where none was recorded."""
        return find_instruction(self._recording, self._recipe.instruction)

    @property
    def control_hz(self) -> float | None:
        """Steps a second, where the recipe or the file says."""
        return self._recipe.control_hz or self._recording.control_hz

    @property
    def cameras(self) -> list[str]:
        """The cameras' names, or their roles where the recipe maps them."""
        return list(self._roles)

    @property
    def keys(self) -> list[str]:
        """The key of every recorded array, cameras aside."""
        return list(self._recording.arrays)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """What is recorded once for the whole episode."""
        return self._recording.attributes

    @property
    def recorded_steps(self) -> range:
        """The recording's steps that the recipe keeps: `array(key)[recorded_steps]` lines up."""
        return self._steps

    def array(self, key: str) -> Array:
        """Read an array as recorded, by its key in the file. A camera's key gives its frames."""
        recording = self._recording
        if key not in recording.arrays and any(c.key == key for c in recording.cameras.values()):
            camera = self._camera(key)
            return self._stacked(camera, range(recording.frame_count(camera)))
        return recording.array(key)

    def frame(self, camera: str, step: int) -> Array:
        """Decode one frame: upright RGB `uint8` [H, W, 3], or depth [H, W, 1] in its own type."""
        chosen, steps, step = self._camera(camera), len(self), operator.index(step)
        if not -steps <= step < steps:
            raise IndexError(f"{self._recording.origin} has {steps} steps, and so no step {step}")
        check_rows(self._recording, chosen.key, self._recording.frame_count(chosen))
        return self._pixels(chosen, self._steps[step])

    @cached_property
    def _steps(self) -> range:
        return kept_steps(self._recording, self._recipe)

    def _vectors(self, field: Field) -> Vectors:
        if field not in self._fields:
            recording, steps = self._recording, self._steps
            self._fields[field] = build_vectors(recording, self._recipe, self._space, field, steps)
        return self._fields[field]

    def _finite_vectors(self, field: Field) -> Vectors:
        """Give a field, or name the first value in it that is NaN or infinite."""
        vectors = self._vectors(field)
        if not np.isfinite(vectors.values).all():
            step, column = np.argwhere(~np.isfinite(vectors.values))[0]
            pieces = getattr(self._recipe, field)
            keys = (
                [p.key for p in pieces] if pieces else [getattr(self._recording.conventions, field)]
            )
            named = "" if keys == [field] else f" ({', '.join(dict.fromkeys(keys))})"
            raise self._recording.fault(
                f"the {field}{named} is {vectors.values[step, column]} "
                f"at step {self._steps[step]}, column {column}"
            )
        return vectors

    def _encoded(self, camera: Camera, step: int) -> Frame:
        return self._recording.frame(camera, self._steps[step])

    def _stacked(self, camera: Camera, rows: range) -> Array:
        """Decode frames straight into one array."""
        if not rows:
            raise self._recording.fault(f"'{camera.key}' has no frames")
        first = self._pixels(camera, rows[0])
        stack = np.empty((len(rows), *first.shape), first.dtype)
        stack[0] = first
        for row, room in zip(rows[1:], stack[1:], strict=True):
            if (pixels := self._pixels(camera, row, room)).shape != room.shape:
                raise self._recording.fault(f"frame {row} of '{camera.key}' has another size")
            if pixels is not room:
                room[:] = pixels
        return stack

    def _pixels(self, camera: Camera, row: int, out: Array | None = None) -> Array:
        try:
            return frames.decode(self._recording.frame(camera, row), camera, out=out)
        except ValueError as error:
            cause = f"frame {row} of '{camera.key}' does not decode: {error}"
            raise self._recording.fault(cause) from None

    @cached_property
    def _roles(self) -> dict[str, Camera]:
        choices = self._recipe.cameras
        if choices is None:
            return {
                name: self._arranged(camera) for name, camera in self._recording.cameras.items()
            }
        return {role: self._arranged(self._recorded(c.name), c) for role, c in choices.items()}

    def _camera(self, name: str) -> Camera:
        if name in self._roles:
            return self._roles[name]
        recorded = self._recorded(name)
        in_a_role = (camera for camera in self._roles.values() if camera.key == recorded.key)
        return next(in_a_role, None) or self._arranged(recorded)

    def _recorded(self, name: str) -> Camera:
        cameras = self._recording.cameras
        for camera in cameras.values():
            if name in (camera.name, camera.key):
                return camera
        raise self._recording.fault(f"there is no camera '{name}'", suggest(name, cameras))

    def _arranged(self, camera: Camera, choice: CameraChoice | None = None) -> Camera:
        """Put the recipe's word on channel order and orientation in place of the layout's."""
        order = (choice and choice.channel_order) or self._recipe.channel_order
        flip = (choice and choice.flip) or self._recipe.flip
        return replace(
            camera, channel_order=order or camera.channel_order, flip=flip or camera.flip
        )
