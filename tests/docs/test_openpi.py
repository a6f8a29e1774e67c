"""The recipe on openpi's page must change ALOHA's values as openpi does."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from robofeed import open_dataset
from robofeed.cli import main
from tests.docs.pages import Page
from tests.support import aloha

# A recorded gripper, and what openpi at 15a9616 makes of it as a state and as an action.
GRIPPERS = np.array(
    [
        (-0.2, -1.95785243, -1.59136),
        (0, -1.07986555, -1.1689),
        (0.3, -0.43215956, -0.53521),
        (1, 0.94565280, 0.9434),
        (1.2, 0.94565280, 1.36586),
    ]
)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in Page("docs/openpi.md").blocks:
        if block.file_name:
            Path(block.file_name).write_text(block.text)
    values = np.random.default_rng(0).normal(size=(5, 14)).astype("f4")
    values[:, 6], values[:, 13] = GRIPPERS[:, 0], GRIPPERS[::-1, 0]
    arrays = {"observations/qpos": values, "action": values}
    aloha.write_episode(Path("data/episode_0.hdf5"), 0, 5, **arrays)
    assert main(["convert", "data", "out", "--to", "lerobot-v2.1", "--recipe", "towel.yaml"]) == 0
    return values


def test_the_recipe_gives_what_adapt_to_pi_does(recorded):
    (episode,) = open_dataset("out", "adapt-to-pi.yaml")
    for found, grippers in ((episode.state, GRIPPERS[:, 1]), (episode.action, GRIPPERS[:, 2])):
        wanted = recorded.astype("f8")
        wanted[:, [1, 2, 8, 9]] *= -1
        wanted[:, 6], wanted[:, 13] = grippers, grippers[::-1]
        assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("recipe", [(), ("--recipe", "adapt-to-pi.yaml")])
def test_statistics_of_unchanged_aloha_values_come_with_a_warning(recorded, recipe, capsys):
    assert main(["stats", "out", "--export", "openpi", *recipe]) == 0
    assert ("only with adapt_to_pi=False" in capsys.readouterr().err) == (not recipe)
