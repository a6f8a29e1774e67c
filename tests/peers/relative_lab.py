"""ALOHA files and a profile with relative actions, for the checks of the peers' transforms."""

import json
import os
from pathlib import Path

import h5py
import numpy as np

import robofeed
from robofeed.data.runner import Runner
from robofeed.stats.options import Options
from robofeed.stats.request import StatsRequest, run_statistics

CHUNK = 10
MASK = [dimension not in (6, 13) for dimension in range(14)]
"""The dimensions that become relative."""


def make_lab(folder, export, **sample):
    """Give the profile, each episode's arrays, and the statistics in the peer's own file."""
    folder, episodes = Path(folder), {}
    (folder / "data").mkdir(parents=True)
    for number, steps in enumerate((41, 58, 35)):
        rng, name = np.random.default_rng(number), f"episode_{number}.hdf5"
        state = rng.normal(size=(steps, 14)).cumsum(axis=0).astype("f4") / 10
        action = state + rng.normal(0, 0.05, state.shape).astype("f4")
        rows, columns = np.indices((120, 160))
        phases = np.arange(steps)[:, None, None, None] + np.arange(3)
        frames = (128 + 90 * np.sin((rows / 19 + columns / 27)[..., None] + phases)).astype("u1")
        with h5py.File(folder / "data" / name, "w") as file:
            file["observations/qpos"], file["action"] = state, action
            file["observations/images/cam_high"] = frames
        os.utime(folder / "data" / name, (0, 0))
        episodes[name] = state, action, frames
    windows = {"action_chunk": CHUNK, "state_history": 1, "image_history": 1}
    relative = {"action_mode": "relative", "absolute_dims": [6, 13]}
    images = {"image_size": 56, "image_fit": "pad"}
    content = {"root": "data", "output": "out", "sample": windows | relative | images | sample}
    (profile := folder / "lab.yaml").write_text(json.dumps(content))
    run_statistics(StatsRequest(Options(), export, profile=str(profile), n_workers=1), Runner())
    return profile, episodes, folder / "out" / "stats" / export


def each_step(profile, episodes, length=CHUNK, **options):
    """Yield each sample with its step's state, the next `length` actions, and its frame."""
    for item in robofeed.Samples(profile, **options):
        state, action, frames = episodes[item["episode"]]
        rows = np.minimum(item["step"] + np.arange(length), len(action) - 1)
        yield item, state[item["step"]], action[rows], frames[item["step"]]
