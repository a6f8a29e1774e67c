"""The manual's command trains ACT from ALOHA files, resumes, and leaves a policy that loads."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.policies import make_pre_post_processors
from lerobot.policies.act.modeling_act import ACTPolicy

from robofeed.compat.lerobot import LeRobotDataset
from tests.support.aloha import write_dataset

PAGE = Path(__file__).parents[2] / "docs/trainers.md"
PROFILE = """
root: data
feed: {feed}
decisions: decisions.yaml
recipe: {{control_hz: 50, instruction: {{text: Fold the towel.}}}}
sample: {{rate: 25, image_size: 64, min_steps: 10}}
"""
DECISIONS = """
version: 1
episodes:
  episode_1.hdf5: {drop: true}
  episode_2.hdf5: {keep: [[0, 20], [30, 50]]}
"""
TINY = """
--policy.device=cpu --policy.pretrained_backbone_weights=null --policy.chunk_size=8
--policy.n_action_steps=8 --policy.dim_model=32 --policy.dim_feedforward=32 --policy.n_heads=2
--policy.n_encoder_layers=1 --policy.n_vae_encoder_layers=1 --batch_size=4 --log_freq=1
--trackio.enable=false
"""


def documented_command():
    lines = PAGE.read_text().replace("\\\n", " ").splitlines()
    return shlex.split(next(line for line in lines if line.startswith("robofeed train")))


def robofeed(folder, *words):
    env = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    subprocess.run([sys.executable, "-m", *words], cwd=folder, env=env, check=True)


def main(folder, feed="prepared"):
    arrays = write_dataset(folder / "data", (40, 35, 50), cameras=("cam_high", "cam_left_wrist"))
    (folder / "our-arm.yaml").write_text(PROFILE.format(feed=feed))
    (folder / "decisions.yaml").write_text(DECISIONS)
    command = [*documented_command(), *TINY.split()]
    robofeed(folder, *command, "--steps=4", "--num_workers=1")
    (run,) = (folder / "runs/our-arm/training").glob("2*")
    job = command[command.index("--") :]
    robofeed(folder, "robofeed", "train", "--resume", run, *job, "--steps=6", "--num_workers=0")
    checkpoints = run / "lerobot/checkpoints"
    steps = json.loads((checkpoints / "last/training_state/training_step.json").read_text())
    assert steps["step"] == 6 and "step:1 " not in (run / "log.txt").read_text().split("step:4 ")[1]

    first, last = (checkpoints / name / "pretrained_model" for name in ("000004", "last"))
    policy, earlier = ACTPolicy.from_pretrained(last), ACTPolicy.from_pretrained(first)
    assert not torch.equal(policy.model.action_head.weight, earlier.model.action_head.weight)
    before, after = make_pre_post_processors(policy.config, pretrained_path=str(last))
    item = LeRobotDataset(run / "profile.yaml")[0]
    observation = {key: value for key, value in item.items() if key.startswith("observation")}
    action = after(policy.select_action(before(observation)))
    assert action.shape == (1, 14) and action.isfinite().all()
    rows = [arrays[0]["action"][::2], *(arrays[2]["action"][a : a + 20 : 2] for a in (0, 30))]
    mean = after(torch.zeros(1, 14))[0]
    np.testing.assert_allclose(mean, np.concatenate(rows).mean(axis=0), atol=1e-6)
    print("ACT trained 4 steps and resumed for 2; LeRobot loads it, with the kept steps' mean.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
