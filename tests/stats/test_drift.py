"""`--compare` on changes that leave the mean and the std nearly as they were."""

import numpy as np

from tests.stats.data import write


def record(folder, numbers, zero=0.0, opening=1.0):
    """Two joints that leave a home pose for a random goal, and a gripper."""
    for number in numbers:
        rng, phase = np.random.default_rng(number), np.linspace(0, 1, 40)[:, None]
        joints = np.sin(np.pi * phase) * rng.normal(size=2) * 0.5 + rng.normal(0, 0.01, (40, 2))
        gripper = opening * (np.abs(phase - 0.5) > rng.uniform(0.1, 0.3))
        write(f"{folder}/episode_{number}.hdf5", np.hstack([joints + np.array([zero, 0]), gripper]))


def drifted(stats, folder):
    changes = stats(folder, "--compare", "s.json", "--json")["drift"]["changes"]
    return {c["dimension"]: c["change"] for c in changes if c["series"] == "state"}


def test_a_change_in_only_the_newest_episodes_is_seen_once(stats):
    record("data", range(20))
    stats("data", "--out", "s.json")
    record("data", range(20, 24))
    assert drifted(stats, "data") == {}
    record("data", range(24, 28), zero=0.2, opening=0.8)
    found = drifted(stats, "data")
    assert found.keys() == {0, 2}
    assert found[0].startswith("first value +0.") and found[0].endswith("in the last 4 episodes")
    assert found[2].endswith("-0.2 in the last 4 episodes")
    stats("data", "--out", "s.json")
    assert drifted(stats, "data") == {}


def test_a_changed_range_is_seen(stats):
    record("monday", range(12))
    stats("monday", "--out", "s.json")
    record("friday", range(12), opening=0.8)
    assert drifted(stats, "friday") == {2: "q99 1 → 0.8"}


def test_one_odd_episode_is_no_drift(stats):
    record("data", range(30))
    stats("data", "--out", "s.json")
    record("data", range(30, 33))
    record("data", [33], zero=0.3)
    assert drifted(stats, "data") == {}
