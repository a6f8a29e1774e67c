"""Kills, full disks and second writers."""

import os
import resource
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import lmdb
import numpy as np
import pytest

from robofeed import DataError, PassingFault, open_dataset
from robofeed.checks.store import check_store
from robofeed.convert import pipeline
from robofeed.formats.store import copying, shard, writer
from tests.store.helpers import contents, store_of
from tests.support import aloha

INTERRUPTED = Path(__file__).with_name("interrupted.py")


@pytest.fixture
def data(tmp_path):
    aloha.write_dataset(tmp_path / "data", (3, 4, 2, 3))
    return tmp_path / "data"


def assert_whole_and_tidy(store, wanted):
    assert contents(store) == wanted
    assert not list(check_store(store, quick=False, n_workers=1))
    assert sorted(os.listdir(store)) == [".lock", "index", "manifest.json", "shards"]
    named = sorted(shard.name for shard in writer.Manifest.read(store).shards)
    for folder, others in (("shards", []), ("index", ["episodes"])):
        assert sorted(file.stem for file in (store / folder).iterdir()) == sorted(named + others)


def test_50_killed_conversions_each_resume_to_the_same_contents(data, tmp_path):
    subprocess.run([sys.executable, INTERRUPTED, data, tmp_path, "store", "50"], check=True)
    wanted, kept = contents(data), set()
    for number in range(50):
        store, seen = tmp_path / str(number), {}
        if (store / "manifest.json").exists():
            seen = contents(store, allow_incomplete=True)
            assert seen == {id: wanted[id] for id in seen}
        if seen != wanted:
            with pytest.raises(DataError):
                open_dataset(store)
        assert store_of(data, store).reused == len(seen)
        assert_whole_and_tidy(store, wanted)
        kept.add(len(seen))
    assert kept >= {0, 1, 2, 3}


def test_a_prune_stopped_at_any_write_loses_nothing(data, tmp_path, monkeypatch):
    store_of(data, tmp_path / "store")
    for number in (7, 8):
        aloha.write_episode(data / "episode_1.hdf5", number, 3)
        aloha.write_episode(data / f"episode_{number}.hdf5", number, 3)
        store_of(data, tmp_path / "store")
    write = writer.Manifest.write
    for allowed in range(4):
        store, turns = shutil.copytree(tmp_path / "store", tmp_path / str(allowed)), iter(range(9))

        def stopping(manifest, folder, turns=turns, allowed=allowed):
            if next(turns) == allowed:
                raise KeyboardInterrupt
            write(manifest, folder)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(writer.Manifest, "write", stopping)
            store_of(data, store, prune=True)
        assert contents(store) == contents(data)
        store_of(data, store, prune=True)
        assert_whole_and_tidy(store, contents(data))


def test_the_manifest_is_not_rewritten_for_each_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    monkeypatch.setattr(writer, "_PRUNING_ROUNDS", 2)
    write, listed = writer.Manifest.write, []

    def counting(manifest, folder):
        listed.append(len(manifest.shards))
        write(manifest, folder)

    monkeypatch.setattr(writer.Manifest, "write", counting)
    for steps in (2, 3):
        aloha.write_dataset(tmp_path / "data", [steps] * 10, cameras=())
        store_of(tmp_path / "data", tmp_path / "store", prune=True, replace=True)
    assert listed == [0, 10, 10, 20, 15, 10]
    assert_whole_and_tidy(tmp_path / "store", contents(tmp_path / "data"))


def test_an_update_that_is_stopped_shows_nothing_and_keeps_its_shards(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    store_of(data, store := tmp_path / "store")
    before = contents(data)
    for number in range(4, 8):
        aloha.write_episode(data / f"episode_{number}.hdf5", number, 2)

    def stop_after_one(done, total):
        if done:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            store_of(data, store, progress=stop_after_one)
        assert contents(store) == before
    (receipt,) = store.glob("index/*.added")
    sound = receipt.read_bytes()
    receipt.write_bytes(sound[:9])
    assert contents(store) == before
    with pytest.raises(DataError, match=r"\.added: this record of a new shard is damaged"):
        store_of(data, store)
    receipt.write_bytes(sound)
    assert store_of(data, store).converted == 2
    assert_whole_and_tidy(store, contents(data))


def test_a_write_that_the_disk_refuses_keeps_the_finished_shards(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    aloha.write_episode(data / "episode_4.hdf5", 4, 3, big=np.ones((3, 100_000)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(PassingFault, match="finished work is kept"):
            store_of(data, tmp_path / "store")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("store/.*.partial"))
    assert store_of(data, tmp_path / "store").converted == 1
    assert_whole_and_tidy(tmp_path / "store", contents(data))


def test_a_full_disk_is_named_and_not_tried_again(tmp_path):
    fault = copying.lmdb_fault(lmdb.DiskError("mdb_txn_commit"), tmp_path / "drafts")
    assert isinstance(fault, DataError) and f"{tmp_path}: The disk is full" in str(fault)


def test_a_second_conversion_is_kept_out(data, tmp_path):
    def intrude(done, total):
        with pytest.raises(PassingFault, match="another conversion is writing"):
            store_of(data, tmp_path / "store")
        reported.append((done, total))

    reported = []
    store_of(data, tmp_path / "store", progress=intrude)
    assert reported == [(0, 4), (4, 4)]
    assert_whole_and_tidy(tmp_path / "store", contents(data))


def test_a_killed_runs_worker_cannot_reach_the_store(data, tmp_path):
    (old_drafts := tmp_path / "store/.0123abcd.partial").mkdir(parents=True)
    with copying.shard_draft(old_drafts, copying.Frames()) as draft:
        rows = [draft.add(open_dataset(data)[0]._reader.recording)]
        store_of(data, tmp_path / "store")
        with pytest.raises(FileNotFoundError):
            draft.seal(rows)
    assert_whole_and_tidy(tmp_path / "store", contents(data))


def test_workers_give_the_same_contents(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    store_of(data, tmp_path / "store", n_workers=2)
    assert_whole_and_tidy(tmp_path / "store", contents(data))


def test_an_episode_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "TRANSACTION_BYTES", 1 << 18)
    noise = np.random.default_rng(0).integers(256, size=(400, 128, 128, 3), dtype=np.uint8)
    file = tmp_path / "data/episode_0.hdf5"
    aloha.write_episode(file, steps=400, cameras=(), **{"observations/images/top": noise})
    store_of(file.parent, tmp_path / "warm")
    tracemalloc.start()
    store_of(file.parent, tmp_path / "store")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < noise.nbytes / 5
