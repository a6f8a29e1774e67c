"""Record workload V with LeRobot's own writer, at its default settings but for the codec."""

import sys
from pathlib import Path

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets import LeRobotDataset

from benchmarks.workloads import ALOHA_CAMERAS, footage, motion

_STEPS, _SIZE, _JOINTS = 300, (480, 640), 14


def write(folder: Path, codec: str, episodes: int) -> None:
    cameras = [f"observation.images.{name}" for name in ALOHA_CAMERAS]
    vector = {"dtype": "float32", "shape": (_JOINTS,), "names": None}
    video = {"dtype": "video", "shape": (*_SIZE, 3), "names": ["height", "width", "channels"]}
    features: dict[str, object] = dict.fromkeys(("observation.state", "action"), vector)
    features |= {key: video.copy() for key in cameras}
    dataset = LeRobotDataset.create(
        "local/v",
        fps=30,
        features=features,
        root=folder,
        rgb_encoder=RGBEncoderConfig(vcodec=codec),
        streaming_encoding=True,
        encoder_drop_on_full=False,
    )
    rng = np.random.default_rng(0)
    for number in range(episodes):
        columns = {key: motion(rng, _STEPS, _JOINTS) for key in ("observation.state", "action")}
        views = {
            key: footage(_STEPS, *_SIZE, 2.2, seed)
            for seed, key in enumerate(cameras, number * len(cameras))
        }
        for step in range(_STEPS):
            frame = {key: values[step] for key, values in columns.items()}
            frame |= {key: next(frames) for key, frames in views.items()}
            dataset.add_frame({**frame, "task": "Fold the towel."})
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
