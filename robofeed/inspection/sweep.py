"""Look at every episode of a listing, letting no fault of one episode end the work."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, Progress, View
from robofeed.errors import DataError, PassingFault, RobofeedError, detached
from robofeed.formats.base import Entry, Part
from robofeed.support.workers import retry_part

Result = TypeVar("Result")


class _Unfiltered(View):
    """Leaves the filters to `_look`, since applying them can meet a passing fault too."""

    def keeps(self, episode: Episode) -> bool:
        return True


def sweep(
    listing: Listing,
    work: Callable[[Episode], Result],
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[Part, Entry, Result | RobofeedError | None]]:
    """Like `Listing.visit`, but yield passing faults too, and None for a dropped episode."""
    view = listing.view
    everything = replace(listing, view=_Unfiltered(view.recipe, view.space))
    return everything.visit(partial(_look, work, view), n_workers, progress)


def _look(
    work: Callable[[Episode], Result], view: View, episode: Episode
) -> Result | RobofeedError | None:
    try:
        return retry_part(lambda: work(episode) if view.keeps(episode) else None)
    except (DataError, PassingFault) as fault:
        return detached(fault)
