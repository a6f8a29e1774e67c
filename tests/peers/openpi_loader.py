"""openpi's own loader gives the same batches from ALOHA files as from their LeRobot export.

The model's transforms are replaced, as its tokenizer is a download.
"""

import dataclasses
import os
import sys
from pathlib import Path

import numpy as np

from robofeed.cli import main as robofeed
from robofeed.compat import openpi as drop_in
from tests.support.aloha import write_dataset

CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
RECIPE = "{control_hz: 50, instruction: {text: Fold the towel.}}"
HORIZON, LENGTHS = 10, (40, 35, 45)


def batches(repo_id, workers):
    from openpi import transforms
    from openpi.models import pi0_config
    from openpi.training import config, data_loader

    keys = {"state": "observation.state", "actions": "action", "prompt": "prompt"}
    keys["images"] = {name: f"observation.images.{name}" for name in CAMERAS}
    model = pi0_config.Pi0Config(action_horizon=HORIZON)
    config.ModelTransformFactory.__call__ = lambda *_: transforms.Group(
        inputs=[
            transforms.ResizeImages(224, 224),
            PromptBytes(),
            transforms.PadStatesAndActions(32),
        ]
    )
    data = config.LeRobotAlohaDataConfig(
        repo_id=repo_id,
        assets=config.AssetsConfig(assets_dir=os.getcwd(), asset_id="assets"),
        adapt_to_pi=False,
        base_config=config.DataConfig(prompt_from_task=True),
        repack_transforms=transforms.Group(inputs=[transforms.RepackTransform(keys)]),
    )
    train = config.TrainConfig("x", model=model, data=data, batch_size=8, num_workers=workers)
    return list(data_loader.create_data_loader(train, num_batches=sum(LENGTHS) // 8))


@dataclasses.dataclass(frozen=True)
class PromptBytes:
    def __call__(self, data):
        tokens = np.frombuffer(str(data.pop("prompt")).encode(), np.uint8).astype(np.int32)
        return data | {"tokenized_prompt": tokens, "tokenized_prompt_mask": tokens > 0}


def main(folder):
    os.chdir(folder)
    os.environ["HF_LEROBOT_HOME"] = str(folder / "lerobot")
    import jax
    from openpi.training import data_loader

    write_dataset(Path("data"), LENGTHS, cameras=CAMERAS)
    Path("towel.yaml").write_text(RECIPE)
    Path("our-arm.yaml").write_text("root: data\nrecipe: towel.yaml\n")
    export = "convert data lerobot/towel --to lerobot-v2.1 --recipe towel.yaml --frames lossless"
    stats = f"stats data --export openpi --delta --absolute 6 13 --horizon {HORIZON}"
    assert robofeed(export.split()) == 0
    assert robofeed([*stats.split(), "--out", "assets/norm_stats.json"]) == 0

    wanted = batches("towel", workers=0)
    data_loader.lerobot_dataset = drop_in  # What the manual's changed import does.
    found = batches("our-arm", workers=1)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, wanted)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert bytes(np.array(found[0][0].tokenized_prompt[0], np.uint8)) == b"Fold the towel."
    print(f"openpi's {len(found)} batches from ALOHA files equal those from its own LeRobot.")
    actions = np.concatenate([chunk for _, chunk in found])[..., :14].reshape(-1, 14)
    np.testing.assert_allclose([actions.mean(0), actions.std(0) - 1], 0, atol=1e-4)
    print("With our norm_stats.json, its delta actions have mean 0 and std 1.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
