"""List a run's episodes by their content, and tell later whether they are still the same."""

import logging
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.digests import episode_hint as episode_hint
from robofeed.data.digests import identify
from robofeed.data.ledgers import RUN_EPISODES, of_dataset
from robofeed.data.loop import measure
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, combine_faults
from robofeed.support.columns import numbers, positions, texts, to_arrow
from robofeed.support.text import counted

TRAINING, VALIDATION = "train", "validation"
_MOST_NAMED = 6
_FIX = "Restore the recordings, or start a new run on the data as it is now."
_log = logging.getLogger(__name__)


def freeze(spec: DatasetSpec, known: pa.Table, n_workers: int | None = None) -> pa.Table:
    """Give a dataset's rows of `RUN_EPISODES`. Digests in `known` are not taken again."""
    sides = (spec.training(), TRAINING), (spec.held_out(), VALIDATION)
    own = of_dataset(known, spec.name)
    return pa.concat_tables([describe(*side, own, n_workers) for side in sides])


def describe(
    table: EpisodeTable,
    split: str,
    known: pa.Table,
    n_workers: int | None = None,
    joined: datetime | None = None,
) -> pa.Table:
    """An array that no sample needs may be unreadable, so a fault only leaves out the digest."""
    table, _ = measure(table, n_workers)  # Taking the digests meets the same faults.
    digests, hints, faults = identify(table, known, n_workers)
    if faults:
        message = "%s: a change in %s will not be noticed, as not all of it can be read: %s"
        _log.warning(
            message, table.name, counted(len(faults), "episode"), faults[min(faults)].message
        )
    columns = {
        "dataset": pa.repeat(to_arrow(table.name), len(table)),
        "id": table["id"].filter(table.kept),
        "digest": digests,
        "steps": table["steps"].filter(table.kept),
        "split": pa.repeat(split, len(table)),
        "joined": pa.repeat(
            pa.scalar(joined, RUN_EPISODES.schema.field("joined").type), len(table)
        ),
        "hint": hints,
    }
    return pa.table(columns, schema=RUN_EPISODES.schema)


def latest(rows: pa.Table) -> pa.Table:
    """Keep the last row of each id. An episode that changed beside a buffer has several."""
    backwards = rows.take(np.arange(len(rows))[::-1])
    first = positions(backwards["id"], backwards["id"].combine_chunks()) == np.arange(len(rows))
    return rows.filter(first[::-1])


def verify(specs: Sequence[DatasetSpec], n_workers: int | None = None) -> None:
    """Refuse a run's datasets if one of its episodes has changed or gone."""
    faults = []
    for spec in specs:
        assert spec.frozen is not None
        then, table = latest(spec.frozen), spec.table
        at = positions(then["id"], table["id"].filter(table.kept).combine_chunks())
        causes = [(id, "is gone") for id in texts(then["id"].filter(at < 0)[:_MOST_NAMED])]
        if not causes:
            digests = identify(table, then, n_workers)[0].take(at)
            other = ~numbers(pc.equal(digests, then["digest"]), False)
            other &= numbers(then["digest"].is_valid())
            causes = [(id, "has changed") for id in texts(then["id"].filter(other)[:_MOST_NAMED])]
        if not causes:
            training = spec.training()
            trained = positions(then["id"], training["id"].filter(training.kept).combine_chunks())
            moved = (trained >= 0) != numbers(pc.equal(then["split"], TRAINING))
            causes = [(id, "is in another split") for id in texts(then["id"].filter(moved))]
        faults += [
            DataError(f"{table.path}: the run's episode '{id}' {cause}.", fix=_FIX)
            for id, cause in causes[:_MOST_NAMED]
        ]
    if faults:
        raise combine_faults(faults, most=len(faults))
