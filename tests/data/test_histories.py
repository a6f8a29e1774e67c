"""Whatever happens to the files, every feed and stage counts the same episodes, each once."""

import random
import re
import shutil
from fnmatch import fnmatchcase

import pytest

from robofeed.data.discovery import find_recordings
from robofeed.feed.buffer.reader import BufferReader
from robofeed.feed.buffer.refill import Refill
from robofeed.profile import load_profile
from tests.data.lab import Lab


class History:
    """Does random things to a lab, and keeps a plain model of what its stores must hold."""

    def __init__(self, folder, seed):
        self.rng, self.lab = random.Random(seed), Lab(folder / "lab", exclude=[])
        self.files = {}  # The take in each file.
        self.stored = {}  # The name that each stored take last had.
        self.names, self.short = 0, set()
        for dataset in ("pour", "fold"):  # These stay, so that no dataset's selection is empty.
            self.files[f"{dataset}/first.hdf5"] = self.lab.record(f"{dataset}/first.hdf5")
        for _ in range(4):
            self.add()

    def name(self):
        self.names += 1
        datasets = sorted({name.partition("/")[0] for name in self.files})
        return f"{self.rng.choice(datasets)}/episode_{self.names}.hdf5"

    def any_file(self):
        if not any("episode" in name for name in self.files):
            self.add()
        return self.rng.choice([name for name in self.files if "episode" in name])

    def add(self):
        steps, name = self.rng.choice([3, 5, 5, 7]), self.name()
        self.files[name] = self.lab.record(name, steps)
        if steps < 4:
            self.short.add(self.files[name])

    def rename(self):
        old, new = self.any_file(), self.name()
        (self.lab.data / old).rename(self.lab.data / new)
        self.files[new] = self.files.pop(old)

    def swap(self):
        one, other, data = self.any_file(), self.any_file(), self.lab.data
        if one != other:
            for old, new in ((one, "aside"), (other, one), ("aside", other)):
                (data / old).rename(data / new)
            self.files[one], self.files[other] = self.files[other], self.files[one]

    def rename_dataset(self):
        old = self.name().partition("/")[0]
        (self.lab.data / old).rename(self.lab.data / (new := f"set{self.names}"))
        self.files = {name.replace(f"{old}/", f"{new}/"): t for name, t in self.files.items()}

    def move_project(self):
        self.names += 1
        self.lab.folder = self.lab.folder.rename(self.lab.folder.with_name(f"lab{self.names}"))

    def copy_back(self):
        """New inodes and times, as after a restore from a backup."""
        shutil.copytree(self.lab.data, copy := self.lab.folder / "copy", copy_function=shutil.copy)
        shutil.rmtree(self.lab.data)
        copy.rename(self.lab.data)

    def delete(self):
        # A renamed dataset's store could be left with only a short episode, which is an error.
        if self.files[name := self.any_file()] not in self.short:
            (self.lab.data / name).unlink()
            del self.files[name]

    def exclude(self):
        name = self.rng.choice(
            [self.any_file(), *(n for n in self.stored.values() if "epi" in n)]
        ).strip("@")
        self.lab.keys["exclude"].append(self.rng.choice([name, f"*/{name.partition('/')[2]}"]))

    def include_again(self):
        self.lab.keys["exclude"] = self.lab.keys["exclude"][1:]

    def is_kept(self, name):
        patterns = [p for p in self.lab.keys["exclude"] if "*" in p or "@" not in name]
        return not any(fnmatchcase(name.removesuffix("@"), pattern) for pattern in patterns)

    def convert(self):
        self.lab.convert(prune=self.rng.random() < 0.3)
        for name, take in self.files.items():
            if take in self.stored or self.is_kept(name):
                self.stored[take] = name
        taken = {self.stored.get(take) for take in self.files.values()}
        for take, name in self.stored.items():
            if take not in self.files.values() and name in taken:
                self.stored[take] = f"{name}@"

    def check(self):
        recorded = sorted(take for name, take in self.files.items() if self.is_kept(name))
        assert self.lab.counted(feed="source") == recorded
        foreseen = self.lab.opened()
        self.convert()
        rows, opened = self.lab.episodes(), self.lab.opened()
        assert opened == foreseen
        named = {take: re.sub("@.*", "@", name) for name, take in opened.items()}
        assert named == {take: name for take, name in self.stored.items() if self.is_kept(name)}
        assert len(named) == len(opened)
        assert self.lab.counted() == sorted(opened.values())
        for name, take in opened.items():
            assert rows[name]["only_in_store"] == (take not in self.files.values())
            assert rows[name]["too_short"] == (take in self.short)
            assert bool(rows[name]["reason"]) == (take in self.short or name not in self.files)


@pytest.mark.parametrize("seed", range(8))
def test_every_feed_and_stage_names_the_same_episodes_each_once(tmp_path, seed):
    history = History(tmp_path, seed)
    history.convert()
    moves = "add rename swap rename_dataset move_project copy_back delete exclude include_again"
    for _ in range(4):
        for move in history.rng.choices(moves.split(), k=3):
            getattr(history, move)()
        history.check()
    buffer = {"num_chunks": 1, "chunk_size": 300, "min_fill": 0}
    profile = load_profile(history.lab.profile(feed="buffer", buffer=buffer))
    if seed < 2:  # Each starts a process.
        with Refill(profile, n_workers=1) as refill:
            for spec in find_recordings(profile):
                refill.add(spec)
            refill.open()
            refill.round(one_pass=True)
        samples = BufferReader(profile, None).draw(watch=False)
        drawn = (next(samples) for _ in range(300))
        seen = {f"{s['dataset']}/{s['episode']}": int(s["state"][0, 0]) for s in drawn}
        assert seen == history.lab.fed(feed="source")
