"""Plain loops that do only the unavoidable work; they call nothing of robofeed."""

import subprocess
from itertools import islice
from pathlib import Path

import av
from PIL import Image

from benchmarks.rates import SIZE


def decode_and_resize(dataset: Path, steps: int) -> None:
    """Decode each camera's first frames, and resize them with the filter of `image_size`."""
    for camera in (dataset / "videos").iterdir():
        with av.open(min(camera.rglob("*.mp4"))) as video:
            converter = av.video.reformatter.VideoReformatter()
            for frame in islice(video.decode(video=0), steps):
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                Image.fromarray(pixels).resize(SIZE[::-1], Image.Resampling.BILINEAR)


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-r", "--reflink=never", source, target], check=True)
    subprocess.run(["sync", *target.iterdir(), target], check=True)
