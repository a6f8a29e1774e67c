"""One command takes a folder of bags to a dataset that LeRobot opens."""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from robofeed.cli import main
from tests.support import bags


def check(folder):
    source = bags.write_dataset(folder / "bags", ("ros1-lz4", "sqlite", "mcap"))
    (recipe := folder / "arm.yaml").write_text(
        "action: /arm/command.cmd\ninstruction: {text: Pour.}"
    )
    for name, flags in {"plain": [], "recipe": ["--recipe", str(recipe)]}.items():
        assert main(["convert", str(source), str(folder / name), "--to", "lerobot", *flags]) == 0
        dataset = LeRobotDataset("lab/bags", root=folder / name)
        assert (dataset.num_episodes, len(dataset), dataset.fps) == (3, 33, 10)
        assert dataset.features["observation.state"]["names"] == list(bags.JOINTS)
        for item in (dataset[index] for index in range(len(dataset))):
            seed, step = int(item["episode_index"]), int(item["frame_index"])
            time = step / 10
            assert np.allclose(item["observation.state"], [time, seed + time / 2, -time])
            pixels = 255 * item["observation.images.cam_high"].numpy().transpose(1, 2, 0)
            assert np.abs(pixels - bags.frame(step)).max() < 3
            if flags:
                assert np.allclose(item["action"], [time, seed + time, 2 * time])
                assert item["task"] == "Pour."
        print(f"bags, {name}: LeRobot reads all {len(dataset)} steps as they were recorded")


if __name__ == "__main__":
    check(Path(sys.argv[1]))
