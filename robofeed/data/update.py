"""Decide what the next conversion does to a store, so that no episode is lost or counts twice."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robofeed.data.changes import Comparison, Move, Status
from robofeed.data.selection import Selection, is_link, is_retained, select
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable, ReadOptions, mark_derived
from robofeed.formats.bags import BagFormat
from robofeed.formats.base import original_id
from robofeed.recipes.model import Recipe
from robofeed.support.columns import (
    Mask,
    Numbers,
    is_among,
    numbers,
    positions,
    text_column,
    texts,
    to_arrow,
)


@dataclass(frozen=True)
class StoreUpdate:
    """The changes that bring a store up to date. Masks are of `comparison.stored`."""

    comparison: Comparison
    new: Mask
    """The source's rows to convert."""
    moves: dict[int, Move]
    replaced: Mask
    """Copies that no longer count, as the store gets a newer one or the user removed them."""
    retained: dict[int, str]
    """The new id of each copy that stays although its own id is taken."""

    recipe: dict[str, Any]
    """The source's, which becomes the store's default unless it is empty."""

    @property
    def changes_episodes(self) -> bool:
        found = self.comparison
        waiting = not found.published.all() or found.manifest.published is None
        return bool(self.new.any() or self.replaced.any() or self.retained or self.moves or waiting)

    def is_due(self, selection: Selection) -> bool:
        """Tell whether a conversion would change anything, if only the manifest or the hints."""
        found = self.comparison
        table = unselected(found.stored, selection)
        excluded = set(texts(table["id"].filter(~table.kept))) != set(found.manifest.excluded)
        return self.changes_episodes or bool(found.hints) or excluded

    @property
    def stays(self) -> Mask:
        return ~self.replaced

    @property
    def retired(self) -> Mask:
        """Copies that give up their id, as they are replaced or retained under another."""
        return self.replaced | np.isin(np.arange(len(self.replaced)), list(self.retained))

    def ids(self) -> list[str]:
        """Give each copy's id after the update."""
        ids = list(texts(self.comparison.stored["id"]))
        for row, id in self.retained.items():
            ids[row] = id
        return ids


def plan_update(
    found: Comparison, moves: dict[int, Move], spec: DatasetSpec, *, replace_all: bool = False
) -> StoreUpdate:
    """Apply the rules of docs/store.md. `replace_all` is `--replace`."""
    source, stored, status = found.source, found.stored, found.status
    hidden = ~unselected(stored, spec.selection).kept
    moved = np.zeros(len(status), bool)
    moved[[move.row for move in moves.values() if move.donor is found]] = True
    unstored = ~found.sources_of((status == Status.SAME) & found.newest | (status == Status.GONE))
    new = source.kept & unstored
    # An excluded recording is stored too if it is a renamed one, whose only copy is to be dropped.
    new[list(moves)] = unstored[list(moves)]
    linked, converted = (np.append(rows, False)[found.match] for rows in (is_link(source), new))
    replaced = moved | (status == Status.MENDED) & (converted | linked | ~found.newest)
    replaced |= (status == Status.SAME) & (linked | converted | ~found.newest)

    # What is left to decide: copies whose id is taken, or that their file no longer has.
    files = numbers(stored["file"].combine_chunks().dictionary_encode().indices)
    present = positions(stored["file"], source["file"].filter(source.kept).unique()) >= 0
    old = is_retained(stored)
    vanished = (status == Status.GONE) & present & (found.match < 0) & ~old
    displaced = (status == Status.DISPLACED) & (converted | linked | ~found.newest)
    at_stake = (displaced | vanished) & ~moved
    mended_file = np.isin(files, files[moved | (status == Status.SAME) | (status == Status.MENDED)])
    disposable = _is_one_retake(found, files, mended_file, hidden, old) if at_stake.any() else old
    disposable = disposable | replace_all | found.manifest.linked | vanished & mended_file
    disposable |= _is_regrouped(found, vanished) | _is_split_anew(found, at_stake)
    replaced |= at_stake & disposable
    rows = np.flatnonzero(at_stake & ~disposable)
    ids = texts(stored["id"].take(rows))
    retained = {
        row: f"{original_id(id)}@{found.orphans[row][:8] or '0' * 8}"
        for row, id in zip(rows.tolist(), ids, strict=True)
    }
    return StoreUpdate(found, new, moves, replaced, retained, spec.table.options.recipe.content())


def unselected(stored: EpisodeTable, selection: Selection) -> EpisodeTable:
    """Apply `include` and `exclude` to a store's episodes, as they apply to its source's."""
    plain = replace(stored, options=ReadOptions(Recipe()))
    return select(like_source(plain), Selection(selection.include, selection.exclude), quiet=True)


def like_source(stored: EpisodeTable) -> EpisodeTable:
    """Mark the stored episodes that their source gives only if `include` asks for them."""
    assert stored.source is not None
    path, format = stored.source
    single_file = is_among(stored["file"], [path.name]).any()
    return mark_derived(stored) if format == "hdf5" and not single_file else stored


def _is_one_retake(
    found: Comparison, files: Numbers, mended_file: Mask, hidden: Mask, old: Mask
) -> Mask:
    """Mark the copies in a file that has changed while all other sources are there, unchanged."""
    status = found.status
    selected = np.append(found.source.kept, True)[found.match]
    counts = selected & ~hidden & ~old & (status != Status.UNKNOWN)
    changed_files = np.unique(files[counts & (status != Status.SAME)])
    if len(changed_files) != 1:
        return np.zeros(len(files), bool)
    inside = files == changed_files[0]
    # While a dataset is recorded anew, the last old episode stands among unchanged new ones. Those
    # have displaced more episodes than it has.
    ids = [original_id(id) for id in texts(found.stored["id"])]
    lost = Counter(id for id, is_old in zip(ids, old & ~hidden, strict=True) if is_old)
    latest = np.array([lost[id] for id in ids]) >= max(lost.values(), default=0)
    alone: Mask = inside & latest & ((counts & ~inside).any() | mended_file)
    # What `StoreWriter` added was in no file, so no file can be a new take of it.
    rows = np.flatnonzero(alone)
    alone[rows] = [not then.endswith(" 0:0") for then in found.history("fingerprint", rows)]
    return alone


def _is_regrouped(found: Comparison, vanished: Mask) -> Mask:
    """Mark the copies whose file is unchanged, and is only cut into episodes in another way."""
    rows, regrouped = np.flatnonzero(vanished), np.zeros(len(vanished), bool)
    if len(rows):
        now = text_column(list({ref.part.fingerprint for ref in found.source}))
        then = found.index.rows["fingerprint"].take(found.index_rows[rows])
        regrouped[rows] = positions(then, now) >= 0
    return regrouped


def _is_split_anew(found: Comparison, at_stake: Mask) -> Mask:
    """Mark the copies from a bag that is unchanged, and is now read with other settings."""
    rows, anew = np.flatnonzero(at_stake), np.zeros(len(at_stake), bool)
    if len(rows) and found.source.format == BagFormat.name:
        # A bag's fingerprint is that of its files, and then a digest of any settings.
        now = {
            to_arrow(ref.part._replace(digest="").fingerprint): to_arrow(ref.part.fingerprint)
            for ref in found.source
        }
        anew[rows] = [
            (now.get(then) or now.get(then.rpartition(" ")[0], then)) != then
            for then in found.history("fingerprint", rows)
        ]
    return anew
