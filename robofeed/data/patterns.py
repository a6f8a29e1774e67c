"""Find the episodes of a table that names and shell-style patterns stand for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from robofeed.data.table import EpisodeTable
from robofeed.formats.base import RETAINED
from robofeed.support.columns import Mask, Numbers, glob_matches, numbers, to_arrow


def matches(
    table: EpisodeTable, patterns: Sequence[str], *, source_name: bool = False
) -> Iterator[tuple[str, Numbers]]:
    """Match patterns with ids and files, alone or after the dataset's name or path.

    With `source_name`, a store also answers to the name of the dataset that it was made from.
    """
    if not patterns:
        return
    folders = [table.path, *(table.source or ())[:1]]
    if len(files := table["file"][:2].unique()) == 1:  # The dataset may be a single file.
        folders += [path.parent for path in folders if to_arrow(path.name) == files[0].as_py()]
    if source_name and table.source:
        folders.append(Path(table.source[0].name))
    given: dict[str, list[str]] = {}
    for pattern in patterns:
        below = (pattern.removeprefix(f"{f}/") for f in folders if pattern.startswith(f"{f}/"))
        for spelling in {pattern, *below}:
            given.setdefault(spelling, []).append(pattern)
    # An episode that lost its name to a later recording answers to that name only by wildcards.
    names: list[tuple[Any, bool, Numbers | None]] = [(table["id"], True, None)]
    if table.source and (old := is_retained(table)).any():
        rows = np.flatnonzero(old)
        ids = pc.replace_substring_regex(table["id"].take(rows), RETAINED, "")
        names += [(ids, False, rows), (table["file"].take(rows), False, rows)]
        names.append((table["file"].filter(~old), True, np.flatnonzero(~old)))
    elif not table["id"].equals(table["file"]):
        names.append((table["file"], True, None))
    for column, exact, among in names:
        for spelt in (column, pc.binary_join_element_wise(to_arrow(table.name), column, "/")):
            for spelling, rows in glob_matches(spelt, list(given), exact=exact):
                yield from ((p, rows if among is None else among[rows]) for p in given[spelling])


def is_retained(table: EpisodeTable) -> Mask:
    """Mark the stored episodes that are named `ID@DIGEST8`."""
    retained = numbers(pc.equal(pc.binary_slice(table["id"].cast("binary"), -9, -8), b"@")).copy()
    retained[retained] = numbers(pc.match_substring_regex(table["id"].filter(retained), RETAINED))
    return retained
