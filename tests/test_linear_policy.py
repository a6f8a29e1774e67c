"""The demo's trainer for an install with no torch. .ci/check-install has it learn from cameras."""

import json
import sys

import numpy as np
import pytest

from robofeed.demo import RESULT, linear_policy
from robofeed.demo.writers import DemoEpisode, write_aloha
from robofeed.profile import load_profile
from tests.buffer.support import fill
from tests.support.mixtures import compute_profile_stats


@pytest.mark.parametrize("feed", ["source", "buffer"])
def test_it_learns_a_linear_rule_and_is_judged_against_the_mean(tmp_path, monkeypatch, feed):
    states = np.random.default_rng(0).normal(5, 2, size=(16, 40, 2))
    write_aloha(tmp_path / "data", [DemoEpisode(s, s @ [[3, 1], [-1, 2]] + 7, {}) for s in states])
    (file := tmp_path / "lab.yaml").write_text(
        f"root: data\nfeed: {feed}\nval_fraction: 0.4\n"
        "sample: {action_chunk: 1, state_history: 1}\n"
        "buffer: {num_chunks: 2, chunk_size: 64, reuse: true}\n"
    )
    compute_profile_stats(file)
    fill(profile := load_profile(file))
    monkeypatch.setenv("ROBOFEED_PROFILE", str(file))
    monkeypatch.setenv("ROBOFEED_STATS", str(profile.stats_file))
    monkeypatch.setenv("ROBOFEED_RUN_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["policy", "--steps=100"])
    linear_policy.main()
    result = json.loads((tmp_path / RESULT).read_text())
    assert result["held_out_loss"] < 0.01 and 0.6 < result["mean_loss"] < 1.6
    assert np.load(tmp_path / "policy.npy").shape == (3, 2)
