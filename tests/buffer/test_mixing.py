"""What the trainer receives: the shares, the mixing, and the guard against a drained buffer."""

import os
import random
from collections import Counter
from itertools import count, islice

import pytest
from scipy.stats import chisquare

from robofeed.errors import DataError
from robofeed.feed.buffer import consumer
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.stream import stream_samples
from tests.buffer.support import (
    counts,
    draw,
    drawing,
    files,
    fill,
    layout_of,
    make_profile,
    place,
    plan_of,
    write_counting,
)


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    """Fix the generators, and the order of a folder's names, which varies by file system."""
    seeds, real, listdir = count(), random.Random, os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: sorted(listdir(folder)))
    monkeypatch.setattr(consumer.random, "Random", lambda: real(next(seeds)))


def stream(profile, faults=None, seed=0):
    return stream_samples(
        plan_of(profile),
        lambda windows: windows.at,
        encode=True,
        seed=seed,
        steps_per_episode=profile.buffer.steps_per_episode,
        next_position=count().__next__,
        report=(faults if faults is not None else []).append,
    )


def steady(profile, batches, size):
    """Yield batches, with every drawn slot replaced between them by one endless producer."""
    fill(profile)
    layout = layout_of(profile)
    positions = count(int.from_bytes((profile.buffer_folder / "position").read_bytes(), "little"))
    supply = stream_samples(
        plan_of(profile),
        layout.packer,
        encode=True,
        seed=0,
        steps_per_episode=profile.buffer.steps_per_episode,
        next_position=positions.__next__,
        report=print,
    )
    with drawing(profile) as samples, Activity(profile.buffer_folder, "producer") as own:
        for _ in range(batches):
            yield [sample for _, sample in islice(samples, size)]
            for chunk in layout.chunks:
                for vacancy in layout.vacancies(chunk, own, eager=True):
                    assert layout.fill(vacancy, own, next(supply)[1])


def same_episode(batches):
    alike = sum(n * (n - 1) for b in batches for n in Counter(s.episode for s in b).values())
    return alike / sum(len(b) * (len(b) - 1) for b in batches)


@pytest.mark.parametrize(
    ("weight_by", "steps", "share"),
    [("episode", None, 3 * 10 / (3 * 10 + 40)), ("step", None, 3 / 4), ("episode", 5, 3 / 7)],
)
def test_the_trainer_receives_the_mixture(tmp_path, weight_by, steps, share):
    write_counting(tmp_path / "data" / "short", [5, 15] * 3)
    write_counting(tmp_path / "data" / "long", [30, 50])
    options = {"datasets": [{"name": "short", "weight": 3}], "weight_by": weight_by}
    profile = make_profile(tmp_path, 2, 64, {"steps_per_episode": steps}, **options)
    names = [s.dataset for batch in steady(profile, 40, 64) for s in batch]
    assert names.count("short") / len(names) == pytest.approx(share, abs=0.025)


def test_fewer_steps_an_episode_leave_every_step_as_likely(tmp_path):
    write_counting(tmp_path / "data" / "a", [10, 30])
    profile = make_profile(tmp_path, buffer={"steps_per_episode": 5})
    seen = Counter(place(sample) for _, sample in islice(stream(profile), 3000))
    assert len(seen) == 40 and chisquare(list(seen.values())).pvalue > 0.01


def test_a_long_episode_gives_max_steps_different_steps(tmp_path):
    write_counting(tmp_path / "data" / "a", [100])
    profile = make_profile(tmp_path, sample={"min_steps": 1, "max_steps": 10})
    steps = [sample.step for _, sample in islice(stream(profile), 200)]
    assert all(len({*steps[i : i + 10]}) == 10 for i in range(0, 200, 10)) and len({*steps}) > 70


def test_the_seed_orders_the_episodes(profile):
    orders = [[place(s) for _, s in islice(stream(profile, seed=n), 80)] for n in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


def test_a_batch_is_as_mixed_as_the_size_allows(tmp_path):
    write_counting(tmp_path / "data" / "a", [32] * 320)
    batches = list(steady(make_profile(tmp_path, 8, 64), 80, 32))
    unavoidable = 32 / 512
    assert same_episode(batches[:8]) < 1.2 * unavoidable
    assert same_episode(batches) < 1.2 * unavoidable
    finer = make_profile(tmp_path, 8, 64, {"steps_per_episode": 8}, output="finer")
    assert same_episode(list(steady(finer, 20, 32))) < 1.2 * unavoidable / 4


def test_draws_are_uniform_over_clean_slots_whatever_the_consumer_saw_before(tmp_path):
    """The chunks are unevenly full, and another process turns slots over between draws."""
    write_counting(tmp_path / "data" / "a", [8] * 3)
    profile = make_profile(tmp_path, 2, 8)
    fill(profile)
    layout, seen = layout_of(profile), Counter()
    for number in range(6):
        layout.take(number)
    with drawing(profile) as samples, Activity(profile.buffer_folder, "producer") as own:

        def restore(number):
            (slot,) = (s for s in layout.drawn(number // 8) if s.number == number)
            assert layout.reuse(slot, own)

        for turn in range(800):
            seen[number := next(samples)[0] % 16] += 1
            restore(number)
            for _ in range(turn % 9 if turn % 4 == 0 else 0):
                assert layout.take(15)
                restore(15)
    assert sorted(seen) == list(range(6, 16)) and chisquare(list(seen.values())).pvalue > 0.01


def test_a_dataset_with_bad_episodes_keeps_its_share(tmp_path):
    write_counting(tmp_path / "data" / "a", [10] * 10, bad={1, 3, 5, 8})
    write_counting(tmp_path / "data" / "b", [10] * 10)
    faults = []
    samples = [sample for _, sample in islice(stream(make_profile(tmp_path), faults), 2000)]
    episodes = Counter(place(sample)[0] for sample in samples if sample.dataset == "a")
    assert episodes.total() == 1000 and sorted(episodes) == [0, 2, 4, 6, 7, 9]
    assert len(faults) == 4 and "nan" in faults[0].message


@pytest.mark.parametrize("episodes", [5, 60])
def test_a_dataset_that_keeps_failing_ends_the_stream(tmp_path, episodes):
    write_counting(tmp_path / "data" / "a", [4] * episodes, bad=range(1, episodes))
    write_counting(tmp_path / "data" / "b", [4] * 3)
    with pytest.raises(DataError, match="a keeps failing"):
        list(islice(stream(make_profile(tmp_path)), 1000))


@pytest.mark.parametrize("consumers", [1, 5])
def test_drawing_stops_at_min_fill_and_says_that_no_producer_runs(tmp_path, consumers):
    write_counting(tmp_path / "data" / "a", [50] * 2)
    profile = make_profile(tmp_path, 4, 25, {"min_fill": 0.7})
    fill(profile)
    with drawing(profile) as first, pytest.raises(DataError, match="no live producer") as caught:
        while True:
            next(first)
            for _ in range(consumers - 1):
                draw(profile, 1)
    assert len(files(profile, "*.clean")) == 69
    assert "69 of 100 slots are clean" in caught.value.message


def test_a_starved_consumer_blames_a_live_producer_and_counts_its_wait(full):
    with Activity(full.buffer_folder, "producer"), pytest.raises(DataError, match="too slow"):
        draw(full, 17)
    assert counts(full)["waited_ms"] > 0


def test_reuse_is_counted_and_gives_new_draws(full, tmp_path):
    drawn = draw(make_profile(tmp_path, buffer={"reuse": True, "min_fill": 0.5}), 100)
    assert len({number for number, _ in drawn}) == 100
    assert len({place(sample) for _, sample in drawn}) == 16
    assert counts(full)["reused"] == 100 - 16 + len(files(full, "*.clean"))
    assert not counts(full)["damaged"]
