"""Apply a user's transform to each sample, repeatably, and stack what it returns."""

import os
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robofeed.errors import UsageError
from robofeed.feed.batch import Item, rebuilt
from robofeed.feed.memory import LARGE_BYTES, Allocate
from robofeed.feed.order import derive_seed
from robofeed.images.frames import Array

Transform = Callable[[Item], Any]

_seeding = threading.RLock()
"""The global generators serve one transform at a time, also under a loader that uses threads."""
os.register_at_fork(after_in_child=_seeding._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class SeededTransform:
    """Seeds `random` and NumPy by a sample's `draw`, and gives the trainer its own states back."""

    transform: Transform
    seed: int

    def __call__(self, item: Item) -> Any:
        seed = derive_seed(self.seed, "transform", item["draw"])
        with _seeding:
            states = random.getstate(), np.random.get_state()
            random.seed(seed)
            np.random.seed(seed >> 32)
            try:
                return self.run(item, seed)
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])

    def run(self, item: Item, seed: int) -> Any:
        return self.transform(item)


def stack(items: Sequence[Any], allocate: Allocate) -> Any:
    """Stack what a transform returned. Frames are padded and measured as in any other batch."""
    first = items[0]
    if not isinstance(first, Mapping) or not all(
        isinstance(first.get(key), Mapping) for key in ("images", "image_masks")
    ):
        return _stack(items, allocate, "its result")
    batch = _stack([{**item, "images": {}} for item in items], allocate, "its result")
    batch["image_sizes"] = {}
    for role in first["images"]:
        own = [_array(item["images"][role], f"'{role}'") for item in items]
        masks = batch["image_masks"].get(role, np.ones(len(items), bool))
        seen = masks.reshape(len(items), -1).any(axis=1)
        sizes = [frame_size(f.shape) if real else (0, 0) for f, real in zip(own, seen, strict=True)]
        batch["images"][role] = _padded(own, seen, allocate)
        batch["image_sizes"][role] = np.array(sizes)
    return batch


def frame_size(shape: Sequence[int]) -> tuple[int, ...]:
    """Give the height and width, also where a transform has put the channels first."""
    return tuple(shape[-3:-1] if shape[-1] <= 4 else shape[-2:])


def _stack(values: Sequence[Any], allocate: Allocate, name: str) -> Any:
    first = values[0]
    if isinstance(first, Mapping):
        if any(value.keys() != first.keys() for value in values):
            raise _unstackable(name, "has other keys in some samples")
        return {key: _stack([v[key] for v in values], allocate, f"'{key}'") for key in first}
    if isinstance(first, list | tuple):
        if any(len(value) != len(first) for value in values):
            raise _unstackable(name, "has another length in some samples")
        return rebuilt(first, [_stack(part, allocate, name) for part in zip(*values, strict=True)])
    if isinstance(first, str | bytes) or not (
        isinstance(first, int | float) or hasattr(first, "__array__")
    ):
        return list(values)
    arrays = [_array(value, name) for value in values]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise _unstackable(name, f"has the shapes {min(shapes)} and {max(shapes)}")
    if arrays[0].nbytes * len(arrays) < LARGE_BYTES:
        return np.stack(arrays)
    dtype = np.result_type(*{array.dtype for array in arrays})
    return np.stack(arrays, out=allocate((len(arrays), *arrays[0].shape), dtype))


def _padded(frames: Sequence[Array], seen: Array, allocate: Allocate) -> Any:
    if len({own.shape for own in frames}) == 1:
        return _stack(frames, allocate, "'images'")
    real = {row: own for row, own in enumerate(frames) if seen[row] or not seen.any()}
    largest = map(max, zip(*(own.shape for own in real.values()), strict=True))
    padded = allocate((len(frames), *largest), frames[0].dtype)
    padded[:] = 0
    for row, own in real.items():
        padded[row][tuple(slice(extent) for extent in own.shape)] = own
    return padded


def _array(value: Any, name: str) -> Array:
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError) as error:
        raise UsageError(
            f"A loader cannot stack what the transform returns: {name}: {error}",
            fix="Return arrays or CPU tensors of NumPy's types, and convert the batch afterwards.",
        ) from None


def _unstackable(name: str, cause: str) -> UsageError:
    return UsageError(
        f"A loader cannot stack what the transform returns: {name} {cause}.",
        fix="Make the transform return the same keys and shapes for every sample.",
    )
