"""Profiles and stores for the tests of loading."""

import json

from robofeed.cli import main
from robofeed.convert.store import convert_table
from robofeed.data.discovery import find_recordings
from robofeed.profile import load_profile
from robofeed.stats.options import Options
from robofeed.stats.run import StatsRun

SMALL = {"action_chunk": 4, "state_history": 3, "image_history": 1, "min_steps": 1}


def write_profile(folder, sample=None, **settings):
    """Write a profile of everything under `folder/data`, with small windows."""
    content = {"root": "data", "output": "out", "sample": {**SMALL, **(sample or {})}, **settings}
    file = folder / "profile.yaml"
    file.write_text(json.dumps(content))
    return file


def convert_profile(file):
    profile = load_profile(file)
    for spec in find_recordings(profile):
        convert_table(spec.everything(), profile.store_folder(spec.name), n_workers=1)


def convert_path(source, store):
    assert main(["convert", str(source), str(store), "--n_workers", "1"]) == 0
    return store


def compute_profile_stats(file, **options):
    profile = load_profile(file)
    specs = find_recordings(profile)
    run = StatsRun(profile, specs, Options(**options), file=profile.stats_file, n_workers=1)
    for spec in specs:
        run.add(spec)
    run.finish({})
    return profile.stats_file


def place(item):
    return item["dataset"], item["episode"], item["step"]


def number_of(item):
    return int(item["episode"].removeprefix("episode_").removesuffix(".hdf5"))
