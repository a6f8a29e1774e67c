"""GR00T's own statistics, shards and normaliser take an export with `write_modality`.

Its model's processor is left out, as that needs the checkpoint.
"""

import sys
from pathlib import Path

import numpy as np
from gr00t.configs.data.embodiment_configs import register_modality_config
from gr00t.data import stats
from gr00t.data.dataset.sharded_mixture_dataset import ShardedMixtureDataset
from gr00t.data.dataset.sharded_single_step_dataset import ShardedSingleStepDataset
from gr00t.data.embodiment_tags import EmbodimentTag
from gr00t.data.state_action.state_action_processor import StateActionProcessor
from gr00t.data.types import (
    ActionConfig,
    ActionFormat,
    ActionRepresentation,
    ActionType,
    ModalityConfig,
)

from robofeed import convert_dataset
from robofeed.compat.gr00t import write_modality
from tests.support.aloha import write_dataset
from tests.support.cards import read_card

PARTS = {"left_arm": 6, "left_gripper": 1, "right_arm": 6, "right_gripper": 1}
TAG, CHUNK, LENGTHS = EmbodimentTag.NEW_EMBODIMENT, 8, (20, 15, 25)
KINDS = [ActionRepresentation.RELATIVE, ActionRepresentation.ABSOLUTE] * 2
ACTIONS = [ActionConfig(kind, ActionType.NON_EEF, ActionFormat.DEFAULT) for kind in KINDS]
CONFIG = {
    "video": ModalityConfig([0], ["cam_high"]),
    "state": ModalityConfig([0], list(PARTS)),
    "action": ModalityConfig(list(range(CHUNK)), list(PARTS), action_configs=ACTIONS),
    "language": ModalityConfig([0], ["annotation.human.task_description"]),
}


class Steps:
    """Stands for the model's processor, and hands each step back."""

    def set_statistics(self, statistics, override):
        self.normaliser = StateActionProcessor(
            {TAG.value: CONFIG}, statistics, use_relative_action=True
        )

    def __call__(self, messages):
        return messages[0]["content"]


def joined(parts):
    return np.concatenate([parts[name] for name in PARTS], axis=-1)


def check(export, arrays):
    stats.main(export, TAG)
    dataset = ShardedSingleStepDataset(export, TAG, CONFIG, shard_size=16)
    ShardedMixtureDataset([dataset], [1.0], processor := Steps(), num_shards_per_epoch=2)
    places = {
        row.tobytes(): (episode, step)
        for episode in arrays
        for step, row in enumerate(episode["observations/qpos"])
    }
    steps = [step for shard in range(len(dataset)) for step in dataset.get_shard(shard)]
    assert len(steps) == sum(length - CHUNK + 1 for length in LENGTHS)
    for found in steps:
        episode, step = places.pop(joined(found.states)[0].tobytes())
        np.testing.assert_array_equal(joined(found.actions), episode["action"][step:][:CHUNK])
        assert read_card(np.asarray(found.images["cam_high"][0])) == step
        assert found.text == "Fold the towel."
        state = processor.normaliser.apply_state(found.states, TAG.value)
        action = processor.normaliser.apply_action(found.actions, TAG.value, found.states)
        back = processor.normaliser.unapply_action(action, TAG.value, found.states)
        assert np.abs(joined(state)).max() <= 1
        np.testing.assert_allclose(joined(back), joined(found.actions), atol=1e-5)
    print(f"GR00T reads all {len(steps)} steps of '{export.name}', with their frames and text.")


def main(folder):
    register_modality_config(CONFIG, TAG)
    arrays = write_dataset(folder / "data", LENGTHS)
    recipe = {"control_hz": 50, "instruction": {"text": "Fold the towel."}}
    for codec in ("h264", "av1"):
        convert_dataset(
            folder / "data", folder / codec, "lerobot-v2.1", recipe=recipe, frames=codec
        )
        write_modality(folder / codec, PARTS)
        check(folder / codec, arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
