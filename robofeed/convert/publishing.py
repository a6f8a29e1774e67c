"""Write a planned update into a store's manifest, and tell the user what it means."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from robofeed.data.changes import Comparison, Status
from robofeed.data.selection import Selection
from robofeed.data.update import StoreUpdate, unselected
from robofeed.errors import DataError, UsageError
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.names import ShardNames, describe, read_names, write_names
from robofeed.formats.store.recording import StoredRecording
from robofeed.formats.store.writer import StoreEditor, open_store
from robofeed.support.columns import is_among, numbers, texts, to_arrow
from robofeed.support.remote.paths import as_path
from robofeed.support.text import counted

_log = logging.getLogger(__name__)


def check_same_dataset(update: StoreUpdate) -> None:
    """Accept a source at a new path only if it shares episodes with the store, and none differs."""
    found = update.comparison
    held, path = found.manifest.source, found.source.path
    if not len(found.stored) or as_path(held).resolve() == path.resolve():
        return
    if len(displaced := np.flatnonzero(found.status == Status.DISPLACED)) or found.differences:
        row = min([*found.differences, *displaced])
        what = found.differences.get(row, "its frames")
        cause = f"{found.stored.ref(row).entry.id} differs in {what}"
    elif (found.status == Status.GONE).all() and not update.moves:
        cause = "they have no episode in common"
    else:
        return
    raise UsageError(
        f"{found.index.store}: this store holds {held}, and {path} is another dataset: {cause}.",
        fix="Choose another destination, or another `name` for the dataset in the profile.",
    )


def describe_update(update: StoreUpdate) -> list[str]:
    found, notes = update.comparison, []
    recipe, had = update.recipe, found.manifest.recipe
    if again := int((found.sources_of(update.replaced) & update.new).sum()):
        notes.append(
            f"Converting {counted(again, 'episode')} again, as the source has changed. "
            "What they replace stays on the disk until `--prune`."
        )
    if update.moves:
        notes.append(
            f"Found {counted(len(update.moves), 'stored episode')} under a new name, which now "
            "counts in place of the old. The old copies stay on the disk until `--prune`."
        )
    if had and not recipe:
        notes.append("The store keeps the recipe that it had, as none was given.")
    elif len(found.stored) and recipe != had:
        notes.append("The store's recipe is replaced, for the episodes already there too.")
    return notes


def publish(
    editor: StoreEditor, update: StoreUpdate, selection: Selection, scratch: Path | None
) -> list[str]:
    """Show readers the new episodes, and give warnings of those that only the store has."""
    found, manifest = update.comparison, editor.manifest
    _drop_from_other_stores(update, scratch)
    _add_names(found)
    editor.index = _with_new_hints(found)
    for (id, shard), new_id in zip(
        _copies(found, update.retained), update.retained.values(), strict=True
    ):
        manifest.renamed.setdefault(shard, {})[id] = new_id
    editor.reindex()
    # An id that gets no new copy must not fall back to an older one.
    retired = update.retired
    ended = {id for id, _ in _copies(found, np.flatnonzero(retired))}
    ended -= {id for id, _ in _copies(found, np.flatnonzero(found.newest & ~retired))}
    ended -= set(texts(found.source["id"].filter(update.new)))
    index = editor.index
    uncovered = index.rows.filter(index.live(manifest) & is_among(index.rows["id"], list(ended)))
    for id, shard in zip(texts(uncovered["id"]), numbers(uncovered["shard"]), strict=True):
        manifest.dropped[id] = index.shards[shard].name
    table = unselected(
        replace(found.stored, listing=index.listing(index.live(manifest))), selection
    )
    excluded = sorted(texts(table["id"].filter(~table.kept)))
    editor.publish(
        source=str(found.source.path),
        recipe=update.recipe or manifest.recipe,
        excluded=excluded,
    )
    warnings, ids = [], update.ids()
    if update.retained:
        warnings.append(
            f"New recordings have the names of {counted(len(update.retained), 'stored episode')}, "
            f"which the store keeps under other ids, such as {min(update.retained.values())}. Both "
            "count. To leave the old ones out, `exclude` them, as with '*@*'."
        )
    alone = {ids[row] for row in np.flatnonzero((found.status == Status.GONE) & ~retired)}
    if alone := alone - set(excluded):
        warnings.append(
            f"The store also holds {counted(len(alone), 'episode')} that the source no longer "
            f"has, such as {min(alone)}. If files were thrown out as bad, `exclude` these."
        )
    if alone and manifest.dropped and not len(found.source.kept):
        warnings.append(
            "Its other episodes have moved, and these still count as a dataset with a whole "
            "`weight`. Lower that in the profile, or `exclude` them."
        )
    for warning in warnings:
        _log.warning("%s: %s", found.source.name, warning)
    return warnings


def _add_names(found: Comparison) -> None:
    """Give a LeRobot source's names, which all its episodes share, to shards that have none."""
    same = found.status == Status.SAME
    if found.source.format != "lerobot" or not same.any():
        return
    rows = np.arange(len(same))
    shards, store = np.array(found.history("shard", rows)), found.index.store
    added = dict(had := read_names(store))
    for number, first in zip(*np.unique(shards[same], return_index=True), strict=True):
        row, shard = rows[same][[first]], found.index.shards[number].name
        copy = next(found.stored.refs(row)).open().recording
        try:
            if not isinstance(copy, StoredRecording) or copy.records_names:
                continue
            source = next(found.source.refs(found.match[row])).open().recording
            names = describe({key: source.column_names(key) for key in copy.arrays})
        except DataError as fault:
            _log.warning("The names of columns were not added: %s", fault.message)
            continue
        if names != had.get(shard, ShardNames()).names:
            unknown = texts(found.stored["id"].filter((shards == number) & ~same))
            added[shard] = ShardNames(names, tuple(unknown))
    if added != had:
        write_names(store, added)


def _copies(found: Comparison, rows: Iterable[int]) -> list[tuple[str, str]]:
    """Give the id and the shard's name of some stored rows."""
    chosen = np.fromiter(rows, int)
    shards = (found.index.shards[shard].name for shard in found.history("shard", chosen))
    return list(zip(texts(found.stored["id"].take(chosen)), shards, strict=True))


def _with_new_hints(found: Comparison) -> StoreIndex:
    at, rows = found.index_rows.tolist(), list(found.hints)
    sources = found.source.refs(found.match[rows])
    fingerprints = {
        at[row]: to_arrow(ref.part.fingerprint) for row, ref in zip(rows, sources, strict=True)
    }
    index = found.index.noting("fingerprint", fingerprints)
    index = index.noting("hint", {at[row]: hint for row, hint in found.hints.items()})
    return index.noting(
        "digest", {at[row]: d for row, d in (found.digests | found.orphans).items()}
    )


def _drop_from_other_stores(update: StoreUpdate, scratch: Path | None) -> None:
    """Hide the old copies of moved episodes first, so that no kill leaves one counted twice."""
    dropped: dict[Path, dict[str, str]] = defaultdict(dict)
    for donor, row in update.moves.values():
        if donor is not update.comparison:
            dropped[donor.index.store].update(_copies(donor, [row]))
    for store, copies in dropped.items():
        with open_store(store, "", "", {}, None, scratch) as other:
            other.manifest.dropped |= copies
            other.save()
