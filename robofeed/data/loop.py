"""The one loop over episodes, with workers, retries, progress and the collecting of faults.

A stage with light work passes a function of one episode to `visit`. One that writes a file for
many episodes passes a function of a `Batch` to `run_batches`, and calls `Batch.map` in it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.errors import DataError, PassingFault, RobofeedError, combine_faults, detached
from robofeed.support.columns import numbers, text_column
from robofeed.support.remote.paths import is_url
from robofeed.support.workers import Progress, count_workers, map_batches, retry_part

Result = TypeVar("Result")
Faults = dict[int, RobofeedError]
"""By row."""
FaultKinds = tuple[type[RobofeedError], ...]

READ_FAULTS: FaultKinds = (DataError, PassingFault)
"""For a stage that reports on every episode, whatever goes wrong with one."""
_BATCH_EPISODES = 250
_SECONDS_AN_EPISODE = 0.0005
_SECONDS_AN_EPISODE_IN_A_BUCKET = 0.05


@dataclass
class Batch:
    """The episodes that one worker takes at a time, and what went wrong with them."""

    refs: Sequence[EpisodeRef]
    collect: FaultKinds = (DataError,)
    """These faults are noted, and the batch goes on. Any other ends the whole loop."""
    faults: Faults = field(default_factory=dict)
    dropped: dict[int, str] = field(default_factory=dict)
    """The reason of each row that `ReadOptions.reason_to_drop` dropped."""

    def map(
        self, work: Callable[[EpisodeReader], Result] | Callable[[EpisodeReader, Any], Result]
    ) -> Iterator[tuple[EpisodeRef, Result]]:
        """Open each episode and yield `work(episode)`; or `work(episode, ref.extra)`, if set."""
        last: list[EpisodeReader] = []  # Keeps a file open for its next episode.

        def attempt(ref: EpisodeRef) -> Any:
            last[:] = [episode := ref.open()]
            if reason := ref.options.reason_to_drop(episode):
                self.dropped[ref.row] = reason
                return None
            return work(*([episode] if ref.extra is None else [episode, ref.extra]))

        for ref in self.refs:
            try:
                result = retry_part(partial(attempt, ref))
            except self.collect as fault:
                self.faults[ref.row] = detached(fault)
                continue
            if ref.row not in self.dropped:
                yield ref, result


class BatchResult(NamedTuple, Generic[Result]):
    value: Result
    episodes: int
    faults: Faults
    dropped: dict[int, str]


class Outcome(NamedTuple, Generic[Result]):
    """What became of one episode: a value, a fault, or a reason to drop it."""

    ref: EpisodeRef
    value: Result
    fault: RobofeedError | None
    dropped: str | None


def run_batches(
    job: Callable[[Batch], Result],
    batches: Iterable[Batch],
    total: int,
    n_workers: int,
    progress: Progress | None = None,
) -> Iterator[tuple[int, BatchResult[Result]]]:
    """Run a job on each batch, and yield its number and result as it ends. `job` must pickle."""
    done = 0
    if progress and total:
        progress(done, total)
    for number, result in map_batches(partial(_run, job), batches, n_workers) if total else ():
        yield number, result
        done += result.episodes
        if progress:
            progress(done, total)


def _run(job: Callable[[Batch], Result], batch: Batch) -> BatchResult[Result]:
    return BatchResult(job(batch), len(batch.refs), batch.faults, batch.dropped)


def workers_for(table: EpisodeTable, n_workers: int | None) -> int:
    """Choose the number of workers for work that reads no frames."""
    each = _SECONDS_AN_EPISODE_IN_A_BUCKET if is_url(table.path) else _SECONDS_AN_EPISODE
    return max(1, min(len(table), count_workers(n_workers, seconds=len(table) * each)))


def small_batches(table: EpisodeTable, n_workers: int) -> Iterator[list[EpisodeRef]]:
    size = max(1, min(_BATCH_EPISODES, len(table) // (4 * n_workers if n_workers > 1 else 1)))
    for start in range(0, len(table), size):
        yield list(table.refs(table.rows[start : start + size]))


def visit(
    table: EpisodeTable,
    work: Callable[[EpisodeReader], Result] | Callable[[EpisodeReader, Any], Result],
    n_workers: int | None = None,
    progress: Progress | None = None,
    *,
    collect: FaultKinds = (DataError,),
    extra: Callable[[int], Any] | None = None,
) -> Iterator[Outcome[Result]]:
    """Run `work` on every kept episode, and yield the outcomes in the table's order.

    `extra(row)` is computed in this process, and becomes the second argument of `work`.
    """
    n_workers, sent = workers_for(table, n_workers), []

    def batches() -> Iterator[Batch]:
        for refs in small_batches(table, n_workers):
            sent.append(refs)
            yield Batch([r._replace(extra=extra(r.row)) for r in refs] if extra else refs, collect)

    job, early, turn = partial(_map, work), dict[int, BatchResult[Any]](), 0
    for number, result in run_batches(job, batches(), len(table), n_workers, progress):
        early[number] = result
        while turn in early:
            values, _, faults, dropped = early.pop(turn)
            for ref in sent.pop(0):
                yield Outcome(ref, values.get(ref.row), faults.get(ref.row), dropped.get(ref.row))
            turn += 1


def _map(work: Any, batch: Batch) -> dict[int, Any]:
    return {ref.row: value for ref, value in batch.map(work)}


def measure(
    table: EpisodeTable,
    n_workers: int | None = None,
    progress: Progress | None = None,
    *,
    open_all: bool = False,
) -> tuple[EpisodeTable, Faults]:
    """Fill in every kept episode's length, and apply the filters that need it open.

    A length from a store's index is trusted unless `open_all`. An episode with a fault stays kept,
    so that each stage meets the fault and decides.
    """
    steps, recipe = numbers(table["steps"]).copy(), table.options.recipe
    unknown = table.kept & ((steps < 0) | bool(open_all or recipe.keep_if or recipe.min_steps))
    faults, dropped = {}, {}
    if unknown.any():
        for ref, length, fault, reason in visit(
            table.only(np.flatnonzero(unknown)), len, n_workers, progress
        ):
            steps[ref.row] = -1 if length is None else length
            if fault:
                faults[ref.row] = fault
            elif reason:
                dropped[ref.row] = reason
        table = table.with_column("steps", pa.array(steps, mask=steps < 0))
    if dropped:
        which = np.full(len(steps), -1)
        which[list(dropped)] = range(len(dropped))
        reasons = text_column(list(dropped.values())).take(which.clip(0))
        table = table.drop(which >= 0, reasons)
    least, most = table.options.lengths
    outside = (steps >= 0) & ((steps < least) | (steps > (most or np.inf)))
    return table.drop(outside, table.options.outside_lengths), faults


def raise_faults(faults: Faults) -> None:
    if faults:
        raise combine_faults(faults[row] for row in sorted(faults))
