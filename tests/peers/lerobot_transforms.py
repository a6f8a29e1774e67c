"""Samples, statistics and `PolicyIO`, beside LeRobot's own processors."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.lerobot_types import TransitionKey
from lerobot.policies.common.vla_utils import resize_with_pad_torch
from lerobot.processor import NormalizerProcessorStep, UnnormalizerProcessorStep
from lerobot.processor.relative_action_processor import to_absolute_actions, to_relative_actions

import robofeed
from tests.peers.relative_lab import MASK, each_step, make_lab

MODES = {
    "mean_std": NormalizationMode.MEAN_STD,
    "min_max": NormalizationMode.MIN_MAX,
    "quantile": NormalizationMode.QUANTILES,
}


def check(folder):
    profile, episodes, exported = make_lab(folder, "lerobot")
    stats = json.loads((exported / "stats.json").read_text())
    for method, mode in MODES.items():
        items, *arrays = zip(*each_step(profile, episodes, normalize=method), strict=True)
        states, actions, frames = (torch.from_numpy(np.stack(each)) for each in arrays)
        settings = {
            "features": {"action": PolicyFeature(FeatureType.ACTION, (14,))},
            "norm_map": {FeatureType.ACTION: mode},
            "stats": stats,
        }
        relative = {TransitionKey.ACTION: to_relative_actions(actions, states, MASK)}
        theirs = NormalizerProcessorStep(**settings)(relative)
        ours = np.stack([item["action"] for item in items])
        np.testing.assert_allclose(ours, theirs[TransitionKey.ACTION], atol=1e-5)
        restored = UnnormalizerProcessorStep(**settings)(theirs)[TransitionKey.ACTION]
        io = robofeed.PolicyIO.load(folder / "out", normalize=method)
        commands = to_absolute_actions(restored, states, MASK)
        np.testing.assert_allclose(io.actions(ours, states), commands, atol=1e-5)
        print(f"{method}: {len(items)} chunks agree with LeRobot's, and so do their commands")
    padded = resize_with_pad_torch(frames, 56, 56).numpy().astype(int)
    error = np.abs(np.stack([item["images"]["cam_high"][0] for item in items]) - padded).mean()
    assert error < 1, error
    print(f"padded frames are within {error:.2f} levels of resize_with_pad_torch, on average")


if __name__ == "__main__":
    check(Path(sys.argv[1]))
