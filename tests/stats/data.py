"""Recordings with chosen values, and answers that share no code with robofeed."""

import math
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import yaml

import robofeed
from robofeed.data.discovery import find_recordings
from robofeed.data.runner import Runner
from robofeed.profile import load_profile
from robofeed.stats.options import Options
from robofeed.stats.request import StatsRequest
from tests.support.aloha import settle


def write(file, state, action=None, **others):
    file = Path(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(file, "w") as root:
        root["observations/qpos"] = state
        root["action"] = state if action is None else action
        root.update(others)
    settle(file)


def write_all(folder, states, actions=None):
    for number, state in enumerate(states):
        write(
            f"{folder}/episode_{number}.hdf5", state, None if actions is None else actions[number]
        )
    return np.concatenate(states).astype(np.float64)


def noise(lengths, width=3, seed=0, dtype="f4"):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(steps, width)).astype(dtype) for steps in lengths]


def compute(folder, recipe=None, **options):
    return robofeed.compute_stats(robofeed.open_dataset(folder, recipe), **options)


def run_profile(settings, **request):
    """Do for a profile what the flow does, and give the document."""
    Path("lab.yaml").write_text(yaml.safe_dump({"output": "out", **settings}))
    profile = load_profile("lab.yaml")
    run = StatsRequest(**{"options": Options(), **request}).start(profile, find_recordings(profile))
    return run.finish(Runner().for_each_dataset("stats", run.specs, run.add).failed)


def exact_moments(columns, weights=(1,)):
    """Give the mean and std of a mixture of columns, by fractions."""
    mean = squares = 0
    for column, weight in zip(columns, weights, strict=True):
        values, share = [Fraction(float(v)) for v in column], Fraction(weight) / sum(weights)
        mean += share * sum(values) / len(values)
        squares += share * sum(v * v for v in values) / len(values)
    return float(mean), math.sqrt(squares - mean * mean)


def exact_quantile(columns, weights, level):
    """Give the smallest value at or below which lies this much of a mixture, by fractions."""
    masses = sorted(
        (float(value), Fraction(weight, len(column) * sum(weights)))
        for column, weight in zip(columns, weights, strict=True)
        for value in column
    )
    total = 0
    for value, mass in masses:
        total += mass
        if total >= Fraction(str(level)):
            return value
    raise AssertionError("the masses sum to 1")
