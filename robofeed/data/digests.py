"""The digest of each episode of a table, read only where no index or earlier answer has it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.loop import Faults, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.formats.identity import content_digest, source_hint
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import Manifest
from robofeed.support.columns import numbers
from robofeed.support.files import hash_text


def episode_hint(ref: EpisodeRef, salt: str = "") -> int:
    return hash_text(f"{source_hint(ref.part, ref.entry)} {ref.entry.id} {salt}")


def identify(
    table: EpisodeTable, known: pa.Table, n_workers: int | None
) -> tuple[pa.Array, pa.Array, Faults]:
    """Give each kept episode's digest and hint. It is read only if no index or hint has it."""
    digests, hints = _indexed_digests(table), np.zeros(len(table), np.uint64)
    if not len(open := np.flatnonzero(numbers(digests.is_null()))):
        return digests, pa.array(hints, mask=hints == 0), {}
    hints[open] = np.fromiter(map(episode_hint, table.refs(table.rows[open])), np.uint64)
    at = pc.index_in(pa.array(hints), known["hint"].combine_chunks())
    found = pc.coalesce(digests, known["digest"].combine_chunks().take(at)).to_pylist()
    unread, faults = table.rows[[digest is None for digest in found]], {}
    for ref, value, fault, _ in visit(table.unfiltered().only(unread), _digest, n_workers):
        place = int(table.rows.searchsorted(ref.row))
        if fault:
            faults[ref.row] = fault
        else:
            found[place], has_links = value
            hints[place] *= not has_links  # The hint does not cover the files that it links to.
    return pa.array(found, pa.string()), pa.array(hints, mask=hints == 0), faults


def _indexed_digests(table: EpisodeTable) -> pa.Array:
    if table.format != "store" or not len(table):
        return pa.nulls(len(table), pa.string())
    manifest = Manifest.read(table.path)
    index = StoreIndex.read(table.path, manifest)
    rows = index.rows.select(["id", "digest"]).filter(index.live(manifest, manifest.published))
    at = pc.index_in(table["id"].filter(table.kept), rows["id"].combine_chunks())
    digests = rows["digest"].take(at).combine_chunks().cast(pa.string())
    return pc.if_else(pc.equal(digests, ""), None, digests)


def _digest(episode: EpisodeReader) -> tuple[str, bool]:
    return content_digest(episode.recording), bool(episode.recording.linked_files())
