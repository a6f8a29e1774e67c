"""A lab's recordings change from day to day, and nothing stale or unwanted may stay unnoticed."""

import json
import shutil
from collections import Counter
from itertools import islice

import h5py
import numpy as np
import pytest
import yaml

import robofeed
from robofeed.data.discovery import find_recordings
from robofeed.feed.buffer.refill import Refill
from robofeed.torch import BufferDataset
from robofeed.training.readiness import check_feed
from tests.support.aloha import settle, truncate, write_dataset, write_episode
from tests.support.flows import Lab


@pytest.fixture
def here(tmp_path):
    return Lab(tmp_path, tmp_path / ".prefect")


def profile_of(here, slots=64, **settings):
    buffer = {"num_chunks": 1, "chunk_size": slots, "min_fill": 0}
    name = here.profile(feed="buffer", buffer=buffer, **settings)
    return robofeed.load_profile(here.folder / f"{name}.yaml")


def fill(profile):
    with Refill(profile, n_workers=1) as refill:
        for dataset in find_recordings(profile):
            refill.add(dataset)
        refill.open()
        return refill.round(one_pass=True).produced


def test_a_buffer_is_made_anew_when_its_recordings_are_replaced_and_not_when_added_to(here):
    data, profile = here.folder / "data", profile_of(here)
    write_dataset(data, [40, 40])
    assert fill(profile) == 64
    write_episode(data / "episode_2.hdf5", 2)
    assert fill(profile) == 0 and check_feed(profile, prepared=True).status == "pass"

    shutil.rmtree(data)
    write_dataset(data, [40, 40], action=np.full((40, 14), 50, "f4"))
    assert "changed or removed" in check_feed(profile, prepared=False).seen
    assert fill(profile) == 64
    assert all((sample["action"] == 50).all() for sample in islice(BufferDataset(profile), 64))


def test_a_small_buffer_holds_a_dataset_of_long_episodes_at_its_share(here):
    write_dataset(here.folder / "data/brief", [33] * 4, cameras=())
    write_dataset(here.folder / "data/long", [900], cameras=())
    profile = profile_of(here, 1024, weight_by="step", datasets=[{"name": "brief", "weight": 3}])
    fill(profile)
    drawn = Counter(sample["dataset"] for sample in islice(BufferDataset(profile), 1024))
    assert drawn["long"] / 1024 == pytest.approx(0.25, abs=0.07)


def test_a_store_keeps_its_recipe_and_says_what_only_it_holds(here):
    arrays = write_dataset(here.folder / "data")
    (here.folder / "arm.yaml").write_text("state: {key: observations/qpos, columns: '0:6'}\n")
    here.run("robofeed", "convert", "data", "store", "--recipe", "arm.yaml")
    (here.folder / "data/episode_2.hdf5").unlink()
    said = here.run("robofeed", "convert", "data", "store").stderr
    assert "keeps the recipe" in said and "1 episode that the source no longer has" in said
    state = robofeed.open_dataset(here.folder / "store")[0].state
    np.testing.assert_array_equal(state, arrays[0]["observations/qpos"][:, :6])


def test_a_store_beside_its_source_does_not_count_twice(here):
    write_dataset(here.folder / "data/cups")
    here.run("robofeed", "convert", "data/cups", "data/cups_store")
    assert [dataset.name for dataset in find_recordings(profile_of(here))] == ["cups"]


def test_an_exclude_list_keeps_edits_and_serves_commands_on_a_path(here):
    write_dataset(here.folder / "data", [40, 41, 42, 43])
    truncate(cut := here.folder / "data/episode_1.hdf5")
    listed = here.folder / "bad.yaml"
    listed.write_text("exclude: [data/episode_3.hdf5]\n")
    here.run("robofeed", "check", "data", "--quick", "--exclude-list", listed, status=1)
    assert sorted(yaml.safe_load(listed.read_text())["exclude"]) == [
        "data/episode_1.hdf5",
        "data/episode_3.hdf5",
    ]
    here.run("robofeed", "convert", "data", "store", "--exclude", listed)
    assert [len(episode) for episode in robofeed.open_dataset(here.folder / "store")] == [40, 42]

    done = here.run(
        "robofeed", "stats", "data", "--json", "--exclude", cut, "--exclude", "episode_2"
    )
    assert json.loads(done.stdout)["datasets"]["data"]["steps"] == 40 + 42 + 43
    assert "matches no episode with 'episode_2'." in done.stderr


def test_infinity_does_not_reach_lerobots_statistics(here):
    write_dataset(here.folder / "data", cameras=())
    with h5py.File(file := here.folder / "data/episode_1.hdf5", "r+") as root:
        root["action"][7, 2] = np.inf
    settle(file)
    done = here.run("robofeed", "convert", "data", "out", "--to", "lerobot-v2.1", status=1)
    assert "'action' at step 7" in done.stderr and not (here.folder / "out").exists()


def test_an_export_never_lands_in_a_dataset(here):
    write_dataset(here.folder / "data", cameras=())
    write_dataset(here.folder / "data/failed", cameras=())
    done = here.run("robofeed", "stats", "data", "--export", "openpi", "--out", "n.json", status=2)
    assert "would land in its own folder" in done.stderr
    assert not list(here.folder.rglob("*.json"))
