"""Random access to a profile's samples as NumPy arrays, with ranks and checkpoints."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robofeed.data.mixture import Mixture
from robofeed.errors import UsageError
from robofeed.feed.indexed import IndexedSamples
from robofeed.feed.plan import held_out_plan, training_plan
from robofeed.feed.scaling import SampleDecoder, load_scaling
from robofeed.feed.streams import changed_error, check_stream, note_stream
from robofeed.profile import Profile
from robofeed.stats.normalizer import Method

_CHECKPOINT_VERSION = 1


class MixtureSamples:
    """What `MixtureDataset` gives, without torch. That class documents the arguments."""

    def __init__(
        self, profile: Profile, held_out: bool, seed: int | None, normalize: Method | None
    ) -> None:
        mixture = Mixture(profile)
        plan = (held_out_plan if held_out else training_plan)(profile, mixture.fed)
        self.seed = profile.seed if seed is None else operator.index(seed)
        self._samples = IndexedSamples(plan, self.seed)
        scaling = load_scaling(mixture, normalize, plan.shape)
        self._decoder = SampleDecoder(plan.shape, profile.sample.image_size, scaling)
        self._streams = Path(profile.output, "streams", "held-out" if held_out else "training")

    def __len__(self) -> int:
        return self._samples.steps

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        if index < 0:
            raise IndexError("the mixture has no end to count back from")
        return self._decoder.decode(self._samples[index], index)

    def checkpoint(self, samples: int) -> dict[str, Any]:
        count, episodes = operator.index(samples), self._samples.fingerprint
        return {"version": _CHECKPOINT_VERSION, "samples": count, "episodes": episodes}

    def first_index(
        self, rank: int, world_size: int, start: int | Mapping[str, Any], allow_changed: bool
    ) -> int:
        """Check that a stream can start or resume here, and give the rank's first index."""
        fingerprint = self._samples.fingerprint
        count = _count(start)
        if not 0 <= operator.index(rank) < operator.index(world_size) or count < 0:
            raise UsageError(
                f"Rank {rank} of {world_size} cannot start at sample {count}.",
                fix="Give 0 <= rank < world_size, and a start of 0 or more.",
            )
        if count and not allow_changed:
            if not isinstance(start, Mapping):
                check_stream(self._streams, self.seed, fingerprint)
            elif start["episodes"] != fingerprint:
                raise changed_error("this checkpoint")
        note_stream(self._streams, self.seed, fingerprint)
        return count + rank


def _count(start: int | Mapping[str, Any]) -> int:
    if not isinstance(start, Mapping):
        return operator.index(start)
    if start.get("version") != _CHECKPOINT_VERSION or not {"samples", "episodes"} <= start.keys():
        raise UsageError(
            "`start` is not a checkpoint that this robofeed reads.",
            fix="Give what `dataset.checkpoint(samples)` returned, or a count of samples.",
        )
    return operator.index(start["samples"])
