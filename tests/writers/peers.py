"""Open written datasets in LeRobot and Robo-DM, and compare them with the arrays they came from.

`write` runs in robofeed's environment, and the others in the library's own; see docs/writers.md.
"""

import sys
from pathlib import Path

import numpy as np

LENGTHS = (12, 9, 15)
WRITTEN = {
    "lerobot": ("keep", "jpeg", "av1", "h264"),
    "lerobot-v2.1": ("keep", "jpeg", "av1", "h264"),
    "vla": ("keep", "av1", "h264"),
}
LOSSY_ERROR = 4
"""The mean error of a lossy frame. The frames of two steps differ by far more."""


def episode(number):
    rng, steps = np.random.default_rng(number), LENGTHS[number]
    frames = np.zeros((steps, 96, 128, 3), np.uint8)
    frames[:, :48, :64, 0] = 220
    frames[..., 1] = 15 * np.arange(steps)[:, None, None]
    frames[:, 48:, :, 2] = 60 * number
    return {
        "observations/qpos": rng.normal(size=(steps, 14)).astype(np.float32),
        "action": rng.normal(size=(steps, 14)).astype(np.float32),
        "grid": rng.integers(99, size=(steps, 2, 3)),
        "done": np.arange(steps) == steps - 1,
        "observations/images/top": frames,
    }


def write(folder):
    import h5py

    from robofeed.cli import main

    (folder / "source").mkdir(parents=True)
    for number in range(len(LENGTHS)):
        with h5py.File(folder / f"source/episode_{number}.hdf5", "w") as root:
            root.update(episode(number), instruction=f"task {number % 2}")
            root.attrs["fps"] = 50
    for to, codecs in WRITTEN.items():
        for codec in codecs:
            paths = [str(folder / "source"), str(folder / f"{to}-{codec}")]
            assert main(["convert", *paths, "--to", to, "--frames", codec]) == 0


def compare(number, found, codec):
    for key, wanted in episode(number).items():
        if key.endswith("top") and codec != "keep":
            errors = np.abs(found[key].astype(float) - wanted).mean(axis=(1, 2, 3))
            assert errors.max() < LOSSY_ERROR, errors
        else:
            np.testing.assert_array_equal(found[key], wanted, strict=True)
    assert list(found["task"]) == [f"task {number % 2}"] * LENGTHS[number]


def lerobot(folder):
    try:
        from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset
    except ModuleNotFoundError:  # The commit that openpi pins.
        from lerobot.common.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

    to = "lerobot-v2.1" if CODEBASE_VERSION == "v2.1" else "lerobot"
    for codec in WRITTEN[to]:
        dataset = LeRobotDataset("local/x", root=folder / f"{to}-{codec}", video_backend="pyav")
        assert (len(dataset), dataset.fps) == (sum(LENGTHS), 50)
        rows = [dataset[index] for index in range(len(dataset))]
        for number in range(len(LENGTHS)):
            own = [row for row in rows if row["episode_index"] == number]
            found = {key: np.array([np.asarray(row[key]) for row in own]) for key in own[0]}
            pixels = found["observation.images.top"].transpose(0, 2, 3, 1)
            found["observations/images/top"] = np.rint(255 * pixels).astype(np.uint8)
            compare(number, {**found, "observations/qpos": found["observation.state"]}, codec)
        actions = np.concatenate([episode(number)["action"] for number in range(len(LENGTHS))])
        np.testing.assert_allclose(dataset.meta.stats["action"]["std"], actions.std(0), rtol=1e-5)
        print(f"LeRobot {CODEBASE_VERSION} reads --to {to} --frames {codec}")


def robodm(folder):
    from robodm import Trajectory

    for codec in WRITTEN["vla"]:
        for number in range(len(LENGTHS)):
            found = Trajectory(str(folder / f"vla-{codec}/output_{number}.vla"), mode="r").load()
            found["observations/qpos"] = found["observation/state"]
            found["observations/images/top"] = found["observation/top"]
            compare(number, {**found, "task": found["language_instruction"]}, codec)
        print(f"Robo-DM reads --to vla --frames {codec}")


if __name__ == "__main__":
    {"write": write, "lerobot": lerobot, "robodm": robodm}[sys.argv[1]](Path(sys.argv[2]))
