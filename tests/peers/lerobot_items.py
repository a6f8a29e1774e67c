"""On a dataset that LeRobot recorded, every item and the `meta` equal LeRobot's own."""

import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset as Theirs

from robofeed.compat.lerobot import LeRobotDataset
from robofeed.compat.lerobot.reader import serving
from tests.writers import lerobot_copies
from tests.writers.lerobot_copies import DEPTH, FAR, TOP

AXES = ["height", "width", "channels"]
WRIST = "observation.images.wrist"
WINDOWS = {
    "action": [step / 30 for step in range(-1, 12)],
    "observation.state": [-2 / 30, 0],
    TOP: [-4 / 30, -1 / 30, 0],
}
MEMBERS = ("fps", "robot_type", "features", "names", "shapes", "has_language_columns")
MEMBERS += ("camera_keys", "image_keys", "video_keys", "depth_keys")
MEMBERS += ("total_episodes", "total_frames", "total_tasks")
COLUMNS = ("episode_index", "length", "dataset_from_index", "dataset_to_index")


def record_plain(root):
    """Textured video, images inside Parquet, and a column of each kind."""
    rng = np.random.default_rng(0)
    numbers = {
        "observation.state": ("float32", (6,)),
        "action": ("float64", (6,)),
        "observation.environment_state": ("float32", (2, 3)),
        "next.reward": ("float32", (1,)),
        "next.done": ("bool", (1,)),
        "contacts": ("int32", (4,)),
    }
    features = {k: {"dtype": d, "shape": s, "names": None} for k, (d, s) in numbers.items()}
    features["phase"] = {"dtype": "string", "shape": (1,), "names": None}
    for key, dtype in {TOP: "video", WRIST: "image"}.items():
        features[key] = {"dtype": dtype, "shape": (96, 128, 3), "names": AXES}
    dataset = Theirs.create("local/x", 30, features, root, robot_type="so101")
    for number, steps in enumerate((14, 9, 11)):
        for step in range(steps):
            frame = {k: (4 * rng.random(s) - 1).astype(d) for k, (d, s) in numbers.items()}
            for key in (TOP, WRIST):
                frame[key] = (
                    rng.integers(256, size=(12, 16, 3), dtype="u1").repeat(8, 0).repeat(8, 1)
                )
            dataset.add_frame({**frame, "phase": f"p{step}", "task": f"{2 - number} {step // 10}"})
        dataset.save_episode()
    dataset.finalize()


def same_items(ours, theirs):
    assert (len(ours), ours.num_episodes) == (len(theirs), theirs.num_episodes)
    for index in range(len(theirs)):
        found, wanted = ours[index], theirs[index]
        assert found.keys() == wanted.keys(), found.keys() ^ wanted.keys()
        for key, value in wanted.items():
            if not isinstance(value, torch.Tensor):
                assert found[key] == value, (key, found[key], value)
                continue
            error = 0.51 if key == DEPTH else 0  # Depth video is read as whole millimetres.
            torch.testing.assert_close(
                found[key], value, rtol=0, atol=error, msg=lambda m, key=key: f"{key}: {m}"
            )


def same_meta(ours, theirs, recorded_stats):
    for member in MEMBERS if recorded_stats else set(MEMBERS) - {"features"}:
        assert getattr(ours, member) == getattr(theirs, member), member
    assert list(ours.features) == list(theirs.features) or theirs.has_language_columns
    assert ours.tasks.equals(theirs.tasks)
    for column in COLUMNS:
        assert list(ours.episodes[column]) == list(theirs.episodes[column]), column
    assert list(map(set, ours.episodes["tasks"])) == list(map(set, theirs.episodes["tasks"]))
    assert ours.stats.keys() == theirs.stats.keys()
    for key, entry in theirs.stats.items():
        for name in entry if recorded_stats else ("mean", "min", "max"):
            found, wanted = ours.stats[key][name], entry[name]
            if recorded_stats:
                np.testing.assert_array_equal(found, wanted, err_msg=f"{key} {name}", strict=True)
            elif key not in theirs.camera_keys and len(theirs.shapes[key]) == 1:
                np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, err_msg=f"{key} {name}")
            elif name == "mean" and key in theirs.camera_keys:
                np.testing.assert_allclose(found, wanted, 0.1, err_msg=key)


def main(folder):
    record_plain(folder / "plain")
    lerobot_copies.record(folder)
    more = {"plain": {WRIST: [0], "next.reward": [0, 1 / 30]}, "source": {FAR: [0], DEPTH: [0]}}
    for name, windows in more.items():
        root = folder / name
        for options in (
            {},
            {"delta_timestamps": WINDOWS | windows, "return_uint8": True},
            {"episodes": [2, 0], "image_transforms": lambda frames: 1 - frames},
        ):
            for backend in ("torchcodec", "pyav"):
                theirs = Theirs("local/x", root, video_backend=backend, **options)
                same_items(ours := LeRobotDataset(root, **options), theirs)
            same_meta(ours.meta, theirs.meta, recorded_stats=True)
            assert ours.absolute_to_relative_idx == theirs.absolute_to_relative_idx
            profile = {"root": root, "output": folder / "out", "sample": {"min_steps": 1}}
            with serving(LeRobotDataset(profile)) as served:
                same_items(through := Theirs("robofeed/x", served, **options), theirs)
                same_meta(through.meta, theirs.meta, recorded_stats=False)
        print(f"Every item of '{name}' equals LeRobot's, also through its own class.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
