"""New recordings flow in on a schedule."""

import json
import os

import h5py

import robofeed
from tests.support.aloha import settle, write_dataset, write_episode
from tests.support.flows import eventually


def test_a_schedule_takes_what_has_arrived_and_leaves_what_is_still_written(lab):
    data, output = lab.folder / "data", lab.folder / "runs/arrivals"
    write_dataset(data, [40, 41, 42])
    os.utime(data / "episode_2.hdf5", (2**31 - 1,) * 2)  # Stays young however slow the machine is.
    write_dataset(data / "begun", [40])
    os.utime(data / "begun/episode_0.hdf5", (2**31 - 1,) * 2)
    recorder = h5py.File(data / "episode_1.hdf5", "r+")
    recorder.flush()
    settle(data / "episode_1.hdf5")
    profile = lab.profile("arrivals", ingest={"every": 5, "settle": 30})

    def episodes():
        file = output / "stats/stats.json"
        return file.exists() and json.loads(file.read_text())["datasets"]["data"]["episodes"]

    def stored():
        return robofeed.open_dataset(output / "store/data")

    with recorder, lab.start("robofeed", "serve", "--profile", profile) as serve:
        assert eventually(episodes, "the first round") == 1
        recorder.close()
        write_episode(lab.folder / "episode_3.hdf5", 3, 43)
        (lab.folder / "episode_3.hdf5").rename(data / "episode_3.hdf5")
        settle(data / "episode_1.hdf5")
        # A round's statistics may count a file that arrived after its conversion.
        eventually(lambda: episodes() == 3 and len(stored()) == 3, "a later round")
        assert [len(episode) for episode in stored()] == [40, 41, 43]
        serve.wait_for("Nothing is new.")
    (deployment,) = lab.ask("deployments/filter", {"flows": {"name": {"any_": ["ingest"]}}})
    assert (
        not any(schedule["active"] for schedule in deployment["schedules"]) or deployment["paused"]
    )


def test_a_prepared_feed_takes_what_has_arrived(lab):
    write_dataset(lab.folder / "data", [40, 41])
    profile = lab.profile("ready", feed="prepared", sample={"image_size": 16})
    lab.run("robofeed", "ingest", "--profile", profile)
    write_episode(lab.folder / "data/episode_2.hdf5", 2, 42)
    settle(lab.folder / "data/episode_2.hdf5")
    lab.run("robofeed", "ingest", "--profile", profile)
    output = lab.folder / "runs/ready"
    assert [len(e) for e in robofeed.open_dataset(output / "prepared/data")] == [40, 41, 42]
    counted = json.loads((output / "stats/stats.json").read_text())["datasets"]["data"]
    assert counted["episodes"] == 3 and not (output / "store").exists()
