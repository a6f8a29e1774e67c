"""List the episodes that a store shows to its readers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.errors import DataError, RobofeedError
from robofeed.formats.base import Contents, ScanOptions
from robofeed.formats.detect import find_dataset
from robofeed.formats.identity import content_digest, source_hint
from robofeed.formats.listing import Listing
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.links import LINK_FIX, Link
from robofeed.formats.store.manifest import Manifest
from robofeed.formats.store.recording import ShardReader
from robofeed.support.columns import Mask, is_among, positions, texts, to_arrow, with_column
from robofeed.support.remote.paths import as_path

EXCLUDED = "excluded when the store was last converted"


def scan(store: Path) -> Contents:
    manifest = Manifest.read(store)
    index = StoreIndex.read(store, manifest, history=manifest.linked)
    live = index.live(manifest, manifest.published)
    listing, unfit = index.listing(live), None
    if (hidden := is_among(listing.rows["id"], manifest.excluded)).any():
        reasons = pc.if_else(hidden, EXCLUDED, pa.scalar(None, pa.string()))
        listing = replace(listing, rows=with_column(listing.rows, "reason", reasons))
    if manifest.linked:
        listing, unfit = _link_frames(listing, index.rows.filter(live), hidden, manifest, store)
    if manifest.published is None:
        unfit = DataError(
            f"{store}: the first conversion into this store has not ended.",
            fix="Run the conversion again to finish it, or pass allow_incomplete=True.",
        )
    source = as_path(manifest.source), manifest.format
    return Contents(listing, recipe=manifest.recipe, unfinished=unfit, source=source)


def _link_frames(
    listing: Listing, history: pa.Table, hidden: Mask, manifest: Manifest, store: Path
) -> tuple[Listing, DataError | None]:
    """Point each episode of a `link` store at its source, and give the fault if one has changed."""
    files = list(texts(history["file"]))
    try:
        nested = any("/" in file for file in files)
        found = find_dataset(manifest.source, manifest.format, nested=nested)
        source, _ = found.scan(_scan_options(manifest.recipe))
    except RobofeedError as fault:
        message = f"{store}: this store links to frames that cannot be read. {fault.message}"
        return listing, DataError(message, fix=LINK_FIX)
    at = positions(history["id"], source.rows["id"].combine_chunks())
    sources, origins, stale = source.episodes(at[at >= 0]), [], dict[str, None]()
    for row, then in enumerate(
        history.select(["shard", "fingerprint", "hint", "digest"]).to_pylist()
    ):
        origin, link = (
            listing.origins[then["shard"]],
            Link(*next(sources)) if at[row] >= 0 else None,
        )
        assert isinstance(origin.reader, ShardReader)
        if link and _is_unchanged(link, then):
            origin = origin._replace(reader=replace(origin.reader, link=link))
        elif not hidden[row]:
            stale[files[row]] = None
        origins.append(origin)
    rows = with_column(listing.rows, "origin", np.arange(len(origins), dtype=np.int32))
    if not stale:
        return Listing(rows, origins), None
    return Listing(rows, origins), DataError(
        f"{store}: this store links to frames in {manifest.source}, where {len(stale)} file(s) "
        f"have changed or gone since the conversion, such as {next(iter(stale))}.",
        fix=LINK_FIX,
    )


def _scan_options(recipe: dict[str, Any]) -> ScanOptions:
    """Find the source's episodes as the recipe that it was converted with does."""
    episodes = recipe.get("episodes")
    given = episodes if isinstance(episodes, dict) else {"episodes": episodes}
    return ScanOptions(**given, **{k: recipe[k] for k in ("messages", "recover") if k in recipe})


def _is_unchanged(link: Link, then: dict[str, object]) -> bool:
    if to_arrow(link.part.fingerprint) != then["fingerprint"]:
        return False
    if then["hint"] in (None, source_hint(*link)):
        return True
    return content_digest(link.open()) == then["digest"]
