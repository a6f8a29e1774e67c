"""What every conversion does: cut the work into batches, run them, and keep each result."""

from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from robofeed.data.listing import Progress
from robofeed.errors import RobofeedError, SourceChanged, UsageError, combine_faults, detached
from robofeed.formats.base import Entry, Part, Recording
from robofeed.formats.parts import Parts
from robofeed.images import frames
from robofeed.support.remote.paths import is_inside
from robofeed.support.text import Table, byte_size
from robofeed.support.workers import batched, count_workers, map_batches, retry_part

Batch = TypeVar("Batch", bound=Sized)
Result = TypeVar("Result")

SHARD_BYTES = 1 << 30
SMALLEST_SHARD_BYTES = 32 << 20
_BYTES_A_SECOND = 500e6
_EPISODE_OVERHEAD_BYTES = 1 << 20
"""Opening an episode costs about as much time as copying this many bytes."""
_PROBES = 20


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
    """What the destination cannot hold, or holds otherwise than the source."""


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


def count_episodes(parts: Sequence[Part]) -> int:
    return sum(len(part.entries) for part in parts)


def probe(parts: Sequence[Part], look: Callable[[Recording], Result]) -> Result | None:
    """Look at the first episode that reads. The faults of others are met in the work itself."""
    for part in parts[:_PROBES]:
        outcome, _ = each_episode([part._replace(entries=part.entries[:1])], look, verify=False)
        if outcome:
            return outcome[0]
    return None


def pixel_bytes(recording: Recording, camera: frames.Camera) -> int:
    return recording.frame_count(camera) * camera.height * camera.width * 3


def episode_weight(part: Part, decoded: int) -> int:
    """Estimate the work on an episode, in bytes copied."""
    return max(part.episode_bytes, decoded) + _EPISODE_OVERHEAD_BYTES


def workers_for(work: float, n_workers: int | None) -> int:
    return count_workers(n_workers, seconds=work / _BYTES_A_SECOND)


def check_unchanged(part: Part) -> None:
    for file in (part.file, *part.companions):
        if file.size >= 0:
            file.check_unchanged()


def cut(
    parts: Sequence[Part], n_workers: int | None, *, decoded: int = 0
) -> tuple[Sequence[list[Part]], int]:
    """Cut parts into batches, and say how many workers should take them.

    `decoded` is the bytes of pixels that an episode is unpacked to, where it is not just copied.
    """

    def weigh(part: Part) -> float:
        return len(part.entries) * episode_weight(part, decoded)

    work = sum(map(weigh, parts))
    workers = workers_for(work, n_workers)
    copying = not decoded and work > 4 * count_episodes(parts) * _EPISODE_OVERHEAD_BYTES
    if copying and n_workers is None:  # A worker that reads, writes and syncs keeps two cores busy.
        workers = max(1, workers // 2)
    limit = min(SHARD_BYTES, max(SMALLEST_SHARD_BYTES, work / (4 * workers)))

    def pieces(part: Part) -> Iterator[Part]:
        step = max(1, int(limit * len(part.entries) / weigh(part)))
        for at in range(0, len(part.entries), step):
            yield part._replace(entries=part.entries[at : at + step])

    small = Parts(piece for part in parts for piece in pieces(part))
    return batched(small, map(weigh, small), limit), workers


def each_episode(
    parts: Sequence[Part], work: Callable[[Recording], Result], *, verify: bool = True
) -> tuple[list[Result], list[RobofeedError]]:
    """Do the work on each episode, and give the results and the faults.

    A result counts only if the episode's files were unchanged when the work on it ended.
    """
    results: list[Result] = []
    faults: list[RobofeedError] = []
    previous: list[Recording] = []  # Keeps a file open for its next episode.

    def attempt(part: Part, entry: Entry) -> Result:
        previous[:] = [recording := part.read(entry)]
        if verify:
            recording.verify()
        result = work(recording)
        check_unchanged(part)
        return result

    for part in parts:
        for entry in part.entries:
            try:
                results.append(retry_part(partial(attempt, part, entry)))
            except RobofeedError as fault:
                faults.append(detached(fault))
                if isinstance(fault, SourceChanged):
                    break
    return results, faults


def run_batches(
    work: Callable[[Batch], tuple[Result | None, list[RobofeedError]]],
    batches: Sequence[Batch],
    n_workers: int,
    keep: Callable[[Result], object] | None,
    progress: Progress | None,
    count: Callable[[Batch], int] = len,
) -> None:
    """Keep each batch's result as it comes. Faults are raised once all the rest is done."""
    done, total = 0, sum(map(count, batches))
    faults: dict[int, list[RobofeedError]] = {}
    if progress and total:
        progress(done, total)
    for index, (result, found) in map_batches(work, batches, n_workers):
        if keep and result is not None:
            keep(result)
        faults[index] = found
        done += count(batches[index])
        if progress:
            progress(done, total)
    if ordered := [fault for index in sorted(faults) for fault in faults[index]]:
        raise combine_faults(ordered)
