"""Which episodes a data file really holds, whatever the `meta` folder says."""

from typing import NamedTuple

import numpy as np

from robofeed.errors import is_passing
from robofeed.formats.lerobot.columns import to_array
from robofeed.formats.lerobot.parquet import BadParquet, Table
from robofeed.images.frames import Array
from robofeed.support.sources import File


class Run(NamedTuple):
    """Rows that follow one another and have one `episode_index`."""

    episode: int | None
    rows: range
    tasks: tuple[int, ...]
    """In the order in which they first appear."""


def survey(file: File) -> list[Run] | str:
    """Give a file's runs of rows, or why it does not read. Its footer is often enough."""
    if file.size < 0:
        return "the file is missing, or is a broken link"
    try:
        table = Table(file.pinned)
        try:
            return _runs(table)
        finally:
            table.close()
    except BadParquet as error:
        return str(error)
    except OSError as error:
        if is_passing(error):
            raise
        return str(error.strerror)


def _runs(table: Table) -> list[Run]:
    episode, task = table.constant("episode_index"), table.constant("task_index")
    if table.rows and type(episode) is int and type(task) is int:
        return [Run(episode, range(table.rows), (task,))]
    episodes, tasks = _numbers(table, "episode_index"), _numbers(table, "task_index")
    changes = [] if episodes is None else (np.flatnonzero(np.diff(episodes)) + 1).tolist()
    return [
        Run(
            None if episodes is None else int(episodes[start]),
            range(start, stop),
            () if tasks is None else tuple(dict.fromkeys(tasks[start:stop].tolist())),
        )
        for start, stop in zip([0, *changes], [*changes, table.rows], strict=True)
        if stop > start
    ]


def _numbers(table: Table, name: str) -> Array | None:
    if name not in table.types:
        return None
    try:
        values = to_array(table.read([name])[name].combine_chunks())
    except ValueError as error:
        raise BadParquet(f"'{name}' {error}") from None
    if values.dtype.kind not in "iuf" or values.size != table.rows or not np.isfinite(values).all():
        raise BadParquet(f"'{name}' is not a number for each row")
    return values.ravel().astype(np.int64)
