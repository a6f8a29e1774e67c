"""Load V with LeRobot, and with torchcodec alone. Each line of stdin asks for one measurement."""

import json
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from benchmarks.rates import BATCH, CHUNK, SIZE, Meter, meter


def shuffled(dataset: "torch.utils.data.Dataset[object]") -> Iterator[object]:
    order = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(dataset, BATCH, True, drop_last=True, generator=order)
    while True:
        yield from loader


def lerobot(root: str, resize: bool) -> Iterator[object]:
    """As `lerobot-train` opens it: torchcodec, and `uint8` frames."""
    return shuffled(
        LeRobotDataset(
            "local/v",
            root,
            delta_timestamps={"action": [step / 30 for step in range(CHUNK)]},
            image_transforms=v2.Resize(SIZE) if resize else None,
            video_backend="torchcodec",
            return_uint8=True,
        )
    )


def drop_in(profile: str) -> Iterator[object]:
    """What `lerobot-train` is given by `python -m robofeed.compat.lerobot`."""
    from robofeed.compat.lerobot import LeRobotDataset

    windows = {"action": [step / 30 for step in range(CHUNK)]}
    return shuffled(LeRobotDataset(profile, windows, return_uint8=True))


def floor(root: str) -> Iterator[object]:
    """Read a random frame of each camera, from decoders that stay open."""
    rng = np.random.default_rng(0)
    cameras = [
        [VideoDecoder(file, seek_mode="approximate") for file in sorted(folder.rglob("*.mp4"))]
        for folder in sorted(Path(root, "videos").iterdir())
    ]
    places = [[(video, at) for video in own for at in range(len(video))] for own in cameras]
    while True:
        for step in rng.integers(len(places[0]), size=BATCH):
            for video, at in (camera[step] for camera in places):
                video.get_frame_at(at)
        yield None


@cache
def _meter(way: str, *arguments: object) -> Meter:
    return meter(globals()[way](*arguments))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({name: version(name) for name in ("lerobot", "torchcodec")}), flush=True)
    for line in sys.stdin:
        seconds, *way = json.loads(line)
        print(json.dumps(_meter(*way)(seconds)), flush=True)
