"""The demo's NumPy trainer: a linear map from pixels and state to actions."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.mixture import Mixture
from robofeed.demo import job
from robofeed.feed.loader import Loader
from robofeed.images.frames import Array
from robofeed.profile import load_profile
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


def flattened(batch: dict[str, Any]) -> Batch:
    size = len(batch["action"])
    views = [stack[:, -1] / 255 for stack in batch["images"].values() if stack.shape[-1] == 3]
    contrasts = [(v - v.mean(axis=(1, 2), keepdims=True)).reshape(size, -1) for v in views]
    inputs = np.hstack([np.ones((size, 1)), batch["state"][:, -1], *contrasts])
    real = batch["action_time_mask"][:, :, None] & batch["action_dim_mask"][:, None]
    return Batch(inputs, batch["action"].reshape(size, -1), real.reshape(size, -1))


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


def main() -> None:
    steps, folder = job.start(__doc__)
    print("torch is not installed, so this trains a linear policy with NumPy.")
    profile = load_profile(os.environ["ROBOFEED_PROFILE"])
    sample = profile.sample.model_copy(update={"image_size": _IMAGE_SIZE})
    profile = profile.model_copy(update={"sample": sample})

    with Loader(profile, _BATCH, n_workers=0, normalize="mean_std") as loader:
        weights, training_loss = fit(map(flattened, loader), steps)

    result = {"steps": steps, "training_loss": training_loss, "held_out_samples": 0}
    if any(len(spec.held_out()) for spec in Mixture(profile).fed):
        held_out = Loader(profile, _BATCH, n_workers=0, held_out=True, normalize="mean_std")
        result |= evaluate(weights, map(flattened, held_out))
    with staged(folder / "policy.npy") as draft, draft.open("wb") as file:
        np.save(file, weights)
    job.report(folder, result)
