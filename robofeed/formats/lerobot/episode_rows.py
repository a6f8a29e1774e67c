"""Find the episodes in a data file from its own columns, without trusting `meta`."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from robofeed.errors import is_passing
from robofeed.formats.faults import Malformed
from robofeed.formats.lerobot.columns import to_array
from robofeed.formats.lerobot.parquet import ParquetTable
from robofeed.images.frames import Array
from robofeed.support.sources import File


class EpisodeRows(NamedTuple):
    """Consecutive rows with the same `episode_index`."""

    episode: int | None
    rows: range
    tasks: tuple[int, ...]
    """In the order in which they first appear."""


def find_episode_rows(file: File) -> list[EpisodeRows] | str:
    """Return each episode's rows, or why the file is unreadable. The footer often suffices."""
    if file.size < 0:
        return "the file is missing, or is a broken link"
    try:
        with closing(ParquetTable(file.pinned)) as table:
            return _runs(table)
    except Malformed as error:
        return str(error)
    except OSError as error:
        if is_passing(error):
            raise
        return str(error.strerror)


def _runs(table: ParquetTable) -> list[EpisodeRows]:
    episode, task = table.constant("episode_index"), table.constant("task_index")
    if table.rows and type(episode) is int and type(task) is int:
        return [EpisodeRows(episode, range(table.rows), (task,))]
    episodes, tasks = _numbers(table, "episode_index"), _numbers(table, "task_index")
    changes = [] if episodes is None else (np.flatnonzero(np.diff(episodes)) + 1).tolist()
    return [
        EpisodeRows(
            None if episodes is None else int(episodes[start]),
            range(start, stop),
            () if tasks is None else tuple(dict.fromkeys(tasks[start:stop].tolist())),
        )
        for start, stop in zip([0, *changes], [*changes, table.rows], strict=True)
        if stop > start
    ]


def _numbers(table: ParquetTable, name: str) -> Array | None:
    if name not in table.types:
        return None
    column = table.read([name])[name]
    try:
        values = to_array(column.combine_chunks())
    except ValueError as error:
        raise Malformed(f"'{name}' {error}") from None
    if values.dtype.kind not in "iuf" or values.size != table.rows or not np.isfinite(values).all():
        raise Malformed(f"'{name}' is not a number for each row")
    return values.ravel().astype(np.int64)
