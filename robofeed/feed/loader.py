"""`Loader`: batches of NumPy arrays from any feed."""

import logging
import math
import operator
import os
import weakref
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from robofeed.errors import UsageError
from robofeed.feed.batch import BatchBuilder
from robofeed.feed.buffer.reader import BufferReader
from robofeed.feed.memory import Allocate, recycled
from robofeed.feed.pool import BatchPool, BatchSource
from robofeed.feed.sample import Sample
from robofeed.feed.samples import MixtureSamples, check_start, make_checkpoint
from robofeed.feed.scaling import Normalize
from robofeed.feed.transform import SeededTransform, Transform, stack
from robofeed.profile import ProfileSource, load_profile
from robofeed.support.workers import count_workers

_MOST_WORKERS = 8
_log = logging.getLogger(__name__)


class Loader:
    """One rank's batches of a profile's samples, as dicts of NumPy arrays.

    A training loader never ends, and a second loop goes on where the first stopped. A held-out
    one makes one pass in each loop, and its last batch may be smaller.

    Args:
        profile: A profile's name or file, or its content as a dict.
        batch_size: Samples in each batch of this rank.
        n_workers: Processes that build batches; by default one for each of this rank's cores, up
            to 8. With 0, the caller's thread builds them.
        seed: In place of the profile's `seed`.
        rank: This process's number, from 0.
        world_size: The number of ranks, each of which gets other samples.
        start: The number of samples that all ranks together have trained on, or a `checkpoint`.
            Either is refused if the episodes, weights or seed have changed.
        held_out: As for `Samples`.
        normalize: As for `Samples`.
        transform: As for `Samples`. Its results are stacked.
        allow_changed: Resume even after such a change; samples may then repeat.
    """

    _seeded = SeededTransform

    def __init__(
        self,
        profile: ProfileSource,
        batch_size: int,
        n_workers: int | None = None,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        start: int | Mapping[str, Any] = 0,
        *,
        held_out: bool = False,
        normalize: Normalize = None,
        transform: Transform | None = None,
        allow_changed: bool = False,
    ) -> None:
        size = _at_least(1, batch_size, "batch_size")
        self._n_workers = _workers() if n_workers is None else _at_least(0, n_workers, "n_workers")
        loaded = load_profile(profile)
        seed = loaded.seed if seed is None else operator.index(seed)
        seeded = None if transform is None else self._seeded(transform, seed)
        self._source: BatchSource
        self._fingerprint: str | None = None
        self._batches: int | None = None
        if loaded.feed == "buffer" and not held_out:
            check_start(rank, world_size, start)
            self._source = _DrawnBatches(BufferReader(loaded, normalize), size, seeded)
        else:
            samples = MixtureSamples(loaded, held_out, seed, normalize)
            first = samples.first_index(rank, world_size, start, allow_changed)
            stop = len(samples) if held_out else math.inf
            self._source = _IndexedBatches(samples, size, seeded, first, world_size, stop)
            self._fingerprint = samples.fingerprint
            if held_out:
                self._batches = -(-len(range(first, len(samples), world_size)) // size)
            elif world_size == 1 and int(os.environ.get("WORLD_SIZE") or 1) > 1:
                _log.warning(
                    "WORLD_SIZE is %s, but the loader has no `rank` and `world_size`, so ranks "
                    "with one seed all train on the same samples.",
                    os.environ["WORLD_SIZE"],
                )
        self._next = 0
        self._pool: BatchPool | None = None
        self._end_pool: Any = None

    def __iter__(self) -> Iterator[Any]:
        if self._batches is not None:
            for number in range(self._batches):
                yield self._batch(number)
            return
        while True:
            batch = self._batch(self._next)
            self._next += 1
            yield batch

    def __len__(self) -> int:
        """Count a held-out loader's batches."""
        if self._batches is None:
            raise TypeError("a training loader never ends, and so has no length")
        return self._batches

    def __bool__(self) -> bool:
        return True

    def checkpoint(self, samples: int) -> dict[str, Any]:
        """Give plain values to save with the model, once all ranks have trained on `samples`."""
        return make_checkpoint(samples, self._fingerprint)

    def close(self) -> None:
        """End the workers now, rather than with the loader. Another loop starts new ones."""
        if self._pool:
            self._pool = None
            self._end_pool()
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batch(self, number: int) -> Any:
        if not self._n_workers:
            return self._source.batch(number, recycled)
        if not (self._pool and self._pool.is_ours):
            workers = min(self._n_workers, self._batches or self._n_workers)
            self._pool = BatchPool(self._source, workers)
            self._end_pool = weakref.finalize(self, self._pool.close)
        try:
            return self._pool.batch(number, self._batches or math.inf)
        except BaseException:
            Loader.close(self)  # An interruption may have left half a message in a pipe.
            raise


@dataclass
class _IndexedBatches:
    """Batch n holds a rank's next `size` indices after those of the n batches before it."""

    samples: MixtureSamples
    size: int
    transform: Transform | None
    first: int
    stride: int
    stop: float

    def batch(self, number: int, allocate: Allocate) -> Any:
        span = self.size * self.stride
        start = self.first + number * span
        indices = range(start, int(min(start + span, self.stop)), self.stride)
        if self.transform:
            return stack([self.transform(self.samples[index]) for index in indices], allocate)
        return self.samples.batch(indices, allocate)

    def close(self) -> None:
        """Its files close with their last user."""


class _DrawnBatches:
    """Batches from the shuffle buffer, where a batch's number says nothing of its samples."""

    def __init__(self, reader: BufferReader, size: int, transform: Transform | None) -> None:
        self._reader, self._size, self._transform = reader, size, transform
        self._draws: Generator[Any, None, None] | None = None
        self._builder: BatchBuilder

    def batch(self, number: int, allocate: Allocate) -> Any:
        if self._draws is None:
            deliver = None if self._transform else self._add
            self._draws = self._reader.draw(watch=number == 0, deliver=deliver)
        try:
            self._builder = BatchBuilder(self._reader.decoder, self._size, allocate)
            items = [next(self._draws) for _ in range(self._size)]
        except BaseException:
            self.close()
            raise
        if self._transform:
            return stack([self._transform(item) for item in items], allocate)
        return vars(self).pop("_builder").finish()

    def close(self) -> None:
        if self._draws:
            self._draws.close()
        self._draws = None
        vars(self).pop("_builder", None)

    def _add(self, sample: Sample, draw: int) -> None:
        self._builder.add(sample, draw)


def _workers() -> int:
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return max(1, min(_MOST_WORKERS, count_workers(None) // ranks))


def _at_least(least: int, value: int, name: str) -> int:
    if operator.index(value) < least:
        raise UsageError(f"`{name}` is {value}.", fix=f"Give {least} or more.")
    return operator.index(value)
