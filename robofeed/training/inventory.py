"""A profile's data, listed once for all that is asked of it before a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from robofeed.data.listing import Listing
from robofeed.data.mixture import DatasetSpec, find_mixture, find_stores
from robofeed.errors import DataError, RobofeedError
from robofeed.formats.store.writer import unconverted
from robofeed.profile import Profile
from robofeed.support.remote.paths import is_url

_Listings = dict[tuple[str, Path], Listing]


@dataclass(frozen=True)
class _ListedOnce(DatasetSpec):
    listings: _Listings = field(default_factory=dict, compare=False, repr=False)

    def everything(self) -> Listing:
        if (key := (self.name, self.path)) not in self.listings:
            self.listings[key] = super().everything()
        return self.listings[key]


class Inventory:
    """Gives the same answers until it is told to `forget`, whatever happens on the disk."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self._listings: _Listings = {}
        self._recordings: list[DatasetSpec] | None = None
        self._stores: list[DatasetSpec] | None = None
        self._behind: list[DatasetSpec] | None = None

    def recordings(self) -> list[DatasetSpec]:
        if self._recordings is None:
            self._recordings = self._listed_once(find_mixture(self.profile))
        return self._recordings

    def behind(self) -> list[DatasetSpec]:
        """Give the datasets that have episodes which their store lacks."""
        if self._behind is None:
            self._behind = list(filter(self._is_behind, self._recordings_if_kept()))
        return self._behind

    def specs(self) -> list[DatasetSpec]:
        """Give what a job reads: with `feed: store`, the stores once they are current."""
        if self.profile.feed != "store" or self.behind():
            return self.recordings()
        if self._stores is None:
            self._stores = self._listed_once(find_stores(self.profile))
        return self._stores

    def forget(self) -> None:
        """Have what is asked next, also of the specs already given, listed anew."""
        self._listings.clear()
        self._recordings = self._stores = self._behind = None

    @contextmanager
    def forgetting_on_fault(self) -> Iterator[None]:
        """Let another try at this block see the files as they are by then."""
        try:
            yield
        except (OSError, RobofeedError):
            self.forget()
            raise

    def _listed_once(self, specs: list[DatasetSpec]) -> list[DatasetSpec]:
        return [_ListedOnce(**vars(spec), listings=self._listings) for spec in specs]

    def _recordings_if_kept(self) -> list[DatasetSpec]:
        try:
            return self.recordings()
        except DataError:
            if not any((self.profile.results_folder / "store").glob("*")):
                raise
            return []  # The recordings were deleted to free disk, and the stores stand for them.

    def _is_behind(self, spec: DatasetSpec) -> bool:
        store = self.profile.store_folder(spec.name)
        if store.exists() and not (spec.path.exists() and _holds_files(spec.path)):
            return False
        return bool(unconverted(store, spec.everything().parts))


def _holds_files(path: Path) -> bool:
    return is_url(path) or path.is_file() or any(entry.is_file() for entry in path.rglob("*"))
