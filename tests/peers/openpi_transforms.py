"""Samples, statistics and `PolicyIO`, beside openpi's own transforms."""

import sys
from pathlib import Path

import numpy as np
from openpi import transforms
from openpi.shared import normalize
from openpi_client import image_tools

import robofeed
from tests.peers.relative_lab import CHUNK, MASK, each_step, make_lab


def check(folder, stride):
    profile, episodes, exported = make_lab(folder, "openpi", action_stride=stride)
    relative = transforms.compose(
        [transforms.SubsampleActions(stride), transforms.DeltaActions(MASK)]
    )
    running = {key: normalize.RunningStats() for key in ("state", "actions")}
    for item, state, actions, frame in each_step(profile, episodes, CHUNK * stride):
        theirs = relative({"state": state, "actions": actions})
        np.testing.assert_array_equal(item["action"], theirs["actions"])
        padded = image_tools.resize_with_pad(frame, 56, 56)
        assert np.abs(item["images"]["cam_high"][0].astype(int) - padded).mean() < 1
        for key, stats in running.items():
            stats.update(np.atleast_2d(theirs[key]).astype(np.float64))
    print(f"stride {stride}: every chunk equals SubsampleActions and DeltaActions")

    ours = normalize.load(exported)
    for key, stats in running.items():
        theirs = stats.get_statistics()
        np.testing.assert_allclose(ours[key].mean, theirs.mean, atol=1e-6)
        np.testing.assert_allclose(ours[key].std, theirs.std, atol=1e-6)
    print(f"stride {stride}: norm_stats.json has the means and stds of RunningStats")

    for method in ("mean_std", "quantile"):
        io, quantiles = (
            robofeed.PolicyIO.load(folder / "out", normalize=method),
            method == "quantile",
        )
        forward = transforms.compose([relative, transforms.Normalize(ours, quantiles)])
        back = [transforms.Unnormalize(ours, quantiles), transforms.AbsoluteActions(MASK)]
        for item, state, actions, frame in each_step(
            profile, episodes, CHUNK * stride, normalize=method
        ):
            theirs = forward({"state": state, "actions": actions})
            np.testing.assert_allclose(item["action"], theirs["actions"], atol=1e-4)
            np.testing.assert_allclose(io.state(state), theirs["state"], atol=1e-4)
            commands = transforms.compose(back)(theirs)["actions"]
            np.testing.assert_allclose(io.actions(item["action"], state), commands, atol=1e-5)
            padded = image_tools.resize_with_pad(frame, 56, 56)
            np.testing.assert_array_equal(io.image("cam_high", frame), padded)
        print(f"stride {stride}, {method}: Normalize, its inverse and resize_with_pad agree")


if __name__ == "__main__":
    for stride in (1, 3):
        check(Path(sys.argv[1], f"stride-{stride}"), stride)
