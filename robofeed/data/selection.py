"""The one function that decides which episodes count, for every stage and feed."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.deciding import Decisions, decide, is_dropped_by_choice, select_tags
from robofeed.data.loop import measure
from robofeed.data.patterns import is_retained as is_retained
from robofeed.data.patterns import matches
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable, list_episodes
from robofeed.errors import DataError, UsageError, suggest
from robofeed.formats.base import original_id
from robofeed.formats.detect import DetectedDataset
from robofeed.formats.listing import SPLIT_SEPARATOR
from robofeed.recipes.model import Recipe
from robofeed.support.columns import (
    Mask,
    Numbers,
    is_among,
    is_wild,
    numbers,
    positions,
    text_column,
    texts,
)
from robofeed.support.files import hash_text, is_locked
from robofeed.support.text import counted

EVERY_SPLIT = "all"
LINK = "a link to "
UNSETTLED = "still being written: locked, or newer than `ingest.settle`"
_DERIVED = "its file has 'features' or 'mirror' in the name, and no `include` asks for it"
_FAILED = "failed `ingest.check`"
_HELD_OUT_SEED = 0x5EED
"""Fixed for good: another would move episodes between training and validation."""
_HELD_OUT_SPLITS = ("val", "valid", "validation", "test")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The filters of a profile, a command or `Dataset.select`. By default none drops anything."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    settle: float | None = None
    """Drop the files that are locked, or were modified within this many seconds."""
    split: str | None = EVERY_SPLIT
    """None is `train` where there is such a split, and else all."""
    val_fraction: float = 0
    held_out: bool = False
    """Keep the validation episodes in place of the training ones."""
    length: tuple[int, int | None] = (0, None)
    where: Callable[[EpisodeReader], bool] | None = None
    max_episodes: int | None = None
    seed: int = 0
    """Chooses the `max_episodes`."""
    frozen: pa.Table | None = None
    """A run's episodes, by `id`. All others are dropped."""
    failed: pa.Table | None = None
    """The `id` and `error` of each episode that failed `ingest.check`."""
    decisions: Sequence[Decisions] = ()
    tags: tuple[Sequence[str], Sequence[str]] = ((), ())
    """Those to include, and those to exclude."""
    rate: float | None = None
    """The steps a second at which episodes are read, and `length` counts them."""
    extras: tuple[str, ...] = ()
    """Keys that samples need beside those of the recipe. A bag's steps depend on them."""


def select(
    table: EpisodeTable,
    selection: Selection | None = None,
    n_workers: int | None = None,
    *,
    quiet: bool = False,
) -> EpisodeTable:
    """Apply the recipe's filters and a selection's, in the order that docs/episodes.md lists."""
    asked, recipe = selection or Selection(), table.options.recipe
    if asked.frozen is not None:
        later = positions(table["id"], asked.frozen["id"].combine_chunks()) < 0
        table = replace(table.drop(later, "not among the run's episodes"), links={})
    if recipe.groups and table.source and table.source[1] == "hdf5":
        other = ~in_groups(table, recipe.groups)
        table = table.drop(other, f"not matched by the recipe's `episodes: {recipe.episodes}`")
    table, derived = _include(table, asked.include)
    table = _drop_links(table)
    table = _exclude(table, asked.exclude, "`exclude`")
    table = _exclude(table, recipe.exclude, "the recipe's `exclude`")
    if asked.failed is not None and len(asked.failed):
        at = positions(table["id"], asked.failed["id"].combine_chunks())
        errors = asked.failed["error"].take(at.clip(0))
        table = table.drop(at >= 0, pc.binary_join_element_wise(_FAILED, errors, ": "))
    if asked.settle is not None and table.format != "store":  # A shard appears whole.
        table = _drop_unsettled(table, asked.settle)
    splits = table.splits(table.kept & ~derived)
    if asked.decisions:
        table = decide(table, asked.decisions, n_workers)
    table = _split(select_tags(table, *asked.tags), asked, splits)
    table = table.delivering(asked.rate, asked.extras)
    if not quiet and len(files := table["file"].filter(derived & table.kept).unique()):
        message = "%s: Passed over %d file(s) with 'features' or 'mirror' in the name, such as %s."
        _log.warning(message, table.name, len(files), next(texts(files)))
    table = table.drop(derived, _DERIVED)
    (least, most), (shortest, longest) = table.options.lengths, asked.length
    lengths = max(least, shortest), min(filter(None, (most, longest)), default=None)
    table = replace(table, options=replace(table.options, lengths=lengths))
    too_many = asked.max_episodes is not None and len(table) > asked.max_episodes
    if table.options.tests_content and (asked.where or too_many):
        table, _ = measure(table, n_workers)
    if asked.where:  # In this process, as a user's function need not pickle.
        refused = np.zeros(len(table.kept), bool)
        refused[table.rows] = [not asked.where(ref.open()) for ref in table]
        table = table.drop(refused, "refused by `where`")
    if too_many:
        beyond = np.zeros(len(table.kept), bool)
        beyond[by_chance(table, asked.seed)[asked.max_episodes :]] = True
        table = table.drop(beyond, "not among the `max_episodes` drawn")
    return table


def open_table(found: DetectedDataset, recipe: Recipe | None) -> EpisodeTable:
    """List a dataset to inspect or check, with only its recipe's filters. It may be incomplete."""
    table = list_episodes(found, recipe, allow_incomplete=True)
    if recipe:
        warn_of_recipe_typos(table)
    table = select(table)
    return require_episodes(table, "") if _only_derived(table) else table


def by_chance(table: EpisodeTable, seed: int) -> Numbers:
    """Order the kept rows by a seeded hash of their ids, so that a sample changes little."""
    hashes = np.fromiter((hash_text(id, seed) for id in table.ids()), np.uint64, len(table))
    return table.rows[hashes.argsort(kind="stable")]


def require_episodes(table: EpisodeTable, culprit: str) -> EpisodeTable:
    """Refuse a selection that leaves nothing. `culprit` is the subject of "no episode"."""
    if len(table):
        return table
    if is_arriving(table):
        cause = "every file is locked, or newer than `ingest.settle`"
        raise DataError(f"{table.path}: {cause}.", fix="Run again once they are complete.")
    if _only_derived(table):
        raise DataError(
            f"{table.path}: the dataset has no episodes but files with 'features' or 'mirror' in "
            "the name.",
            fix="If those are recordings, give the dataset `include: ['*']` in a profile.",
        )
    if numbers(pc.starts_with(table["reason"], _FAILED), False).any():
        culprit = "`ingest.check` and the other filters leave"
    elif is_dropped_by_choice(table).any():
        culprit = "the decisions, `tags` and the other filters leave"
    raise DataError(f"{table.path}: {culprit} no episode.", fix="See why with `robofeed episodes`.")


def _only_derived(table: EpisodeTable) -> bool:
    return bool(table["reason"].unique().to_pylist() == [_DERIVED])


def is_arriving(table: EpisodeTable) -> bool:
    """Tell whether all of a dataset's selected files are still being written."""
    return not len(table) and bool(is_among(table["reason"], [UNSETTLED]).any())


def unmatched(table: EpisodeTable, patterns: Iterable[str]) -> set[str]:
    """Give the patterns that match no episode, kept or dropped."""
    return (left := set(patterns)) - {pattern for pattern, _ in matches(table, list(left))}


def warn_of_unmatched(patterns: Collection[str]) -> None:
    """Warn of `exclude` patterns that match nothing: a typo lets in what was to be kept out."""
    if patterns:
        more = f" and {len(patterns) - 3} more" if len(patterns) > 3 else ""
        named = ", ".join(map(repr, sorted(patterns)[:3]))
        _log.warning("`exclude` matches no episode with %s%s.", named, more)


def warn_of_recipe_typos(table: EpisodeTable) -> None:
    """Warn of a recipe's exact names. Its wildcards may be for other copies of a public dataset."""
    if not table.source:  # A store lacks what its recipe left out.
        patterns = table.options.recipe.exclude
        warn_of_unmatched(unmatched(table, (p for p in patterns if not is_wild(p))))


def is_link(table: EpisodeTable) -> Mask:
    """Mark the episodes that were dropped as links to others."""
    return numbers(pc.starts_with(table["reason"], LINK), False)


def _include(table: EpisodeTable, patterns: Sequence[str]) -> tuple[EpisodeTable, Mask]:
    """Apply `include`, and mark the derived files that it does not ask for.

    `*` asks for them, and so does a pattern that matches nothing else.
    """
    derived = numbers(table["on_request"], False)
    if not patterns:
        return table, derived
    hidden = is_among(table["reason"], [_DERIVED])
    table = table.with_column("reason", pc.if_else(hidden, None, table["reason"]))
    found, included, wanted = list(matches(table, patterns)), *np.zeros((2, len(hidden)), bool)
    general = {pattern for pattern, rows in found if pattern != "*" and not derived[rows].all()}
    for pattern, rows in found:
        included[rows] = True
        wanted[rows] |= pattern not in general
    table = table.with_column("on_request", derived := derived & ~wanted)
    return table.drop(~included, "not matched by `include`"), derived


def _exclude(table: EpisodeTable, patterns: Sequence[str], key: str) -> EpisodeTable:
    which, reasons = np.full(len(table.kept), -1), list[str]()
    for pattern, rows in matches(table, patterns):
        which[rows] = len(reasons)
        reasons.append(f"matched by {key}: {pattern}")
    return table.drop(which >= 0, text_column(reasons).take(which.clip(0))) if reasons else table


def _drop_links(table: EpisodeTable) -> EpisodeTable:
    """Count a file once: as its original or, if `include` passed that over, as its first link."""
    if not table.links:
        return table
    files = list(texts(table["file"]))
    counted_as: dict[str, str] = {}
    for file in sorted((files[row] for row in table.rows), key=table.links.__contains__):
        original = table.links.get(file, file)
        counted_as.setdefault(original, original if original.startswith("/") else file)
    originals = [counted_as.get(table.links.get(file, file), file) for file in files]
    repeated = np.array([original != file for original, file in zip(originals, files, strict=True)])
    reasons = text_column([LINK + original for original in originals])
    return replace(table.drop(repeated, reasons), links={})


def _drop_unsettled(table: EpisodeTable, seconds: float) -> EpisodeTable:
    latest, busy = (time.time() - seconds) * 1e9, dict[str, bool]()
    for _, part, *_ in table:
        if part.name not in busy:
            young = any(file.modified_ns > latest for file in (part.file, *part.companions))
            busy[part.name] = young or is_locked(Path(part.file.path))
    if (files := [name for name in busy if busy[name]]) and len(files) < len(busy):
        waiting = counted(len(files), "file")
        _log.info("%s: left %s for later, such as %s.", table.name, waiting, min(files))
    return table.drop(is_among(table["file"], files), UNSETTLED)


def _split(table: EpisodeTable, asked: Selection, splits: Sequence[str]) -> EpisodeTable:
    split = asked.split or ("train" if "train" in splits else EVERY_SPLIT)
    if split != EVERY_SPLIT and split not in splits:
        raise UsageError(f"{table.path}: there is no split '{split}'.", fix=suggest(split, splits))
    inside = np.ones(len(table.kept), bool) if split == EVERY_SPLIT else _in_split(table, split)
    if asked.held_out and not asked.val_fraction:
        other = next((name for name in _HELD_OUT_SPLITS if name in splits), "")
        return table.drop(inside | ~_in_split(table, other), "not in a validation split")
    table = table.drop(~inside, f"not in the split '{split}'")
    if not asked.val_fraction:
        return table
    # By the id alone, so that an episode keeps its side whatever is added or seeded.
    hashes = (hash_text(original_id(id), _HELD_OUT_SEED) for id in texts(table["id"]))
    held = np.fromiter(hashes, np.uint64, len(inside)) / 2.0**64 < asked.val_fraction
    if asked.held_out:
        return table.drop(~held, "not held out by `val_fraction`")
    return table.drop(held, "held out for validation by `val_fraction`")


def _in_split(table: EpisodeTable, split: str) -> Mask:
    kinds = texts(table["splits"].unique())
    having = [text for text in kinds if text and split in text.split(SPLIT_SEPARATOR)]
    return is_among(table["splits"], having)


def in_groups(table: EpisodeTable, pattern: str) -> Mask:
    """Mark the stored episodes that were HDF5 groups which a recipe's `episodes` matches."""
    wanted = list(filter(None, pattern.split("/")))

    def fits(id: str, file: str) -> bool:
        groups = original_id(id).removeprefix(file).split("/")[1:]
        return len(groups) == len(wanted) and all(map(fnmatchcase, groups, wanted))

    return np.fromiter(map(fits, texts(table["id"]), texts(table["file"])), bool)
