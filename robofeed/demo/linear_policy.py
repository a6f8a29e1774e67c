"""The demo's NumPy trainer: a linear map from pixels and state to actions."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robofeed.data.mixture import Mixture
from robofeed.demo import job
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.buffer.consumer import Consumer
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.indexed import IndexedSamples
from robofeed.feed.plan import Plan, held_out_plan, training_plan
from robofeed.feed.sample import Sample, Shape, deliver
from robofeed.images.frames import Array
from robofeed.profile import Profile, load_profile
from robofeed.stats.document import Document
from robofeed.stats.normalizer import Normalizer
from robofeed.support.files import staged

_BATCH = 32
_IMAGE_SIZE = (12, 12)
_HELD_OUT_BATCHES = 30
_FIRST_RATE = 0.05


class Batch(NamedTuple):
    """One row per sample. `real` is false for padded actions."""

    inputs: Array
    actions: Array
    real: Array


def batches(samples: Iterable[Sample], shape: Shape, statistics: Document) -> Iterator[Batch]:
    @cache
    def normalizer(dataset: str, field: str, width: int) -> Normalizer:
        pooled_or_own = statistics.mixture or statistics.datasets[dataset]
        return Normalizer.of(pooled_or_own.summary(field), width=width)

    def row(sample: Sample) -> tuple[Array, Array, Array]:
        item = deliver(sample, shape, 0, _IMAGE_SIZE)
        state, action = (
            normalizer(sample.dataset, f, item[f].shape[-1]).normalize(
                item[f], item[f"{f}_dim_mask"]
            )
            for f in ("state", "action")
        )
        views = [stack[-1] / 255 for stack in item["images"].values() if stack.shape[-1] == 3]
        contrasts = [(view - view.mean(axis=(0, 1))).ravel() for view in views]
        real = item["action_time_mask"][:, None] & item["action_dim_mask"]
        return np.concatenate([[1], state[-1], *contrasts]), action.ravel(), real.ravel()

    rows = map(row, samples)
    while True:
        yield Batch(*map(np.stack, zip(*islice(rows, _BATCH), strict=True)))


def fit(stream: Iterator[Batch], steps: int) -> tuple[Array, float]:
    """Minimise squared error with RMSprop. Return the weights and the recent mean loss."""
    example = next(stream)
    weights = np.zeros((example.inputs.shape[1], example.actions.shape[1]))
    power = np.zeros_like(weights)
    recent: list[float] = []
    for step, batch in enumerate(islice(stream, steps), 1):
        errors = (batch.inputs @ weights - batch.actions) * batch.real
        gradient = batch.inputs.T @ errors
        power += (gradient**2 - power) / min(step, 100)
        weights -= _FIRST_RATE * (1 - step / steps) * gradient / np.sqrt(power + 1e-8)
        recent = [*recent[-49:], float(np.mean(errors[batch.real] ** 2))]
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {np.mean(recent):.3f}")
    return weights, float(np.mean(recent))


def evaluate(weights: Array, stream: Iterator[Batch]) -> dict[str, float]:
    """Return the MSE on unpadded actions, of the policy and of predicting the mean."""
    held = Batch(*map(np.concatenate, zip(*islice(stream, _HELD_OUT_BATCHES), strict=True)))
    return {
        "held_out_samples": len(held.inputs),
        "held_out_loss": float(np.mean((held.inputs @ weights - held.actions)[held.real] ** 2)),
        "mean_loss": float(np.mean(held.actions[held.real] ** 2)),
    }


def _from_buffer(profile: Profile) -> Iterator[Sample]:
    folder = profile.buffer_folder
    with Activity(folder, "consumer", os.environ["ROBOFEED_RUN_DIR"]) as activity:
        for _, sample in Consumer(Manifest.read(folder).open(folder), profile.buffer, activity):
            yield sample


def _from_episodes(plan: Plan, seed: int) -> Iterator[Sample]:
    samples = IndexedSamples(plan, seed)
    return (samples[index] for index in count())


def main() -> None:
    steps, folder = job.start(__doc__)
    print("torch is not installed, so this trains a linear policy with NumPy.")
    profile = load_profile(os.environ["ROBOFEED_PROFILE"])
    statistics = Document.load(Path(os.environ["ROBOFEED_STATS"]))
    specs = Mixture(profile).fed

    if profile.feed == "buffer":
        shape, samples = Manifest.read(profile.buffer_folder).shape, _from_buffer(profile)
    else:
        plan = training_plan(profile, specs)
        shape, samples = plan.shape, _from_episodes(plan, profile.seed)
    weights, training_loss = fit(batches(samples, shape, statistics), steps)

    result = {"steps": steps, "training_loss": training_loss, "held_out_samples": 0}
    if any(len(spec.held_out()) for spec in specs):
        samples = _from_episodes(held_out_plan(profile, specs), profile.seed)
        result |= evaluate(weights, batches(samples, shape, statistics))
    with staged(folder / "policy.npy") as draft, draft.open("wb") as file:
        np.save(file, weights)
    job.report(folder, result)
