"""`Samples`: random access to a profile's samples as NumPy arrays, with ranks and checkpoints."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robofeed.data.mixture import Mixture
from robofeed.errors import UsageError, explain_os_error
from robofeed.feed.batch import Batch, BatchBuilder, Item, SampleDecoder
from robofeed.feed.indexed import IndexedSamples
from robofeed.feed.memory import Allocate
from robofeed.feed.plan import held_out_plan, training_plan
from robofeed.feed.scaling import Normalize, load_scaling
from robofeed.feed.streams import changed_error, check_stream, note_stream
from robofeed.feed.transform import SeededTransform, Transform
from robofeed.profile import Profile, ProfileSource, load_profile
from robofeed.support.workers import retry_part

Result = TypeVar("Result")

_CHECKPOINT_VERSION = 1
_CUT_TOGETHER = 16
"""Windows are cut before any of their frames is read, as pixels push all else out of the
processor's cache. Each holds its recording open meanwhile."""


class Samples:
    """A shuffled mixture in which item i depends only on the seed, the list of episodes and i.

    An item is a dict of NumPy arrays. The length is the number of steps in the mixture, but any
    larger index works too, and goes on into further passes in new orders. Threads may share it,
    and it pickles, so it is a source for Grain.

    Args:
        profile: A profile's name or file, or its content as a dict.
        held_out: Give the episodes that are held out of training, for validation.
        seed: In place of the profile's `seed`.
        normalize: `mean_std`, `min_max` or `quantile`: normalise `state` and `action` by the job's
            or the profile's statistics. By default it is `sample.normalize`; False turns that off.
        transform: Is given each sample's dict, and returns the item. The global generators of
            `random` and NumPy are seeded for each sample.
    """

    def __init__(
        self,
        profile: ProfileSource,
        *,
        held_out: bool = False,
        seed: int | None = None,
        normalize: Normalize = None,
        transform: Transform | None = None,
    ) -> None:
        self._samples = samples = MixtureSamples(load_profile(profile), held_out, seed, normalize)
        self._transform = None if transform is None else SeededTransform(transform, samples.seed)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        item = self._samples[index]
        return self._transform(item) if self._transform else item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        """Grain compares this text when it restores a checkpoint."""
        return f"Samples(steps={len(self)}, episodes='{self._samples.fingerprint}')"


class MixtureSamples:
    """The samples and batches behind `Samples`, `Loader` and `MixtureDataset`."""

    def __init__(
        self, profile: Profile, held_out: bool, seed: int | None, normalize: Normalize
    ) -> None:
        mixture, settings = Mixture(profile), profile.sample
        plan = (held_out_plan if held_out else training_plan)(profile, mixture.fed)
        self.seed = profile.seed if seed is None else operator.index(seed)
        self._samples = IndexedSamples(plan, self.seed)
        scaling = load_scaling(mixture, normalize, plan.shape)
        self._decoder = SampleDecoder(plan.shape, settings.image_size, scaling, settings.image_fit)
        self._streams = Path(profile.output, "streams", "held-out" if held_out else "training")

    def __len__(self) -> int:
        return self._samples.steps

    def __getitem__(self, index: int) -> Item:
        index = operator.index(index)
        if index < 0:
            raise IndexError("the mixture has no end to count back from")
        return _reading(self._decoder.decode, _reading(self._samples.__getitem__, index), index)

    def batch(self, indices: Sequence[int], allocate: Allocate) -> Batch:
        builder = BatchBuilder(self._decoder, len(indices), allocate)
        for first in range(0, len(indices), _CUT_TOGETHER):
            some = indices[first : first + _CUT_TOGETHER]
            samples = [_reading(self._samples.__getitem__, index) for index in some]
            for sample, index in zip(samples, some, strict=True):
                _reading(builder.add, sample, index)
        return builder.finish()

    @property
    def fingerprint(self) -> str:
        return self._samples.fingerprint

    def checkpoint(self, samples: int) -> dict[str, Any]:
        return make_checkpoint(samples, self.fingerprint)

    def first_index(
        self, rank: int, world_size: int, start: int | Mapping[str, Any], allow_changed: bool
    ) -> int:
        """Check that a stream can start or resume here, and give the rank's first index."""
        fingerprint = self.fingerprint
        count = check_start(rank, world_size, start)
        if count and not allow_changed:
            if not isinstance(start, Mapping):
                check_stream(self._streams, self.seed, fingerprint)
            elif start["episodes"] != fingerprint:
                raise changed_error("this checkpoint")
        note_stream(self._streams, self.seed, fingerprint)
        return count + rank


def _reading(read: Callable[..., Result], *arguments: object) -> Result:
    """Try a read again after a passing fault, and explain an error of the system."""
    try:
        return retry_part(partial(read, *arguments))
    except OSError as error:
        raise explain_os_error(error) from error


def make_checkpoint(samples: int, fingerprint: str | None) -> dict[str, Any]:
    """A buffer's draws have no order to resume, and so no fingerprint."""
    count = operator.index(samples)
    return {"version": _CHECKPOINT_VERSION, "samples": count, "episodes": fingerprint}


def check_start(rank: int, world_size: int, start: int | Mapping[str, Any]) -> int:
    """Give the number of samples that come before the start."""
    count = _count(start)
    if not 0 <= operator.index(rank) < operator.index(world_size) or count < 0:
        raise UsageError(
            f"Rank {rank} of {world_size} cannot start at sample {count}.",
            fix="Give 0 <= rank < world_size, and a start of 0 or more.",
        )
    return count


def _count(start: int | Mapping[str, Any]) -> int:
    if not isinstance(start, Mapping):
        return operator.index(start)
    if start.get("version") != _CHECKPOINT_VERSION or not {"samples", "episodes"} <= start.keys():
        raise UsageError(
            "`start` is not a checkpoint that this robofeed reads.",
            fix="Give what `checkpoint(samples)` returned, or a count of samples.",
        )
    return operator.index(start["samples"])
