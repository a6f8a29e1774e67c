"""A store in a bucket: writing it, and training from it."""

import json

import numpy as np
import pytest

from robofeed import open_dataset
from robofeed.cli import main
from robofeed.errors import DataError, PassingFault
from robofeed.formats.store.writer import open_store
from robofeed.support.remote import cache, lease
from robofeed.support.remote.paths import as_path
from tests.support import aloha
from tests.support.mixtures import compute_profile_stats, convert_profile, number_of, write_profile


@pytest.fixture
def episodes(tmp_path):
    return aloha.write_dataset(tmp_path / "data")


def convert(url, *flags):
    return main(["convert", "data", url, "--n_workers", "1", *flags])


def assert_holds(url, episodes):
    for episode, wanted in zip(open_dataset(url), episodes, strict=True):
        np.testing.assert_array_equal(episode.action, wanted["action"])


def test_a_store_is_written_updated_and_pruned(server, bucket, episodes, tmp_path):
    url = f"{bucket.url}/store"
    server.inject("SlowDown", r"PUT.*\.lmdb", times=2)
    server.inject("drop", "PUT.*manifest", times=1)
    assert convert(url, "--verify") == 0
    puts = [seen.target.split("/")[3] for seen in server.matching("PUT")]
    assert puts[-5:] == ["shards", "index", "index", "manifest.json", "index"]
    server.seen.clear()
    assert convert(url) == 0
    assert not server.matching("PUT.*shards")
    episodes[1] = aloha.write_episode(tmp_path / "data" / "episode_1.hdf5", 7)
    assert convert(url, "--prune") == 0
    assert_holds(url, episodes)
    assert main(["check", url, "--n_workers", "1"]) == 0
    names = [shard["name"] for shard in json.loads(bucket.get("store/manifest.json"))["shards"]]
    files = [key for n in names for key in (f"store/shards/{n}.lmdb", f"store/index/{n}.json")]
    assert bucket.keys() == sorted([*files, "store/index/episodes.arrow", "store/manifest.json"])


@pytest.mark.parametrize("broken", ["shards", "index", "added", "manifest"])
def test_an_interrupted_upload_is_never_taken_for_a_shard(
    broken, server, bucket, episodes, tmp_path
):
    url = f"{bucket.url}/store"
    assert convert(url) == 0
    added = aloha.write_episode(tmp_path / "data" / "episode_3.hdf5", 3)
    server.inject("drop", f"PUT.*{broken}")
    assert convert(url) == 1
    assert_holds(url, episodes)
    server.faults.clear()
    assert convert(url) == 0
    assert_holds(url, [*episodes, added])
    assert len(bucket.keys()) == 6  # A manifest, two shards with their indexes, and the cache.


def test_a_first_conversion_that_broke_off_does_not_open(server, bucket, episodes):
    server.inject("drop", "PUT.*index")
    assert convert(f"{bucket.url}/store") == 1
    with pytest.raises(DataError, match="has not ended"):
        open_dataset(f"{bucket.url}/store")


def test_a_prefix_that_holds_something_else_is_left_alone(bucket, episodes):
    bucket.put("store/notes.txt", b"mine")
    assert convert(f"{bucket.url}/store") != 0
    assert bucket.keys() == ["store/notes.txt"]


def test_one_writer_at_a_time(bucket, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    url = f"{bucket.url}/store"
    bucket.put("store/.lock", b"left by a killed run")
    assert convert(url) == 0
    monkeypatch.setattr(lease, "_SILENT_BEATS", 600)
    elsewhere = open_store(as_path(url), "data", "hdf5", {}, None, tmp_path / "another-machine")
    with elsewhere:
        assert convert(url) == 1
    monkeypatch.setattr(lease, "BEAT_SECONDS", 600)
    with open_store(as_path(url), "data", "hdf5", {}, None) as stalled:
        bucket.put("store/.lock", b"taken over")
        with pytest.raises(PassingFault, match="another conversion"):
            stalled.publish()
    assert_holds(url, episodes)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_loader_workers_share_the_cache(server, bucket, episodes, tmp_path):
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    from robofeed.torch import MixtureDataset

    file = write_profile(tmp_path, output=f"{bucket.url}/out", feed="store")
    compute_profile_stats(file)
    convert_profile(file)
    assert len(MixtureDataset(file, normalize="mean_std")) == 125
    dataset = MixtureDataset(file)
    for kept in (tmp_path / "cache" / "robofeed" / "objects-v1").glob("*"):
        kept.unlink()
    for cold in (True, False):
        server.seen.clear()
        for item in torch.utils.data.DataLoader(dataset, None, sampler=range(20), num_workers=2):
            wanted = episodes[number_of(item)]["action"][item["step"]]
            np.testing.assert_array_equal(item["action"][0], wanted)
        assert bool(server.seen) == cold


def test_the_cache_stays_within_its_size(server, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "BLOCK_BYTES", 10_000)
    monkeypatch.setenv("ROBOFEED_CACHE_GB", "0.00005")
    rng = np.random.default_rng(0)
    bucket.put("blob", content := rng.bytes(205_000))
    readers = [cache.CachedFile(f"{bucket.url}/blob") for _ in range(2)]
    for turn, at in enumerate(rng.integers(0, 205_000, 30).tolist()):
        assert readers[turn % 2].read(at, 15_000) == content[at : at + 15_000]
        sizes = [kept.stat().st_size for kept in tmp_path.glob("cache/*/*/*-*")]
        assert 0 < sum(sizes) <= 50_000
    bucket.put("blob", content := rng.bytes(205_000))
    assert cache.CachedFile(f"{bucket.url}/blob").read(at, 99) == content[at : at + 99]


def test_a_large_upload_appears_whole_or_not_at_all(server, bucket, tmp_path):
    with (file := tmp_path / "large").open("wb") as opened:
        opened.truncate(101 << 20)  # s3fs sends this in parts.
    server.inject("AccessDenied", "partNumber=2", times=1)
    with pytest.raises(DataError, match="access is denied"):
        as_path(bucket.url, "large").upload(file)
    assert bucket.keys() == []
    as_path(bucket.url, "large").upload(file)
    assert len(bucket.get("large")) == 101 << 20
    bucket.delete("large")
