"""What every conversion shares: its result, and estimates of its work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robofeed.errors import UsageError
from robofeed.support.remote.paths import is_inside
from robofeed.support.text import Table, byte_size
from robofeed.support.workers import count_workers

SHARD_BYTES = 1 << 30
SMALLEST_SHARD_BYTES = 32 << 20
_BYTES_A_SECOND = 500e6
EPISODE_OVERHEAD_BYTES = 1 << 20
"""Opening an episode costs about as much time as copying this many bytes."""


@dataclass(frozen=True)
class Conversion:
    """What one run did to one destination."""

    dataset: str
    store: Path
    """The destination, whatever its format."""
    converted: int
    reused: int
    size: int
    notes: tuple[str, ...] = ()
    """What was left out or changed, and what else the user should know."""


def conversion_table(conversions: Sequence[Conversion]) -> Table:
    rows = [
        (c.dataset, f"{c.converted:,}", f"{c.reused:,}", byte_size(c.size), str(c.store))
        for c in conversions
    ]
    return Table("Converted", ("dataset", ">converted", ">already there", ">size", "folder"), rows)


def check_outside(destination: Path, source: Path) -> None:
    if is_inside(destination.resolve(), source.resolve()):
        raise UsageError(
            f"{destination}: the destination lies inside the source, {source}.",
            fix="Choose a destination, or a profile's `output`, outside the recordings.",
        )


def workers_for(work: float, n_workers: int | None) -> int:
    """Choose the number of workers for some work, which is counted in bytes copied."""
    return count_workers(n_workers, seconds=work / _BYTES_A_SECOND)
