"""The datasets of a profile, as its feed delivers them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from robofeed.data.discovery import find_recordings
from robofeed.data.frozen import verify
from robofeed.data.prepared import PreparedSpec
from robofeed.data.spec import DatasetSpec, warn_of_typos
from robofeed.data.stores import Stores
from robofeed.errors import RobofeedError
from robofeed.profile import Profile


class Mixture:
    """A profile's data, listed once for all that is asked of it until `forget`."""

    def __init__(self, profile: Profile, n_workers: int | None = None) -> None:
        self.profile = profile
        self._n_workers = n_workers

    @cached_property
    def stores(self) -> Stores:
        return Stores.of(self.profile, self.profile.stores_folder, self._n_workers, strict=False)

    @cached_property
    def datasets(self) -> list[DatasetSpec]:
        """What a job trains on. With `feed: store`, that is once the stores are up to date."""
        if self.profile.feed != "store":
            specs = find_recordings(self.profile)
            warn_of_typos(() if self.profile.frozen else specs)
            return self._verified(specs)
        if self.profile.frozen:  # No conversion is to come.
            return self.fed
        warn_of_typos(specs := self.stores.current())
        return self.stores.without_spent(specs)

    @cached_property
    def fed(self) -> list[DatasetSpec]:
        """What a loader reads now: as `datasets`, less what a store does not have yet."""
        if self.profile.feed == "prepared":
            return list(map(PreparedSpec.over, self.datasets))
        if self.profile.feed != "store":
            return self.datasets
        if self.profile.frozen:
            return self._verified(self.stores.stored())
        warn_of_typos([*(specs := self.stores.stored()), *self.stores.specs])
        return self.stores.without_spent(specs)

    def _verified(self, specs: list[DatasetSpec]) -> list[DatasetSpec]:
        if self.profile.frozen:
            verify(specs, self._n_workers)
        return specs

    def forget(self) -> None:
        for name in ("stores", "datasets", "fed"):
            vars(self).pop(name, None)


@contextmanager
def relisting_on_fault(*listed: Mixture | DatasetSpec) -> Iterator[None]:
    """Let a retry of this block see the files as they are by then."""
    try:
        yield
    except (OSError, RobofeedError):
        for each in listed:
            each.forget()
        raise


def sample_shares(
    profile: Profile, weights: Mapping[str, float], mean_lengths: Mapping[str, float]
) -> dict[str, float]:
    """Give each dataset's share of the training samples."""
    by_episode = profile.weight_by == "episode"
    masses = {name: w * (mean_lengths[name] if by_episode else 1) for name, w in weights.items()}
    return {name: mass / sum(masses.values()) for name, mass in masses.items()}
