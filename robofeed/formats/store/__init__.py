"""The LMDB store: a manifest, an index of episodes, and shards that never change."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from robofeed.errors import DataError
from robofeed.formats.base import Contents, Entry, Part, ScanOptions
from robofeed.formats.parts import Parts
from robofeed.formats.store.index import Index, Stored
from robofeed.formats.store.links import Link, find_links
from robofeed.formats.store.manifest import MANIFEST, SCHEMA, Manifest
from robofeed.formats.store.recording import ShardReader
from robofeed.support.sources import File, Folder


class StoreFormat:
    """Reads what `robofeed convert` writes."""

    name = "store"
    loose_files = False

    def recognises(self, folder: Folder) -> bool:
        if MANIFEST not in folder.files:
            return False
        if "shards" in folder.folders and "index" in folder.folders:
            return True
        with (folder.path / MANIFEST).open("rb") as manifest:
            return SCHEMA.encode() in manifest.read(100)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        store = folder.path.resolve()  # One spelling of the path, so one handle a process.
        manifest = Manifest.read(store)
        episodes = Index.shown(store, manifest)
        links, unfit = find_links(store, manifest, episodes) if manifest.linked else (None, None)
        if manifest.published is None:
            unfit = DataError(
                f"{folder.path}: the first conversion into this store has not ended.",
                fix="Run the conversion again to finish it, or pass allow_incomplete=True.",
            )
        parts = Parts(stored_parts(store, episodes.in_source_order(), links))
        return Contents(parts, recipe=manifest.recipe, unfinished=unfit)


def stored_parts(
    store: Path, episodes: Iterable[Stored], links: Mapping[str, Link] | None = None
) -> Iterator[Part]:
    """Make a part of each run of episodes that came from one file and lie in one shard."""
    met: dict[str, tuple[File, ShardReader]] = {}
    for (name, (shard, blocks, steps)), run in groupby(episodes, lambda s: (s.row.part, s.home)):
        if shard.name not in met:
            met[shard.name] = _file(store / shard.data_file), ShardReader(shard.size, blocks)
        file, reader = met[shard.name]
        rows = [stored.row for stored in run]
        entries = tuple(Entry(r.id, "{}:{}".format(*r.description), tuple(r.splits)) for r in rows)
        if links is not None:  # Each part takes only its own to the workers.
            reader = replace(reader, links={r.id: links[r.id] for r in rows if r.id in links})
        share = sum(row.steps for row in rows) / max(steps, 1)
        yield Part(name, file, entries, reader, int(shard.size * share / len(rows)))


def _file(path: Path) -> File:
    try:
        return File.at(path)
    except (FileNotFoundError, NotADirectoryError):
        return File(str(path), -1, 0)
