"""The Arrow index of a store must say what a plain dict of its files would."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robofeed.formats.store.index import CACHE, IndexEntry, StoreIndex, write_index
from robofeed.formats.store.manifest import Manifest, Shard
from robofeed.support.files import digest, digest_each


@given(st.lists(st.text(st.characters())))
def test_checkpoints_keep_their_digest_of_the_episodes(ids):
    assert digest_each(iter(ids)) == digest(ids)


@pytest.fixture
def manifest(tmp_path):
    """Four shards out of order, each of which replaces some episodes of those before it."""
    (tmp_path / "index").mkdir()
    shards = []
    for name, numbers in enumerate([range(600, 300, -1), range(350), range(0, 900, 7), [5, 900]]):
        rows = [
            IndexEntry(f"f{n // 9}/e{n}", n + name, ["a"], f"f{n // 9}", "", (n, 9))
            for n in numbers
        ]
        checksum = write_index(tmp_path / f"index/{name}.json", rows)
        shards.append(Shard(str(name), 1, "", checksum))
    dropped = {"f0/e7": "2", "f1/e14": "1", "f0/e5": "1", "absent": "0"}
    return Manifest("", {}, "", {}, shards, 3, dropped, ["f44/e400", "absent"])


def listed(index, manifest, shards=None):
    rows = index.rows.filter(index.live(manifest, shards)).to_pylist()
    return [(row["id"], (index.shards[row["shard"]].name, row["steps"])) for row in rows]


@pytest.mark.parametrize("cached", [None, 2, 4])
@pytest.mark.parametrize("shards", [None, 3])
def test_the_newest_copy_of_each_episode_counts(tmp_path, manifest, shards, cached):
    plain = {}
    for name in "0123"[:shards]:
        episodes = json.loads((tmp_path / f"index/{name}.json").read_text())["episodes"]
        plain |= {episode["id"]: (name, episode["steps"]) for episode in episodes}
    # The last shard has f0/e5 again, which brings it back.
    for id in ["f0/e7", "f0/e5"] if shards else ["f0/e7"]:
        del plain[id]
    if cached:
        StoreIndex.read(tmp_path, replace(manifest, shards=manifest.shards[:cached])).save_cache()
        assert (tmp_path / CACHE).exists()
    wanted = sorted(plain.items(), key=lambda item: int(item[0].partition("e")[2]))
    assert listed(StoreIndex.read(tmp_path, manifest), manifest, shards) == wanted


def test_a_renamed_copy_counts_beside_the_one_that_took_its_id(tmp_path, manifest):
    StoreIndex.read(tmp_path, manifest).save_cache()
    manifest.renamed = {"1": {"f0/e0": "f0/e0@0123abcd"}}
    first = listed(StoreIndex.read(tmp_path, manifest), manifest)[:3]
    assert first == [("f0/e0", ("2", 2)), ("f0/e0@0123abcd", ("1", 1)), ("f0/e1", ("1", 2))]
