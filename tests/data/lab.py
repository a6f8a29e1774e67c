"""A small project whose episodes are told apart by their values, whatever their names."""

import json
from contextlib import redirect_stdout
from io import StringIO

import numpy as np

import robofeed
from robofeed.cli import main
from robofeed.convert.run import ConvertRequest, run_conversion
from robofeed.data.runner import Runner
from robofeed.feed.samples import MixtureSamples
from robofeed.stats.request import StatsRequest, run_statistics
from tests.support import aloha

SAMPLE = {"action_chunk": 2, "state_history": 1, "image_history": 0, "min_steps": 4}


class Lab:
    def __init__(self, folder, **profile):
        self.folder, self.keys, self.takes = folder, profile, 0

    @property
    def data(self):
        return self.folder / "data"

    def record(self, name, steps=6, **options):
        """Record a new take, whose number is in column 0 of its state."""
        self.takes += 1
        state = aloha.episode_arrays(self.takes, steps, 3)["observations/qpos"]
        state[:, 0] = self.takes
        options = {"cameras": (), "width": 3, "observations/qpos": state, **options}
        aloha.write_episode(self.data / name, self.takes, steps, **options)
        return self.takes

    def record_many(self, dataset, count):
        return [self.record(f"{dataset}/episode_{number}.hdf5") for number in range(count)]

    def profile(self, **keys):
        content = {"root": "data", "output": "out", "feed": "store", "sample": SAMPLE}
        file = self.folder / "lab.yaml"
        file.write_text(json.dumps(content | self.keys | keys))
        return str(file)

    def convert(self, **options):
        request = ConvertRequest(self.profile(), n_workers=1, **options)
        return {done.dataset: done for done in run_conversion(request, Runner())}

    def statistics(self, **keys):
        request = StatsRequest(robofeed.stats.options.Options(), profile=self.profile(**keys))
        return run_statistics(request, Runner())

    def fed(self, **keys):
        """Give the take of each episode that the loader's samples come from."""
        profile = robofeed.load_profile(self.profile(**keys))
        samples = MixtureSamples(profile, False, None, None)
        drawn = (samples[index] for index in range(2 * len(samples)))
        return {f"{s['dataset']}/{s['episode']}": int(s["state"][0, 0]) for s in drawn}

    def opened(self, **keys):
        mixture = robofeed.open_mixture(self.profile(**keys))
        return {f"{n}/{e.id}": int(e.state[0, 0]) for n, own in mixture.items() for e in own}

    def episodes(self, **keys):
        with redirect_stdout(StringIO()) as out:
            assert main(["episodes", "--profile", self.profile(**keys), "--json"]) == 0
        rows = json.loads(out.getvalue())["episodes"]
        return {f"{row['dataset']}/{row['id']}": row for row in rows}

    def counted(self, **keys):
        """Give the takes that count, once the loader, the statistics and `episodes` agree."""
        opened, rows = self.opened(**keys), self.episodes(**keys)
        assert opened.keys() == {name for name, row in rows.items() if row["kept"]}
        assert self.fed(**keys) == {n: t for n, t in opened.items() if not rows[n]["too_short"]}
        for name, found in self.statistics(**keys).datasets.items():
            own = [n for n in opened if n.startswith(f"{name}/")]
            takes = np.repeat([opened[n] for n in own], [rows[n]["steps"] for n in own])
            assert (found.episodes, found.steps) == (len(own), len(takes))
            assert np.allclose(found.state.mean[0], takes.mean())
        return sorted(opened.values())
