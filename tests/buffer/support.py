"""Small buffers, filled and drawn from in the test's own process where no other is needed."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import islice

import numpy as np

from robofeed.data.discovery import find_recordings
from robofeed.demo.writers import write_rlds
from robofeed.feed.buffer.activity import Activity, participants, total
from robofeed.feed.buffer.consumer import Consumer
from robofeed.feed.buffer.folder import prepare
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.producer import ProducerJob, produce
from robofeed.feed.buffer.refill import Refill
from robofeed.feed.plan import make_plan
from robofeed.feed.source import open_source
from robofeed.profile import load_profile

SAMPLE = {"action_chunk": 4, "state_history": 2, "image_history": 2, "min_steps": 1}


def write_counting(folder, lengths, bad=()):
    """Write RLDS whose state is [episode, step], and whose action is minus that."""

    def episode(number, steps):
        state = np.stack([np.full(steps, number), np.arange(steps)], axis=1).astype("f4")
        return {"observation/state": state, "action": -state + (np.nan if number in bad else 0)}

    write_rlds(folder, {"train": [[episode(*pair) for pair in enumerate(lengths)]]})


def place(sample):
    """Give a counting sample's episode and step, after checking its values against them."""
    episode, step = map(int, sample.state[-1])
    assert step == sample.step and sample.action[0].tolist() == [-episode, -step]
    return episode, step


def make_profile(folder, chunks=2, size=8, buffer=(), **settings):
    sizes = {"num_chunks": chunks, "chunk_size": size, "min_fill": 0, "timeout": 0.05}
    content = {"root": "data", "output": "out", "sample": SAMPLE, **settings}
    (folder / "p.yaml").write_text(json.dumps({**content, "buffer": sizes | dict(buffer)}))
    return load_profile(folder / "p.yaml")


def plan_of(profile):
    specs = find_recordings(profile)
    surveys = [open_source(spec.training(), profile.sample, n_workers=1) for spec in specs]
    return make_plan(profile, surveys, {spec.name: spec.settings.weight for spec in specs})


def fill(profile, *, reset=False, plan=None):
    """Do what one worker of `refill --once` does, and give the faults that it met."""
    plan = plan or plan_of(profile)
    with prepare(profile, plan, reset=reset) as own:
        return produce(ProducerJob(profile.buffer_folder, plan, profile.buffer, 0, own.name, True))


def layout_of(profile):
    return Manifest.read(profile.buffer_folder).open(profile.buffer_folder)


@contextmanager
def drawing(profile, job=""):
    with Activity(profile.buffer_folder, "consumer", job) as activity:
        yield iter(Consumer(layout_of(profile), profile.buffer, activity))


def draw(profile, count):
    with drawing(profile) as samples:
        return list(islice(samples, count))


def files(profile, pattern="*"):
    return sorted(profile.buffer_folder.glob(f"chunk_*/{pattern}"))


def counts(profile):
    return total(participants(profile.buffer_folder))


def eventually(probe):
    ends = time.monotonic() + 120
    while not (found := probe()):
        assert time.monotonic() < ends
        time.sleep(0.02)
    return found


@contextmanager
def refilling(profile, n_workers=1):
    """Fill the buffer, and keep real workers replacing its samples until the block ends."""
    stop, outcome = threading.Event(), []
    with Refill(profile, n_workers=n_workers) as refill:
        for spec in find_recordings(profile):
            refill.add(spec)
        refill.open()
        refill.round(one_pass=True)
        thread = threading.Thread(
            target=lambda: outcome.append(refill.round(one_pass=False, should_stop=stop.is_set))
        )
        thread.start()
        try:
            yield refill, outcome
        finally:
            stop.set()
            thread.join()
        assert outcome, "the round failed"
