"""Every built-in format passes `check_format`."""

from functools import partial

import pytest

from robofeed import convert_dataset
from robofeed.formats.detect import FORMATS, find_dataset
from robofeed.testing import check_format
from tests.recipes.generated import make_episode, write_step_records
from tests.support import any_format, bags, droid, lerobot, npz, vla, zarr


def usual(write):
    return lambda folder: write(folder, [any_format.episode(0), any_format.episode(1)])


def step_records(folder):
    folder.mkdir()
    for seed in (0, 1):
        values = make_episode("rh20t", seed, steps=3).values
        write_step_records(folder / f"{seed}.tfrecord", "rh20t", values)


def video_store(folder):
    lerobot.write_dataset(source := folder.with_name("source"), (12, 9), "v3.0")
    convert_dataset(source, folder, n_workers=1)


DATASETS = {
    **{name: usual(write) for name, write in any_format.WRITERS.items()},
    "lerobot-v3": partial(lerobot.write_dataset, lengths=(12, 9, 7), version="v3.0"),
    "vla-h264": partial(vla.write_dataset, lengths=(25,)),
    "vla-batches": partial(vla.write_dataset, lengths=(7,), codec="rawvideo", batch=3),
    **{f"npz-{name}": partial(npz.write_dataset, arrangement=name) for name in npz.WRITERS},
    "droid": partial(droid.write_episode, rows=5),
    "zarr": partial(zarr.write_buffer, lengths=(3, 2), rows=3),
    "zarr-zip": lambda folder: zarr.write_buffer(folder / "cup.zarr.zip", version=3),
    "bag": partial(bags.write_dataset, containers=("ros1-lz4", "sqlite", "mcap"), steps=3),
    "step-records": step_records,
    "store-of-video": video_store,
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) / "data" for name in DATASETS}
    for name, folder in folders.items():
        DATASETS[name](folder)
    return folders


@pytest.mark.parametrize("name", DATASETS)
def test_a_built_in_format_keeps_the_contract(datasets, name):
    check_format(datasets[name])


def test_every_built_in_format_is_checked(datasets):
    checked = {find_dataset(folder).format.name for folder in datasets.values()}
    assert checked == {format.name for format in FORMATS}
