"""The compact index of a store must say what a plain dict of its files would."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robofeed.formats.store.index import Index, Row, write_index
from robofeed.formats.store.manifest import Manifest, Shard
from robofeed.formats.store.shard import Blocks
from robofeed.support.files import digest, digest_each
from robofeed.support.lookup import Lookup, keys_of


@given(st.lists(st.text(st.characters(), max_size=2)), st.text(max_size=2))
def test_a_lookup_finds_the_last_place_of_each_text(texts, other):
    lookup, plain = Lookup(keys_of(texts)), {text: at for at, text in enumerate(texts)}
    assert [lookup.find(text) for text in (*texts, other)] == [*map(plain.get, (*texts, other))]


def test_a_lookup_finds_keys_that_end_in_zeros():
    texts = [f"episode_{number}" for number in range(3000)]
    assert any(keys_of([text])[-1] == 0 for text in texts)
    lookup = Lookup(keys_of(texts))
    assert [lookup.find(text) for text in texts] == list(range(3000))


@given(st.lists(st.text(st.characters())))
def test_checkpoints_keep_their_digest_of_the_episodes(ids):
    assert digest_each(iter(ids)) == digest(ids)


@pytest.fixture
def manifest(tmp_path):
    """Four shards out of order, each of which replaces some episodes of those before it."""
    (tmp_path / "index").mkdir()
    shards = []
    for name, numbers in enumerate([range(600, 300, -1), range(350), range(0, 900, 7), [5, 900]]):
        rows = [Row(f"f{n // 9}/e{n}", n + name, ["a"], f"f{n // 9}", "", (n, 9)) for n in numbers]
        checksum = write_index(tmp_path / f"index/{name}.json", Blocks.of([(0, name)]), rows)
        shards.append(Shard(str(name), 1, "", checksum))
    dropped = {"f0/e7": "2", "f1/e14": "1", "f0/e5": "1", "absent": "0"}
    return Manifest("", {}, "", {}, shards, 3, dropped, ["f44/e400", "absent"])


@pytest.mark.parametrize("view", ["held", "shown"])
def test_the_newest_copy_of_each_episode_counts(tmp_path, manifest, monkeypatch, view):
    monkeypatch.setattr("robofeed.support.rows._SORTED_AT_ONCE", 200)
    plain = {}
    for name in "0123" if view == "held" else "012":
        episodes = json.loads((tmp_path / f"index/{name}.json").read_text())["episodes"]
        plain |= {episode["id"]: (name, episode["steps"]) for episode in episodes}
    gone = ["f0/e7"] if view == "held" else ["f0/e7", "f0/e5", "f44/e400"]
    for id in gone:
        del plain[id]

    index = getattr(Index, view)(tmp_path, manifest)
    listed = [(row.id, (home.shard.name, row.steps)) for home, row in index.in_source_order()]
    assert listed == sorted(plain.items(), key=lambda item: int(item[0].partition("e")[2]))
    assert sorted(row.id for _, row in index) == sorted(plain)
    assert {id: (index.get(id).home.shard.name, index.get(id).row.steps) for id in plain} == plain
    assert {id: (index.measure(id)[0].name, index.measure(id)[1]) for id in plain} == plain
    assert len(index) == len(plain)
    asked = [("", ("a",)), ("", ()), ("newer", ("a",))]
    assert [index.is_current("f0/e1", *version) for version in asked] == [True, False, False]
    assert not any(id in index or index.get(id) for id in (*gone, "absent"))


def test_a_hidden_episode_returns_with_a_later_shard(tmp_path, manifest):
    index = Index.held(tmp_path, manifest, 3)
    assert "f0/e5" not in index
    index.add(manifest.shards[3])
    assert index.get("f0/e5").row.steps == 8
    assert "f0/e7" not in index
