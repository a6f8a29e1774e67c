"""The sampler: ranks, workers, and going on after a stop."""

import json
import os
import random
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from robofeed import UsageError
from robofeed.torch import MixtureDataset
from tests.support.aloha import write_dataset, write_episode
from tests.support.mixtures import place, write_profile

TRAINER = Path(__file__).with_name("trainer.py")


@pytest.fixture
def file(tmp_path):
    write_dataset(tmp_path / "data" / "a", (20, 30), cameras=())
    write_dataset(tmp_path / "data" / "b", (25, 25), cameras=())
    return write_profile(tmp_path)


def add_episode(file):
    write_episode(file.parent / "data" / "a" / "episode_9.hdf5", cameras=())


def jitter(item):
    return *place(item), item["draw"], random.random(), np.random.rand(), torch.rand(()).item()


def stream(dataset, workers, count=24, **options):
    sampler = dataset.sampler(**options)
    loader = DataLoader(dataset, 4, sampler=sampler, num_workers=workers, collate_fn=list)
    return [item for batch in islice(loader, count // 4) for item in batch]


def test_a_seed_gives_one_stream_for_any_number_of_workers(file):
    dataset = MixtureDataset(file, transform=jitter)
    wanted = stream(dataset, 0)
    assert stream(dataset, 1) == stream(MixtureDataset(file, transform=jitter), 2) == wanted
    assert stream(dataset, 2, 12, start=12) == wanted[12:]
    assert len({number for item in wanted for number in item[4:]}) == 3 * 24
    other = stream(MixtureDataset(file, seed=1, transform=jitter), 0)
    assert [item[:3] for item in other] != [item[:3] for item in wanted]
    assert not {item[4:] for item in other} & {item[4:] for item in wanted}


def test_a_transform_leaves_the_trainers_generators_alone(file):
    dataset, draws = MixtureDataset(file, transform=jitter), []
    for reads in (0, 3):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        for index in range(reads):
            dataset[index]
        draws.append((random.random(), np.random.rand(), torch.rand(()).item()))
    assert draws[0] == draws[1]


def test_a_far_start_is_reached_at_once(file):
    dataset, start = MixtureDataset(file), 10**15
    items = [dataset[index] for index in islice(dataset.sampler(start=start), 100)]
    assert [item["draw"] for item in items] == list(range(start, start + 100))
    assert len(set(map(place, items))) == 100


@pytest.mark.parametrize("by_count", [True, False])
@pytest.mark.parametrize("change", ["episodes", "weights", "seed"])
def test_a_resume_over_a_change_is_refused_unless_asked_for(file, by_count, change, caplog):
    first = MixtureDataset(file)
    first.sampler()
    start = 40 if by_count else json.loads(json.dumps(first.checkpoint(40)))
    assert next(iter(MixtureDataset(file).sampler(1, 2, start))) == 41 and not caplog.text
    if change == "episodes":
        add_episode(file)
    else:
        changes = {"seed": 5} if change == "seed" else {"datasets": [{"name": "a", "weight": 2}]}
        write_profile(file.parent, **changes)
    for _ in range(2):
        with pytest.raises(UsageError, match="allow_changed"):
            MixtureDataset(file).sampler(start=start)
    assert next(iter(MixtureDataset(file).sampler(start=start, allow_changed=True))) == 40


def test_a_count_that_cannot_be_checked_says_so(file, caplog):
    MixtureDataset(file).sampler(start=8)
    assert "no earlier start" in caplog.text
    add_episode(file)
    MixtureDataset(file).sampler()
    MixtureDataset(file).sampler(start=8)
    assert "2 lists of episodes" in caplog.text


def test_an_output_that_cannot_be_written_does_not_stop_training(file, caplog):
    (file.parent / "out").write_text("a file in the way")
    assert next(iter(MixtureDataset(file).sampler())) == 0
    assert "only from a `checkpoint`" in caplog.text


def test_a_second_loop_over_a_sampler_is_warned_of(file, caplog):
    dataset = MixtureDataset(file)
    loader = DataLoader(dataset, 2, sampler=dataset.sampler(), num_workers=1)
    next(iter(loader))
    assert not caplog.text
    next(iter(loader))
    assert "the same samples again" in caplog.text


@pytest.mark.parametrize("arguments", [(2, 2), (-1, 2), (0, 0), (0, 1, -1), (0, 1, {"step": 3})])
def test_a_bad_sampler_is_refused(file, arguments):
    with pytest.raises(UsageError):
        MixtureDataset(file).sampler(*arguments)


def torchrun(ranks, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    command = ["-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *address]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *command, TRAINER, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


def test_two_ranks_resume_as_one_and_as_three_with_no_sample_lost_or_repeated(file):
    saved = file.with_name("checkpoint.json")
    for ranks, steps in ((2, 5), (1, 3), (3, 4)):  # Of 4 samples a rank: 40, 12 and 48 in all.
        torchrun(ranks, file, saved, str(steps))
    trained = json.loads(saved.read_text())["trained"]
    assert sorted(draw for draw, *_ in trained) == list(range(100))
    lengths = {"a": (20, 30), "b": (25, 25)}
    assert sorted(where for _, *where in trained) == [
        [name, f"episode_{number}.hdf5", step]
        for name in lengths
        for number, steps in enumerate(lengths[name])
        for step in range(steps)
    ]


@pytest.mark.parametrize("split_batches", [False, True])
@pytest.mark.parametrize("ranked", [False, True])
def test_accelerate_shards_the_samples_once(file, ranked, split_batches):
    from accelerate.data_loader import prepare_data_loader

    dataset, draws = MixtureDataset(file), []

    def prepared(rank, *ranks):
        sampler = dataset.sampler(*ranks, start=dataset.checkpoint(8))
        loader = DataLoader(dataset, 4, sampler=sampler, collate_fn=list)
        return prepare_data_loader(loader, None, 2, rank, split_batches)

    for rank in range(2):
        loader = prepared(rank, *((rank, 2) if ranked else ()))
        draws += [item["draw"] for batch in islice(loader, 3) for item in batch]
    assert sorted(draws) == list(range(8, 20 if split_batches else 32))
    with pytest.raises(UsageError, match="for 3 ranks"):
        next(iter(prepared(0, 0, 3)))
