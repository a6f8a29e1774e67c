"""`MixtureDataset`: random access to a profile's mixture, from the sources or their stores."""

import inspect
import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import Dataset, Sampler

from robofeed.errors import UsageError
from robofeed.feed.samples import MixtureSamples
from robofeed.feed.scaling import Normalize
from robofeed.feed.transform import Transform
from robofeed.profile import ProfileSource, load_profile
from robofeed.torch.batches import finisher

_log = logging.getLogger(__name__)


class MixtureDataset(Dataset[Any]):
    """`robofeed.Samples` as a PyTorch dataset: the same arguments and items, with tensors.

    The transform is given tensors, and torch's generator is seeded for each sample too.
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
        self._samples = MixtureSamples(load_profile(profile), held_out, seed, normalize)
        self._finish, self._held_out = finisher(transform, self._samples.seed), held_out

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        return self._finish(self._samples[index])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def checkpoint(self, samples: int) -> dict[str, Any]:
        """Give plain values to save with the model, once all ranks have trained on `samples`."""
        return self._samples.checkpoint(samples)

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
        first = self._samples.first_index(rank, world_size, start, allow_changed)
        return _Strided(first, rank, world_size, once=not self._held_out)


class _Strided(Sampler[int]):
    def __init__(self, first: int, rank: int, stride: int, *, once: bool) -> None:
        self._first = first
        self._rank = rank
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
        shares = _accelerate_processes()
        if shares == 1:
            yield from itertools.count(self._first, self._stride)
        elif self._stride in (1, shares):  # Accelerate takes this rank's share of all indices.
            yield from itertools.count(self._first - self._rank)
        else:
            raise UsageError(
                f"The sampler is for {self._stride} ranks, and Accelerate shards it for {shares}.",
                fix="Leave out `rank` and `world_size`: `dataset.sampler(start=...)`.",
            )


def _accelerate_processes() -> int:
    """Count the processes among which Accelerate shards the sampler that calls this.

    `Accelerator.prepare` wraps a loader's batch sampler and tells the sampler nothing, so the
    wrapper can only be found among the callers.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            caller: Any = frame.f_locals.get("self")
            if type(caller).__name__ == "BatchSamplerShard":
                return int(caller.num_processes)
    return 1
