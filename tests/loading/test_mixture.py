"""Which samples a mixture gives: shares, limits, the split, and the stores."""

import gc
import os
import resource
import shutil
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from robofeed import DataError
from robofeed.feed.order import Interleaving, shuffled
from robofeed.formats.base import Recording
from robofeed.torch import MixtureDataset
from tests.support.aloha import truncate, write_dataset, write_episode
from tests.support.cards import read_card
from tests.support.mixtures import convert_profile, number_of, place, write_profile


def write_plain(folder, lengths):
    return write_dataset(folder, lengths, cameras=())


@given(st.integers(1, 300), st.integers(0, 2**64 - 1))
def test_a_shuffle_is_a_permutation(size, seed):
    assert sorted(shuffled(index, size, seed) for index in range(size)) == list(range(size))


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=6))
def test_each_source_counts_its_turns_from_zero(shares):
    turns, seen = Interleaving(shares), Counter()
    for position in range(300):
        source, turn = turns.locate(position)
        assert turn == seen[source]
        seen[source] += 1


@pytest.mark.parametrize(
    ("weight_by", "most", "masses"),
    [("step", 100, (1, 3, 0.5)), ("episode", 100, (10, 60, 20)), ("episode", 10, (10, 30, 5))],
)
def test_observed_shares_match_the_weights(tmp_path, weight_by, most, masses):
    for name, lengths in {"a": (10,) * 6, "b": (15, 25), "c": (40,)}.items():
        write_plain(tmp_path / "data" / name, lengths)
    weights = [{"name": "b", "weight": 3}, {"name": "c", "weight": 0.5}]
    file = write_profile(tmp_path, {"max_steps": most}, datasets=weights, weight_by=weight_by)
    dataset = MixtureDataset(file)
    seen = Counter(dataset[index]["dataset"] for index in range(3000))
    for name, mass in zip("abc", masses, strict=True):
        assert seen[name] / 3000 == pytest.approx(mass / sum(masses), abs=0.005)


def test_each_rank_sees_the_whole_mixture(tmp_path):
    for name in "ab":
        write_plain(tmp_path / "data" / name, (150, 150))
    dataset = MixtureDataset(write_profile(tmp_path))
    assert len({place(item) for item in dataset}) == len(dataset) == 600
    for rank in range(2):
        seen = Counter(dataset[i]["dataset"] for i in islice(dataset.sampler(rank, 2), 300))
        assert 120 < seen["a"] < 180


def test_short_episodes_are_left_out_and_long_ones_drawn_from(tmp_path, caplog):
    write_plain(tmp_path / "data", (4, 5, 30))
    dataset = MixtureDataset(write_profile(tmp_path, {"min_steps": 5, "max_steps": 10}))
    assert len(dataset) == 15 and "left out 1 episode" in caplog.text
    passes = [{place(dataset[15 * n + i])[1:] for i in range(15)} for n in range(20)]
    for seen in passes:
        assert Counter(name for name, _ in seen) == {"episode_1.hdf5": 5, "episode_2.hdf5": 10}
    assert len(set.union(*passes)) == 35
    with pytest.raises(DataError, match="the longest has 30 steps"):
        MixtureDataset(write_profile(tmp_path, {"min_steps": 31}))


def test_the_split_stays_put_when_episodes_are_added(tmp_path):
    def sides(**options):
        datasets = (MixtureDataset(file, held_out=side, **options) for side in (False, True))
        return [{number_of(item) for item in dataset} for dataset in datasets]

    file = write_profile(tmp_path, val_fraction=0.3)
    write_plain(tmp_path / "data", (2,) * 20)
    train, val = sides()
    assert val and not train & val and train | val == set(range(20))
    write_plain(tmp_path / "data", (2,) * 60)
    more_train, more_val = sides(seed=7)
    assert train < more_train and val < more_val and not more_train & more_val
    assert 10 < len(more_val) < 26
    file = write_profile(tmp_path, val_fraction=0.3, feed="store")
    convert_profile(file)
    assert sides() == [more_train, more_val]


def test_validation_has_trainings_shape_though_a_dataset_holds_nothing_out(tmp_path, caplog):
    write_dataset(tmp_path / "data" / "many", (2,) * 20, cameras=(), width=2)
    write_episode(tmp_path / "data" / "one" / "single.hdf5", steps=3, width=6)
    file = write_profile(tmp_path, val_fraction=0.2, space="pad")
    held_out = list(MixtureDataset(file, held_out=True))
    assert "No episode of one is held out" in caplog.text
    assert {(i["dataset"], i["action"].shape, *i["images"]) for i in held_out} == {
        ("many", (4, 6), "cam_high")
    }
    with pytest.raises(DataError, match="val_fraction"):
        MixtureDataset(write_profile(tmp_path, space="pad"), held_out=True)


def test_a_damaged_file_is_named_before_training(tmp_path):
    write_plain(tmp_path / "data", (5,) * 4)
    truncate(tmp_path / "data" / "episode_2.hdf5")
    with pytest.raises(DataError, match=r"episode_2.hdf5: the file is truncated"):
        MixtureDataset(write_profile(tmp_path))


def test_stores_give_the_sources_stream_once_those_are_deleted(tmp_path):
    for name in "ab":
        write_dataset(tmp_path / "data" / name, (5, 7))
    wanted = [(place(i), i["action"].tolist()) for i in MixtureDataset(write_profile(tmp_path))]
    file = write_profile(tmp_path, feed="store")
    with pytest.raises(DataError, match="there is no store of a, b"):
        MixtureDataset(file)
    convert_profile(file)
    shutil.rmtree(tmp_path / "data")
    assert [(place(i), i["action"].tolist()) for i in MixtureDataset(file)] == wanted


def test_a_renamed_dataset_is_not_counted_twice(tmp_path):
    write_plain(tmp_path / "data" / "old", (5,))
    convert_profile(write_profile(tmp_path))
    file = write_profile(tmp_path, feed="store", datasets=[{"name": "new", "path": "old"}])
    convert_profile(file)
    assert [item["dataset"] for item in MixtureDataset(file)] == ["new"] * 5


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_training_and_validation_share_a_store_in_one_process(tmp_path, method):
    write_dataset(tmp_path / "data", (3,) * 12)
    file = write_profile(tmp_path, feed="store", val_fraction=0.3)
    convert_profile(file)
    train, val = MixtureDataset(file), MixtureDataset(file, held_out=True)
    wanted = [place(item) for item in (*train, *val)]  # So the shards are open before any fork.
    seen = []
    for item in DataLoader(train + val, None, num_workers=1, multiprocessing_context=method):
        assert read_card(item["images"]["cam_high"][0]) == item["step"]
        seen.append(place(item))
    assert seen == wanted and len(set(seen)) == 36


def write_many_shards(folder, monkeypatch, count):
    """Convert one-step episodes into a shard each."""
    first = folder / "data" / "episode_0.hdf5"
    write_episode(first, steps=1, cameras=(), width=2)
    for number in range(1, count):
        first.with_name(f"episode_{number}.hdf5").write_bytes(first.read_bytes())
    monkeypatch.setattr("robofeed.convert.pipeline.SHARD_BYTES", 1)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    file = write_profile(folder, feed="store")
    convert_profile(file)
    assert len(list(folder.glob("out/store/data/shards/*"))) == count
    return file


def test_more_shards_than_open_files_are_read(tmp_path, monkeypatch, count=400):
    file = write_many_shards(tmp_path, monkeypatch, count)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        dataset = MixtureDataset(file)
        here = [item["episode"] for item in dataset]
        forked = [
            name for batch in DataLoader(dataset, 50, num_workers=1) for name in batch["episode"]
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert here == forked and len(set(here)) == count


def test_a_stores_lengths_come_from_its_index_but_a_lost_shard_is_found(tmp_path, monkeypatch):
    file, opened, real = write_many_shards(tmp_path, monkeypatch, 30), set(), os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.add(path) or real(path, *rest))
    assert len(MixtureDataset(file)) == 30
    assert 0 < sum("shards" in str(path) for path in opened) <= 5
    lost = min(tmp_path.glob("out/store/data/shards/*"))
    lost.unlink()
    with pytest.raises(DataError, match=lost.name):
        MixtureDataset(file)


def test_few_episodes_of_raw_frames_are_held_at_once(tmp_path):
    write_dataset(tmp_path / "data", (1,) * 40, jpeg=False)
    dataset = MixtureDataset(write_profile(tmp_path))
    gc.collect()
    before = sum(Recording in type(held).__mro__ for held in gc.get_objects())
    assert {read_card(item["images"]["cam_high"][0]) for item in dataset} == {0}
    gc.collect()
    assert 0 < sum(Recording in type(held).__mro__ for held in gc.get_objects()) - before <= 16
