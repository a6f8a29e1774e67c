"""`MixtureDataset`: random access to a profile's mixture, from the sources or their stores."""

import itertools
import logging
import operator
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset, Sampler

from robofeed.data.mixture import find_mixture, find_stores
from robofeed.errors import UsageError
from robofeed.feed.indexed import IndexedSamples
from robofeed.feed.planning import held_out_plan, training_plan
from robofeed.feed.scaling import load_scaling
from robofeed.feed.streams import changed_error, check_stream, note_stream
from robofeed.profile import Profile, load_profile
from robofeed.stats.normalizer import Method
from robofeed.torch.batches import Finisher, Transform

_CHECKPOINT_VERSION = 1
_log = logging.getLogger(__name__)


class MixtureDataset(Dataset[Any]):
    """A shuffled mixture in which item i depends only on the seed, the list of episodes and i.

    Its length is the number of steps in the mixture, but any larger index works too, and goes on
    into further passes in new orders. With `feed: store` it reads the profile's stores.

    Args:
        profile: A profile's name or file.
        held_out: Give the episodes that are held out of training, for validation.
        seed: In place of the profile's `seed`.
        normalize: `mean_std`, `min_max` or `quantile`: normalise `state` and `action` as
            `robofeed.Normalizer` does, by the job's or the profile's statistics.
        transform: Is given each sample's dict, and returns what the loader should get. The
            global generators of `random`, NumPy and torch are seeded for each sample.
    """

    def __init__(
        self,
        profile: str | Path | Profile,
        *,
        held_out: bool = False,
        seed: int | None = None,
        normalize: Method | None = None,
        transform: Transform | None = None,
    ) -> None:
        loaded = load_profile(profile)
        specs = find_stores(loaded) if loaded.feed == "store" else find_mixture(loaded)
        plan = held_out_plan(loaded, specs) if held_out else training_plan(loaded, specs)
        self._seed = seed = loaded.seed if seed is None else operator.index(seed)
        self._samples = IndexedSamples(plan, seed)
        scaling = load_scaling(loaded, normalize, plan.shape)
        self._finish = Finisher(plan.shape, loaded.sample.image_size, transform, seed, scaling)
        self._held_out = held_out
        self._streams = Path(loaded.output, "streams", "held-out" if held_out else "training")

    def __len__(self) -> int:
        return self._samples.steps

    def __getitem__(self, index: int) -> Any:
        index = operator.index(index)
        if index < 0:
            raise IndexError("the mixture has no end to count back from")
        return self._finish.transformed(self._finish.decode(self._samples[index], index))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def checkpoint(self, samples: int) -> dict[str, Any]:
        """Give plain values to save with the model, once all ranks have trained on `samples`."""
        count, episodes = operator.index(samples), self._samples.fingerprint
        return {"version": _CHECKPOINT_VERSION, "samples": count, "episodes": episodes}

    def sampler(
        self,
        rank: int = 0,
        world_size: int = 1,
        start: int | Mapping[str, Any] = 0,
        *,
        allow_changed: bool = False,
    ) -> Sampler[int]:
        """Give one rank's endless share of the indices.

        Args:
            start: The number of samples that all ranks together have trained on, or a
                `checkpoint`. Either is refused if the episodes, weights or seed have changed: a
                count by the record of starts in the profile's output, and a checkpoint by itself.
            allow_changed: Resume even so; samples may then repeat.
        """
        fingerprint = self._samples.fingerprint
        count = _count(start)
        if not 0 <= operator.index(rank) < operator.index(world_size) or count < 0:
            raise UsageError(
                f"Rank {rank} of {world_size} cannot start at sample {count}.",
                fix="Give 0 <= rank < world_size, and a start of 0 or more.",
            )
        if count and not allow_changed:
            if not isinstance(start, Mapping):
                check_stream(self._streams, self._seed, fingerprint)
            elif start["episodes"] != fingerprint:
                raise changed_error("this checkpoint")
        note_stream(self._streams, self._seed, fingerprint)
        return _Strided(count + rank, world_size, once=not self._held_out)


class _Strided(Sampler[int]):
    def __init__(self, first: int, stride: int, *, once: bool) -> None:
        self._first = first
        self._stride = stride
        self._once = once
        self._uses = 0

    def __iter__(self) -> Iterator[int]:
        self._uses += 1
        if self._once and self._uses == 2:
            _log.warning(
                "A second loop over this sampler gives the same samples again. Keep one "
                "`iter(loader)` for the whole run, or make a sampler with a later `start`."
            )
        yield from itertools.count(self._first, self._stride)


def _count(start: int | Mapping[str, Any]) -> int:
    if not isinstance(start, Mapping):
        return operator.index(start)
    if start.get("version") != _CHECKPOINT_VERSION or not {"samples", "episodes"} <= start.keys():
        raise UsageError(
            "`start` is not a checkpoint that this robofeed reads.",
            fix="Give what `dataset.checkpoint(samples)` returned, or a count of samples.",
        )
    return operator.index(start["samples"])
