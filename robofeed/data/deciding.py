"""Apply files of decisions to a table: find each row's decision, and drop rows by it."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.decisions import DecidedClock, Decision, load_decisions
from robofeed.data.digests import identify
from robofeed.data.patterns import matches
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, combine_faults
from robofeed.formats.identity import content_digest
from robofeed.support.columns import Mask, is_wild, numbers, text_column, texts
from robofeed.support.remote.paths import as_path

DROPPED = "dropped by a decision"
_BY_TAG = "left out by `tags`: "
_DIGEST_LENGTH = 16
_verified: dict[int, str] = {}
"""The digests that this process has taken, by hint."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decisions:
    """The decisions of one file, by name."""

    file: Path
    entries: Mapping[str, Decision] = field(repr=False)

    @classmethod
    def load(cls, file: str | Path) -> "Decisions":
        path = as_path(os.path.expanduser(str(file)))
        return cls(path, load_decisions(path))


def names_by_row(table: EpisodeTable, names: Collection[str]) -> dict[int, list[str]]:
    """Give the names that match each row, the one that overrules the others last.

    An episode's id overrules its file's name, that overrules patterns, and a later pattern an
    earlier one.
    """
    order = {name: place for place, name in enumerate(names)}
    found: dict[int, dict[str, None]] = {}
    for name, rows in matches(table, list(names), source_name=True):
        for row in rows.tolist():
            found.setdefault(row, {})[name] = None
    ids = texts(table["id"].take(pa.array(list(found), pa.int64())))
    return {
        row: sorted(own, key=lambda name: (name.endswith(id), not is_wild(name), order[name]))
        for (row, own), id in zip(found.items(), ids, strict=True)
    }


def decisions_by_row(table: EpisodeTable, files: Sequence[Decisions]) -> dict[int, Decision]:
    """Merge all that is decided about each row. A later file overrules an earlier one."""
    decided: dict[int, Decision] = {}
    for file in files:
        for row, names in names_by_row(table, file.entries).items():
            for own in (file.entries[name] for name in names):
                decided[row] = decided[row].under(own) if row in decided else own
    return decided


def full_name(table: EpisodeTable, id: str) -> str:
    """Give the name under which a tool writes a new decision, which no other dataset shares."""
    return f"{table.name}/{id}"


def stamped(decision: Decision, episode: EpisodeReader) -> Decision:
    """Record in a decision which recording it is about and, in a bag, which steps it counts."""
    digest = content_digest(episode.recording)[:_DIGEST_LENGTH]
    alignment = episode.alignment if decision.changes_length else None
    clock = DecidedClock(**alignment.clock) if alignment else None
    return decision.model_copy(update={"digest": digest, "clock": clock})


def decide(table: EpisodeTable, files: Sequence[Decisions], n_workers: int | None) -> EpisodeTable:
    """Give each row its decision, and drop those that say so."""
    decided = decisions_by_row(table, files)
    _check_digests(table, decided, files, n_workers)
    steps, which = numbers(table["steps"]).copy(), np.full(len(table.kept), -1)
    reasons: list[str] = []
    for row, decision in decided.items():
        if decision.changes_length:
            steps[row] = -1
        if decision.drop:
            which[row] = len(reasons)
            reasons.append(f"{DROPPED}: {decision.note}" if decision.note else DROPPED)
    table = replace(table, decisions=decided).with_column("steps", pa.array(steps, mask=steps < 0))
    return table.drop(which >= 0, text_column(reasons).take(which.clip(0))) if reasons else table


def select_tags(
    table: EpisodeTable, include: Sequence[str], exclude: Sequence[str]
) -> EpisodeTable:
    def having(tags: Sequence[str]) -> Mask:
        mask = np.zeros(len(table.kept), bool)
        mask[[row for row, own in table.decisions.items() if set(tags) & set(own.tags)]] = True
        return mask

    if include:
        table = table.drop(~having(include), f"{_BY_TAG}it has none of {', '.join(include)}")
    for tag in exclude:
        table = table.drop(having([tag]), f"{_BY_TAG}it has {tag}")
    return table


def is_dropped_by_choice(table: EpisodeTable) -> Mask:
    """Mark the rows that a decision or `tags` dropped."""
    return numbers(pc.match_substring_regex(table["reason"], f"^({DROPPED}|{_BY_TAG})"), False)


def warn_of_undecided(file: Decisions, tables: Sequence[EpisodeTable]) -> None:
    """Warn of names that match no episode: a typo lets in what was to be kept out."""
    left = dict.fromkeys(file.entries)
    for table in tables:
        for name, _ in list(matches(table, list(left), source_name=True)):
            left.pop(name, None)
    if left:
        more = f" and {len(left) - 3} more" if len(left) > 3 else ""
        named = ", ".join(map(repr, list(left)[:3]))
        _log.warning("%s: no episode has the name %s%s.", file.file, named, more)


def _check_digests(
    table: EpisodeTable,
    decided: Mapping[int, Decision],
    files: Sequence[Decisions],
    n_workers: int | None,
) -> None:
    """An episode that cannot be read has no digest. If it is kept, each stage meets its fault."""
    rows = sorted(row for row, decision in decided.items() if decision.digest and table.kept[row])
    if not rows:
        return
    chosen = table.only(rows)
    known = {
        "hint": pa.array([*_verified], pa.uint64()),
        "digest": text_column([*_verified.values()]),
    }
    found, hints = (part.to_pylist() for part in identify(chosen, pa.table(known), n_workers)[:2])
    _verified.update(pair for pair in zip(hints, found, strict=True) if all(pair))
    faults = [
        DataError(
            f"{table.path}: '{id}' has changed since it was decided on in "
            f"{' and '.join(str(file.file) for file in files)}.",
            fix="Look at it again with `robofeed review`, or delete its `digest` or its entry.",
        )
        for row, id, digest in zip(rows, chosen.ids(), found, strict=True)
        if digest and not digest.startswith(decided[row].digest)
    ]
    if faults:
        raise combine_faults(faults)
