"""Run LeRobot's own `lerobot-train` on the profile of the run that it is in."""

import os
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from robofeed.compat.lerobot.dataset import LeRobotDataset
from robofeed.errors import UsageError
from robofeed.profile import load_profile

_OURS = ("dataset.repo_id", "dataset.root")
_FRESH_ONLY = ("policy.path", "policy.type", "config_path")
"""The flags that choose the model, which on a resume is the checkpoint's."""


def train(words: Sequence[str]) -> None:
    if not (profile := os.environ.get("ROBOFEED_PROFILE")):
        raise UsageError(
            "ROBOFEED_PROFILE is not set, so there is no data to train on.",
            fix="Run this as the command of `robofeed train --profile PROFILE --`.",
        )
    if not (scripts := entry_points(group="console_scripts", name="lerobot-train")):
        raise UsageError(
            f"LeRobot is not installed for {sys.executable}.",
            fix="Install `lerobot[training]`, 0.7.1 or later, and robofeed in one environment.",
        )
    flags = train_flags(words, os.environ.get("ROBOFEED_RUN_DIR"))
    from robofeed.compat.lerobot.reader import serving  # Imports LeRobot.

    dataset = LeRobotDataset(load_profile(profile))
    with serving(dataset) as root:
        data = [f"--dataset.repo_id=robofeed/{dataset.repo_id}", f"--dataset.root={root}"]
        sys.argv = ["lerobot-train", *flags, *data]
        scripts["lerobot-train"].load()()


def train_flags(words: Sequence[str], run: str | None) -> list[str]:
    """Send the output to the run's folder, and go on from the last checkpoint there."""
    given = {_name(word) for word in words}
    if taken := given.intersection(_OURS):
        raise UsageError(
            f"The profile sets the data, so `--{min(taken)}` cannot.", fix="Remove it."
        )
    if run is None or given & {"output_dir", "resume"}:
        return list(words)
    output = Path(run, "lerobot")
    last = output / "checkpoints/last/pretrained_model/train_config.json"
    if last.exists():
        resume = [f"--config_path={last}", "--resume=true"]
        return [*_without(words, _FRESH_ONLY), f"--output_dir={output}", *resume]
    return [*words, f"--output_dir={output}"]


def _name(word: str) -> str:
    return word[2:].partition("=")[0] if word.startswith("--") else ""


def _without(words: Sequence[str], names: Sequence[str]) -> list[str]:
    """Leave out some flags, each given as `--name=value` or as `--name value`."""
    kept, dropping = [], False
    for word in words:
        dropping = _name(word) in names if _name(word) else dropping
        if not dropping:
            kept.append(word)
    return kept
