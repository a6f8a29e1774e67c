"""A store's index: a JSON file of episodes for each shard, and all of them as one Arrow table.

The table is cached in `index/episodes.arrow`, sorted, with each episode's hint and digest. The
cache only saves time: all of it can be computed again from the shards and the sources.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import xxhash

from robofeed.errors import DataError
from robofeed.formats.listing import SCHEMA, SPLIT_SEPARATOR, Listing, Origin, in_source_order
from robofeed.formats.store.items import Blocks, Place
from robofeed.formats.store.manifest import RESTORE_FIX, Manifest, Shard
from robofeed.formats.store.names import read_names
from robofeed.formats.store.recording import ShardReader
from robofeed.support.columns import (
    Mask,
    numbers,
    positions,
    text_column,
    to_arrow,
    with_column,
)
from robofeed.support.files import digest, staged
from robofeed.support.sources import File

CACHE = "index/episodes.arrow"
_CACHE_MAGIC = b"robofeed-store-cache 1\n"
_READ = {"id": pa.string(), "steps": pa.int64(), "splits": pa.list_(pa.string())}
_READ |= {"part": pa.string(), "description": pa.list_(pa.int64())}
_NO_EPISODES = b'{"episodes":[]}'
_HISTORY = ("fingerprint", "hint", "digest")
"""The columns that only a conversion needs."""
_log = logging.getLogger(__name__)


class IndexEntry(NamedTuple):
    """One episode in a shard's index file."""

    id: str
    steps: int | None
    """None where the length depends on the clock that a recipe chooses."""
    splits: Sequence[str]
    part: str
    fingerprint: str
    """Of the source file, when this episode was converted from it."""
    description: Place
    """Where a reader starts: at its `offsets`, or in version 1 at its description."""
    key: str = ""
    """The start of its keys."""


@dataclass(frozen=True)
class StoreIndex:
    """A row for every stored copy of an episode, replaced ones too, in the order of the source."""

    store: Path
    shards: Sequence[Shard]
    blocks: Sequence[Blocks]
    """Empty, but for shards of version 1."""
    rows: pa.Table
    """`shard` is a position in `shards`, and `start` and `end` are the description's place."""

    @classmethod
    def read(
        cls,
        store: Path,
        manifest: Manifest,
        known: "StoreIndex | None" = None,
        *,
        history: bool = True,
    ) -> "StoreIndex":
        """Index the manifest's shards, parsing only those that `known` or the cache lacks."""
        known = known or _read_cache(store, history)
        had = dict(zip(known.shards, known.blocks, strict=True)) if known else {}
        with ThreadPoolExecutor(2) as threads:
            load = partial(_load, store, had, history)
            loaded = list(threads.map(load, manifest.shards, range(len(manifest.shards))))
        blocks, tables = [b for b, _ in loaded], [t for _, t in loaded if t is not None]
        is_sorted = not tables
        del loaded
        if known:
            now = {shard: number for number, shard in enumerate(manifest.shards)}
            moved = np.array([now.get(shard, -1) for shard in known.shards], np.int32)
            shard = moved[numbers(known.rows["shard"])]
            kept = with_column(known.rows, "shard", shard)
            tables.append(kept if (shard >= 0).all() else kept.filter(shard >= 0))
        rows = pa.concat_tables(tables or [_parse(_NO_EPISODES, 0, history)[1]])
        del tables, known
        if (renamed := _renamed(rows, manifest)) is not None:
            rows, is_sorted = with_column(rows, "id", renamed), False
        rows = rows if is_sorted else in_source_order(rows)
        if rows["id"].equals(rows["file"]):  # As is usual, so that they can share their memory.
            rows = with_column(rows, "file", rows["id"])
        pa.default_memory_pool().release_unused()
        return cls(store, tuple(manifest.shards), blocks, rows)

    @classmethod
    def empty(cls, store: Path) -> "StoreIndex":
        return cls(store, (), (), _parse(_NO_EPISODES, 0, history=True)[1])

    def live(self, manifest: Manifest, shards: int | None = None) -> Mask:
        """Mark each id's newest copy in the first `shards` shards, unless it has been dropped."""
        shard = numbers(self.rows["shard"])
        shard = shard if shards is None else np.where(shard < shards, shard, -2)
        ids = self.rows["id"]
        if ids.equals(self.rows["file"]):  # Then an id's copies are neighbours.
            codes = np.append(0, numbers(pc.not_equal(ids[1:], ids[:-1]))).cumsum()[: len(ids)]
        else:
            codes = numbers(ids.combine_chunks().dictionary_encode().indices)
        newest = np.full(len(ids), -1, np.int32)
        np.maximum.at(newest, codes, shard)
        live: Mask = shard == newest[codes]
        if manifest.dropped:
            number = {shard.name: number for number, shard in enumerate(self.shards)}
            homes = np.array([*(number.get(name, -1) for name in manifest.dropped.values()), -1])
            live &= shard != homes[positions(self.rows["id"], text_column(list(manifest.dropped)))]
        return live

    def listing(self, chosen: Mask) -> Listing:
        """List some rows as a scan of the store does."""
        origins, added = [], read_names(self.store)
        for each, blocks in zip(self.shards, self.blocks, strict=True):
            file, names = File.or_missing(self.store / each.data_file), added.get(each.name)
            reader = ShardReader(each.size, blocks if each.version == 1 else None, names=names)
            origins.append(Origin(file, reader, names_digest=digest(names) if names else ""))
        shard, steps = numbers(self.rows["shard"]), numbers(self.rows["steps"])
        sizes = np.array([shard.size for shard in self.shards], np.int64)
        per_step = sizes / np.bincount(shard, np.abs(steps), len(sizes)).clip(1)
        # Without a length, the episodes of a missing or short shard are opened, and so reported.
        damaged = np.array([getattr(origin.place, "size", 0) for origin in origins]) != sizes
        rows = self.rows if chosen.all() else self.rows.filter(chosen)
        shard, steps = shard[chosen], steps[chosen]
        ends = (rows[end].cast(pa.string()) for end in ("start", "end"))
        columns = {name: rows[name] for name in ("id", "file", "splits")} | {
            "locator": pc.binary_join_element_wise(*ends, ":"),
            "bytes": (per_step[shard] * np.abs(steps)).astype(np.int64),
            "origin": shard,
            "steps": pa.array(steps, mask=damaged[shard] | (steps < 0)),
        }
        arrays = [columns.get(field.name, pa.nulls(len(rows), field.type)) for field in SCHEMA]
        return Listing(pa.table(arrays, schema=SCHEMA), origins)

    def noting(self, column: str, values: Mapping[int, Any]) -> "StoreIndex":
        """Set the `fingerprint`, `hint` or `digest` of some rows."""
        if not values:
            return self
        old, mask = self.rows[column].combine_chunks(), np.zeros(len(self.rows), bool)
        mask[list(values)] = True
        new = pa.array([values[row] for row in sorted(values)], old.type)
        return replace(
            self, rows=with_column(self.rows, column, pc.replace_with_mask(old, mask, new))
        )

    def save_cache(self) -> None:
        about = [
            [*shard.record().values(), list(zip(*blocks, strict=True))]
            for shard, blocks in zip(self.shards, self.blocks, strict=True)
        ]
        rows = self.rows.replace_schema_metadata({"shards": json.dumps(about)})
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_file(sink, rows.schema, options=options) as writer:
            writer.write_table(rows.combine_chunks())
        content = sink.getvalue()
        with staged(self.store / CACHE) as draft:
            draft.write_bytes(_CACHE_MAGIC + xxhash.xxh3_64_digest(content) + content.to_pybytes())


def _renamed(rows: pa.Table, manifest: Manifest) -> pa.Array | None:
    """Apply the manifest's new ids, or give None if all are applied."""
    new = {
        f"{number}/{old}": id
        for number, shard in enumerate(manifest.shards)
        for old, id in manifest.renamed.get(shard.name, {}).items()
    }
    if not new:
        return None
    keys = pc.binary_join_element_wise(rows["shard"].cast("string"), rows["id"], "/")
    ids = text_column(list(new.values())).take(pc.index_in(keys, text_column(list(new))))
    return None if ids.null_count == len(ids) else pc.coalesce(ids, rows["id"])


def write_index(file: Path, episodes: Sequence[IndexEntry]) -> str:
    """Write a shard's index file, and give its checksum."""
    lines = [row._asdict() for row in episodes]
    file.write_bytes(content := json.dumps({"episodes": lines}).encode())
    return xxhash.xxh3_128_hexdigest(content)


def read_cache_file(store: Path) -> memoryview | None:
    """Read the cache, or give None if there is none of this version. Raises if it is damaged."""
    file = store / CACHE
    content = memoryview(file.read_bytes() if file.exists() else b"")
    if not content:
        return None
    start = len(_CACHE_MAGIC) + 8
    if content[start - 8 : start] != xxhash.xxh3_64_digest(content[start:]):
        raise DataError(f"{file}: this cache is damaged.", fix="Delete it, or convert again.")
    return content[start:] if content[: start - 8] == _CACHE_MAGIC else None


def _read_cache(store: Path, history: bool) -> StoreIndex | None:
    try:
        content = read_cache_file(store)
    except DataError as fault:
        _log.warning("%s The store opens without it, more slowly.", fault.message)
        return None
    if content is None:
        return None
    buffer = pa.py_buffer(content)
    schema = pa.ipc.open_file(buffer).schema
    wanted = [n for n, name in enumerate(schema.names) if history or name not in _HISTORY]
    rows = pa.ipc.open_file(buffer, options=pa.ipc.IpcReadOptions(included_fields=wanted))
    about = json.loads(schema.metadata[b"shards"])
    shards = [Shard.recorded(dict(zip(Shard._fields, each[:-1], strict=False))) for each in about]
    blocks = [Blocks.of(each[-1]) for each in about]
    return StoreIndex(store, shards, blocks, rows.read_all().replace_schema_metadata())


def _load(
    store: Path, had: Mapping[Shard, Blocks], history: bool, shard: Shard, number: int
) -> tuple[Blocks, pa.Table | None]:
    """Check a shard's index file, and parse it unless its rows are known."""
    file = store / shard.index_file
    text = file.read_bytes() if file.exists() else b""
    if xxhash.xxh3_128_hexdigest(text) != shard.index_checksum:
        raise DataError(f"{file}: this index of the store is missing or damaged.", fix=RESTORE_FIX)
    return (had[shard], None) if shard in had else _parse(text, number, history)


def _parse(text: bytes, shard: int, history: bool) -> tuple[Blocks, pa.Table]:
    if rb"\udc" in text:  # A file's name may not be UTF-8.
        text = to_arrow(json.dumps(json.loads(text), ensure_ascii=False)).encode()
    fields = _READ | ({"fingerprint": pa.string()} if history else {})
    schema = {"blocks": pa.list_(pa.list_(pa.int64())), "episodes": pa.list_(pa.struct(fields))}
    content = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(pa.schema(schema), unexpected_field_behavior="ignore"),
    )
    episodes = content["episodes"].chunk(0).flatten()
    places, count = numbers(episodes.field("description").flatten()), len(episodes)
    columns = {
        "shard": np.full(count, shard, np.int32),
        "id": episodes.field("id"),
        "file": episodes.field("part"),
        "splits": pc.binary_join(episodes.field("splits"), SPLIT_SEPARATOR),
        "steps": episodes.field("steps"),
        "start": places[::2],
        "end": places[1::2],
    }
    if history:
        columns["fingerprint"] = episodes.field("fingerprint")
        columns |= {"hint": pa.nulls(count, pa.uint64()), "digest": pa.nulls(count, pa.string())}
    return Blocks.of(content["blocks"][0].as_py() or ()), pa.table(columns)
