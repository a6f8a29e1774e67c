"""Train one policy on Push-T three ways: clean, with faults, and with those after `--propose`."""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from scipy.stats import t as student

import robofeed
from benchmarks.curation import pusht_policy
from benchmarks.curation.pusht_faults import spoilt
from robofeed.data.decisions import load_decisions
from robofeed.demo.writers import DemoEpisode, write_aloha
from robofeed.images.frames import Array

CONDITIONS = ("clean", "with faults", "after --propose")
_RECIPE = {"control_hz": 10}


def windows(folder: Path, decisions: Path | None) -> tuple[Array, Array]:
    """Read every sample once, as a trainer gets it."""
    sample = {"state_history": pusht_policy.HISTORY, "action_chunk": pusht_policy.CHUNK}
    profile = {
        "datasets": [{"path": str(folder), "recipe": _RECIPE}],
        "sample": {**sample, "image_history": 0, "min_steps": 1},
        "weight_by": "step",
        "output": str(folder.parent / "output"),
        "decisions": decisions and str(decisions),
    }
    samples = robofeed.Samples(profile)
    pairs = [
        (item["state"], item["action"]) for item in map(samples.__getitem__, range(len(samples)))
    ]
    return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])


def interval(values: Array) -> str:
    """Give the mean, and its 95% interval by Student's t."""
    half = student.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return f"{values.mean():.3f} ({values.mean() - half:.3f} to {values.mean() + half:.3f})"


def run(source: Path, scratch: Path, seeds: int, steps: int, rollouts: int) -> None:
    clean = [DemoEpisode(each.state, each.action, {}) for each in robofeed.open_dataset(source)]
    write_aloha(scratch / "clean", clean)
    clean_windows, scores = windows(scratch / "clean", None), np.zeros((seeds, len(CONDITIONS)))
    planted, proposed = Counter[str](), Counter[str]()
    for seed in range(seeds):
        folder, file = scratch / f"faults_{seed}", scratch / f"decisions_{seed}.yaml"
        faults, episodes = zip(*spoilt(clean, seed), strict=True)
        write_aloha(folder, episodes)
        robofeed.check_dataset(folder, recipe=_RECIPE, propose=file, n_workers=1)
        planted.update(faults)
        proposed.update(faults[int(Path(name).stem.split("_")[1])] for name in load_decisions(file))
        for place, data in enumerate([clean_windows, windows(folder, None), windows(folder, file)]):
            model = pusht_policy.train(*data, seed, steps)
            starts = range(seed * rollouts, (seed + 1) * rollouts)
            scores[seed, place] = pusht_policy.score(model, starts)
        print(f"seed {seed}:", *(f"{value:.3f}" for value in scores[seed]), flush=True)
    for fault, count in planted.items():
        print(f"{fault or 'no fault'}: a decision for {proposed[fault]} of {count} episodes")
    for name, own in zip(CONDITIONS, scores.T, strict=True):
        print(f"{name}: {interval(own)}")
    for one, other in ((1, 0), (2, 1), (2, 0)):
        difference = interval(scores[:, one] - scores[:, other])
        print(f"{CONDITIONS[one]} − {CONDITIONS[other]}: {difference}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.curation.pusht", description=__doc__
    )
    parser.add_argument("source", type=Path, help="Diffusion Policy's Push-T replay buffer")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--steps", type=int, default=5000, help="of training")
    parser.add_argument("--rollouts", type=int, default=50, help="for each policy")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        run(options.source, Path(folder), options.seeds, options.steps, options.rollouts)
