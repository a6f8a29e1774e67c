"""A small behaviour-cloning trainer, and an example of a job for `robofeed train`.

It takes its profile, its statistics and its folder from the environment that `train` sets.
"""

import os
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from robofeed.data.mixture import Mixture
from robofeed.demo import job
from robofeed.profile import load_profile
from robofeed.support.files import staged
from robofeed.torch import BufferDataset, MixtureDataset, collate

Batch = dict[str, Any]

_BATCH = 32
_IMAGE_SIZE = (48, 48)
_KEYPOINTS = 8
_HELD_OUT_BATCHES = 30


class Policy(nn.Module):
    """Finds keypoints in each camera's newest frame, and maps them and the state to actions."""

    def __init__(self, example: Batch) -> None:
        super().__init__()
        self.roles = [role for role, images in example["images"].items() if images.shape[-1] == 3]
        self.chunk = example["action"].shape[1:]
        self.eyes = nn.ModuleList(
            nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, _KEYPOINTS, 1))
            for _ in self.roles
        )
        inputs = 2 * _KEYPOINTS * len(self.roles) + example["state"].shape[-1]
        hidden = [nn.Linear(inputs, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU()]
        self.head = nn.Sequential(*hidden, nn.Linear(128, self.chunk.numel()))

    def forward(self, state: Tensor, images: dict[str, Tensor]) -> Tensor:
        features = [state[:, -1]]
        for role, eye in zip(self.roles, self.eyes, strict=True):
            heat = 8 * eye(images[role][:, -1].permute(0, 3, 1, 2) / 64 - 1)
            attention = heat.flatten(2).softmax(-1)
            grid = torch.cartesian_prod(*(torch.linspace(-2, 2, size) for size in heat.shape[2:]))
            features.append((attention @ grid).flatten(1))
        actions: Tensor = self.head(torch.cat(features, dim=1))
        return actions.view(-1, *self.chunk)


def losses(policy: Policy, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the MSE on unpadded actions, of the policy and of predicting the mean."""
    target = batch["action"]
    real = batch["action_time_mask"][:, :, None] & batch["action_dim_mask"][:, None]
    predicted = policy(batch["state"], batch["images"])
    return (predicted - target)[real].square().mean(), target[real].square().mean()


def fit(batches: Iterable[Batch], steps: int) -> tuple[Policy, float]:
    stream = iter(batches)
    policy = Policy(next(stream))
    optimiser = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    recent: list[float] = []
    for step, batch in enumerate(islice(stream, steps), 1):
        loss = losses(policy, batch)[0]
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
        recent = [*recent[-49:], loss.item()]
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {sum(recent) / len(recent):.3f}")
    return policy, sum(recent) / len(recent)


def main() -> None:
    steps, folder = job.start(__doc__)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The other cores are the loader's and the refill's.
    profile = load_profile(os.environ["ROBOFEED_PROFILE"])
    sample = profile.sample.model_copy(update={"image_size": _IMAGE_SIZE})
    profile = profile.model_copy(update={"sample": sample})
    load = partial(DataLoader, batch_size=_BATCH, collate_fn=collate)

    if profile.feed == "buffer":
        loader = load(BufferDataset(profile, normalize="mean_std"), num_workers=2)
    else:
        mixture = MixtureDataset(profile, normalize="mean_std")
        loader = load(mixture, sampler=mixture.sampler(), num_workers=2)
    policy, training_loss = fit(loader, steps)

    result = {"steps": steps, "training_loss": training_loss, "held_out_samples": 0}
    if any(len(spec.held_out()) for spec in Mixture(profile).fed):
        held_out = MixtureDataset(profile, held_out=True, normalize="mean_std")
        batches = list(islice(load(held_out), _HELD_OUT_BATCHES))
        with torch.no_grad():
            ours, mean = torch.tensor([losses(policy, batch) for batch in batches]).mean(0)
        count = sum(len(batch["step"]) for batch in batches)
        result |= {
            "held_out_samples": count,
            "held_out_loss": ours.item(),
            "mean_loss": mean.item(),
        }
    with staged(folder / "policy.pt") as draft:
        torch.save(policy.state_dict(), draft)
    job.report(folder, result)
