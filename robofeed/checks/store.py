"""Check a store's shards against the sizes and checksums in its manifest."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash

from robofeed.checks.findings import Finding, from_fault
from robofeed.errors import DataError, explain_os_error
from robofeed.formats.store.index import CACHE, read_cache_file
from robofeed.formats.store.manifest import RESTORE_FIX, Manifest, Shard
from robofeed.support.workers import count_workers, map_batches

_BYTES_A_SECOND = 1e9


def check_store(store: Path, *, quick: bool, n_workers: int | None) -> Iterator[Finding]:
    """Check every shard, published or not: by its size, and unless `quick` by its checksum."""
    manifest = Manifest.read(store, unpublished=True)
    if manifest.published is None:
        message = "the first conversion into this store has not ended"
        yield Finding("warning", "incomplete", message, fix="Run the conversion again.")
    try:
        read_cache_file(store)
    except DataError as fault:
        file = str(store / CACHE)
        yield replace(from_fault(fault, origin=file), kind="checksum", file=file)
    work = 0 if quick else sum(shard.size for shard in manifest.shards)
    workers = min(len(manifest.shards), count_workers(n_workers, seconds=work / _BYTES_A_SECOND))
    check = partial(_check_shard, store.resolve(), quick)
    outcomes = dict(map_batches(check, manifest.shards, workers))
    yield from filter(None, (outcomes[index] for index in sorted(outcomes)))


def _check_shard(store: Path, quick: bool, shard: Shard) -> Finding | None:
    file = store / shard.data_file
    about = partial(Finding, "error", fix=RESTORE_FIX, file=str(file))
    try:
        if (size := file.stat().st_size) != shard.size:
            return about("unreadable", f"this shard is {size:,} bytes, not {shard.size:,}")
        if quick:
            return None
        with file.open("rb") as opened:
            checksum = hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()
    except FileNotFoundError:
        return about("unreadable", "this shard is missing")
    except OSError as error:
        found = from_fault(explain_os_error(error, file), origin=str(file))
        return about(found.kind, found.message, fix=found.fix)
    if checksum != shard.checksum:
        return about("checksum", "this shard does not match its checksum in the manifest")
    return None
