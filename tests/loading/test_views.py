"""The same samples through torch, Grain and the buffer."""

import threading
from itertools import islice

import numpy as np
import pytest
import torch

import robofeed
from robofeed.feed.batch import map_arrays
from robofeed.torch import Loader, MixtureDataset, collate
from tests.buffer.support import fill
from tests.loading.test_loader import assert_row, draws
from tests.support.aloha import write_dataset
from tests.support.mixtures import place, write_profile


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    write_dataset(folder / "data" / "big", (5, 6, 4), cameras=("top", "wrist"), width=5)
    write_dataset(folder / "data" / "small", (6, 3, 5, 5), cameras=("top",), width=2)
    buffer = {"num_chunks": 2, "chunk_size": 16, "min_fill": 0}
    return write_profile(folder, space="pad", val_fraction=0.4, buffer=buffer)


def augment(item):
    item["images"]["top"] = item["images"]["top"].permute(0, 3, 1, 2) / 255 + torch.rand(1)
    return item


@pytest.mark.parametrize("transform", [None, augment])
def test_torchs_loader_gives_what_collate_makes_of_the_datasets_items(profile, transform):
    dataset = MixtureDataset(profile, transform=transform)
    ours = next(iter(Loader(profile, 8, 0, transform=transform)))
    theirs = collate([dataset[index] for index in range(8)])
    for key in ("instruction", "dataset", "episode"):
        assert ours.pop(key) == theirs.pop(key)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_tensors_arrive_on_the_device_and_a_missing_one_is_named(profile):
    batch = next(iter(Loader(profile, 2, 0, device="meta")))
    assert batch["images"]["top"].is_meta and batch["step"].is_meta
    with pytest.raises(robofeed.UsageError, match="cannot use the device 'cuda:99'"):
        Loader(profile, 2, 0, device="cuda:99")


@pytest.mark.slow
def test_uploads_run_one_batch_ahead_on_a_thread_and_keep_the_order(profile):
    """CUDA's own calls are replaced: this covers only the thread that makes them."""
    threads = []

    class Upload:
        def start(self, batch):
            threads.append(threading.current_thread())
            return map_arrays(batch, torch.clone, torch.Tensor), None

        def finish(self, batch, event):
            return batch

    with Loader(profile, 3, 1, held_out=True) as loader:
        loader._upload = Upload()
        assert draws(loader, 1) == [0, 1, 2]
        assert draws(loader) == list(range(len(robofeed.Samples(profile, held_out=True))))
    assert len(threads) == len(loader) + 2 and threading.current_thread() not in threads


@pytest.mark.slow
def test_samples_are_a_source_for_grain(profile):
    grain = pytest.importorskip("grain")
    samples = robofeed.Samples(profile)
    batches = grain.MapDataset.source(samples).batch(4).to_iter_dataset()  # It reads on threads.
    for number, batch in enumerate(batches):
        for row in range(len(batch["draw"])):
            item = samples[4 * number + row]
            np.testing.assert_array_equal(batch["images"]["top"][row], item["images"]["top"])
            assert tuple(batch[key][row] for key in ("dataset", "episode", "step")) == place(item)
    assert 4 * number + row + 1 == len(samples)

    def start():
        sampler = grain.samplers.IndexSampler(len(samples), num_epochs=1)
        return iter(grain.DataLoader(data_source=robofeed.Samples(profile), sampler=sampler))

    first, resumed = start(), start()
    next(first)
    resumed.set_state(first.get_state())
    assert next(resumed)["draw"] == 1


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_buffers_batches_hold_the_sources_samples(profile, workers):
    loaded = robofeed.load_profile(profile).model_copy(update={"feed": "buffer"})
    fill(loaded)
    wanted = {place(item): item for item in map(robofeed.Samples(profile).__getitem__, range(200))}
    with robofeed.Loader(loaded, 4, workers, start=8) as loader:
        batches = list(islice(loader, 3))
    assert len(set(draws(batches))) == 12 and loader.checkpoint(20)["samples"] == 20
    for batch in batches:
        for row, key in enumerate(
            zip(batch["dataset"], batch["episode"], batch["step"], strict=True)
        ):
            assert_row(batch, row, wanted[key] | {"draw": batch["draw"][row]})
