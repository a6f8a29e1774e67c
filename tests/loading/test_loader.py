"""`Samples` and `Loader`: their batches against single samples, ranks, resuming and workers."""

import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import psutil
import pytest

from robofeed import DataError, Loader, PassingFault, Samples, UsageError
from tests.support.aloha import write_dataset, write_episode
from tests.support.cards import read_card
from tests.support.mixtures import write_profile


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    write_dataset(folder / "data" / "big", (5, 6, 7, 4, 6), cameras=("top", "wrist"), width=5)
    write_dataset(folder / "data" / "small", (6, 3, 5, 5), cameras=("top",), width=2)
    sample = {"image_history": 2, "image_size": [96, 128]}
    return write_profile(folder, sample, space="pad", val_fraction=0.4)


def assert_row(batch, row, item):
    assert batch.keys() - {"image_sizes"} == item.keys()
    for key, value in item.items():
        if isinstance(value, dict):
            assert_row(batch[key], row, value)
        else:
            np.testing.assert_array_equal(batch[key][row], value, strict=True)


def draws(loader, batches=None):
    return [draw for batch in islice(loader, batches) for draw in batch["draw"].tolist()]


def workers_of(parent=None):
    children = psutil.Process(parent).children()
    return [c for c in children if c.status() != "zombie" and "popen_loky" in str(c.cmdline())]


def jitter(item):
    return {"draw": item["draw"], "pair": (np.random.rand(2), random.random()), "text": "a"}


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_batch_holds_the_samples_of_its_indices_for_as_long_as_it_is_kept(profile, workers):
    samples, before = Samples(profile), workers_of()
    with Loader(profile, 6, workers) as loader:
        kept = list(islice(loader, 12))  # More than the workers have blocks for.
        assert not kept[0]["images"]["top"].flags.owndata  # It was not copied on arrival.
        corners = [batch["images"]["top"][:, 1] for batch in islice(loader, 12)]
        assert draws(loader, 12) == list(range(144, 216))
        assert len(workers_of()) == len(before) + workers
    assert workers_of() == before
    for index in range(72):
        batch, row = kept[index // 6], index % 6
        assert_row(batch, row, samples[index])
        assert batch["image_sizes"]["wrist"][row].any() == (batch["dataset"][row] == "big")
        assert read_card(corners[index // 6][row]) == samples[72 + index]["step"]


def test_ranks_share_the_stream_and_resume_with_another_count_and_batch_size(profile):
    first = [Loader(profile, 4, 0, None, rank, 2) for rank in range(2)]
    seen = [draw for loader in first for draw in draws(loader, 3)]
    for start in (first[0].checkpoint(24), 24):
        later = [Loader(profile, 5, 0, rank=rank, world_size=3, start=start) for rank in range(3)]
        assert sorted(seen + [d for loader in later for d in draws(loader, 2)]) == list(range(54))
    with pytest.raises(UsageError, match="have changed"):
        Loader(profile, 4, 0, seed=9, start=first[0].checkpoint(24))
    assert draws(Loader(profile, 2, 0, seed=9, start=24, allow_changed=True), 1) == [24, 25]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_held_out_loader_makes_one_whole_pass_in_each_loop(profile, workers):
    steps = len(Samples(profile, held_out=True))
    with Loader(profile, 4, workers, rank=1, world_size=2, held_out=True) as loader:
        assert draws(loader, 1) == [1, 3, 5, 7]
        assert draws(loader) == draws(loader) == list(range(1, steps, 2))
        assert len(loader) == len(list(loader)) > 1
    assert not list(Loader(profile, 4, 1, rank=steps, world_size=steps + 1, held_out=True))


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_transform_is_seeded_by_the_sample_and_its_results_are_stacked(profile, workers):
    samples, state = Samples(profile, transform=jitter), random.getstate()
    with Loader(profile, 3, workers, transform=lambda item: jitter(item)) as loader:
        batch = next(iter(loader))
    assert random.getstate() == state and batch["text"] == ["a"] * 3
    np.testing.assert_array_equal(batch["pair"][0], [samples[i]["pair"][0] for i in range(3)])
    assert batch["pair"][1].tolist() == [samples[i]["pair"][1] for i in range(3)]
    assert len(set(batch["pair"][1])) == 3


def test_a_rank_that_was_not_told_its_share_is_warned(profile, monkeypatch, caplog):
    monkeypatch.setenv("WORLD_SIZE", "4")
    Loader(profile, 2, 0, rank=1, world_size=4)
    assert "WORLD_SIZE" not in caplog.text
    Loader(profile, 2, 0)
    assert "WORLD_SIZE is 4" in caplog.text


def test_a_transforms_stop_iteration_does_not_cut_a_pass_short(profile):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(profile, 2, 0, held_out=True, transform=lambda item: next(iter(()))))


def test_threads_and_copies_of_samples_give_the_same_items(profile):
    samples = Samples(profile, transform=jitter)
    copy = pickle.loads(pickle.dumps(samples))  # noqa: S301
    with ThreadPoolExecutor(4) as pool:
        found = [item["pair"][1] for item in pool.map(copy.__getitem__, range(len(copy)))]
    assert found == [item["pair"][1] for item in samples] and repr(copy) == repr(samples)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "`batch_size` is 0"),
        ({"n_workers": -1}, "`n_workers` is -1"),
        ({"rank": 2, "world_size": 2}, "Rank 2 of 2"),
        ({"transform": lambda item: {"odd": np.zeros(item["draw"])}}, r"'odd' has the shapes"),
        ({"n_workers": 1, "transform": threading.Lock().acquire}, "cannot be sent"),
    ],
)
def test_bad_arguments_are_named(profile, arguments, message):
    with pytest.raises(UsageError, match=message):
        next(iter(Loader(profile, **{"batch_size": 2, "n_workers": 0, **arguments})))


@pytest.mark.slow
def test_a_workers_fault_arrives_as_itself_and_no_sample_takes_its_place(tmp_path):
    write_dataset(tmp_path / "data", (4,) * 7, cameras=())
    action = np.full((4, 14), np.nan)
    write_episode(tmp_path / "data" / "episode_2.hdf5", steps=4, cameras=(), action=action)
    loader, before = Loader(write_profile(tmp_path), 28, 1), workers_of()
    with pytest.raises(DataError, match=r"episode_2.hdf5.*nan at step 0") as caught:
        next(iter(loader))
    assert "exclude" in caught.value.fix and workers_of() == before


@pytest.mark.slow
def test_a_transforms_error_and_a_killed_worker_are_told(profile):
    def fragile(item):
        if item["draw"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {}["absent"]

    with pytest.raises(KeyError, match="absent") as caught:
        draws(Loader(profile, 1, 1, transform=fragile, rank=0, world_size=2))
    assert "in fragile" in caught.value.__notes__[0]
    with pytest.raises(PassingFault, match="was killed"):
        draws(Loader(profile, 1, 1, transform=fragile, rank=1, world_size=2))


@pytest.mark.slow
def test_a_script_needs_no_torch_or_main_guard_and_its_workers_die_with_it(profile, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import sys, time, robofeed\n"
        "slow = lambda item: time.sleep(60 * item['draw']) or 'torch' in sys.modules\n"
        f"batches = iter(robofeed.Loader({str(profile)!r}, 1, 1, transform=slow))\n"
        "print(next(batches)[0], 'torch' in sys.modules, flush=True)\n"
        "next(batches)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as trainer:
        line, family = trainer.stdout.readline(), psutil.Process(trainer.pid).children()
        assert workers_of(trainer.pid)
        trainer.kill()
    assert line == "False False\n"
    deadline = time.monotonic() + 20
    while any(child.is_running() and child.status() != "zombie" for child in family):
        assert time.monotonic() < deadline
        time.sleep(0.1)
