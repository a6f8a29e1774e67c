"""Open and filter a store of a million episodes, whose index is real and whose shards are empty."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import robofeed
from benchmarks.harness import Bench, Row, in_fresh_process
from robofeed.formats.store.index import IndexEntry, StoreIndex, write_index
from robofeed.formats.store.manifest import Manifest, Shard
from robofeed.images.recoding import Frames

_EPISODES_A_SHARD = 1000
_TURNS = 3


def run(bench: Bench) -> Iterator[Row]:
    shards = max(1, round(1000 * bench.scale))
    store = _write(bench.fresh("store"), shards)
    name = f"{shards * _EPISODES_A_SHARD:,} episodes"
    for how in ("without the index's cache", "as a conversion leaves it"):
        runs = [in_fresh_process(partial(_open_and_filter, store)) for _ in range(_TURNS)]
        yield Row(f"{name}, {how}", "s", min(seconds for seconds, _ in runs), at_most=2)
        yield Row("its peak memory", "MB", max(peak for _, peak in runs), at_most=400)
        StoreIndex.read(store, Manifest.read(store)).save_cache()


def _open_and_filter(store: Path) -> float:
    open_dataset = robofeed.open_dataset  # Imports come before the clock starts.
    started = time.perf_counter()
    chosen = open_dataset(store).select(exclude="day_1*/*7.hdf5", length=(60, None))
    assert 0 < len(chosen) == len(chosen.table())
    return time.perf_counter() - started


def _write(store: Path, count: int) -> Path:
    (store / "index").mkdir(parents=True)
    (store / "shards").mkdir()
    shards = []
    for number in reversed(range(count)):  # Shards end in any order.
        ids = (f"day_{number + 1}/episode_{n}.hdf5" for n in range(_EPISODES_A_SHARD))
        entries = [
            IndexEntry(id, 50 + n % 400, (), id, f"{id} 85000000:{10**18 + n}", (n * 900, n * 901))
            for n, id in enumerate(ids)
        ]
        shard = Shard(f"{number:016x}", 0, "", "")
        checksum = write_index(store / shard.index_file, entries)
        (store / shard.data_file).touch()
        shards.append(shard._replace(index_checksum=checksum))
    Manifest("/data", {}, "hdf5", Frames().record(), shards, len(shards)).write(store)
    return store
