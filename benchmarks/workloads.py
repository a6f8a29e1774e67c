"""The generated datasets that the benchmarks run on. docs/benchmarks.md describes each."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import simplejpeg

from robofeed.demo.writers import DemoEpisode, Steps, write_aloha, write_rlds
from robofeed.images.frames import Array

ALOHA_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
JACO_RECIPE = {"state": "observation/joint_pos", "action": "action/world_vector"}


def footage(count: int, height: int, width: int, noise: float, seed: int) -> Iterator[Array]:
    """Yield frames like photographs: a scene with a natural spectrum, panned, with sensor noise."""
    rng = np.random.default_rng(seed)
    size = (height + 64, width + 64)
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))
    spectra = np.fft.rfft2(rng.normal(size=(4, *size))) / (frequency + 0.004) ** 1.9
    fields = np.fft.irfft2(spectra, size)
    fields = (fields - fields.mean(axis=(1, 2), keepdims=True)) / fields.std()
    edges = 25 * (fields[1] > 0.5)
    scene = (115 + 38 * fields[0] + edges)[..., None] + 12 * fields[1:].transpose(1, 2, 0)
    grain = rng.normal(0, noise, (height + 64, width + 64, 3)).astype(np.float32)
    scene = scene.astype(np.float32)
    for step in range(count):
        top, left = (32 + 31 * np.sin([step / 40, step / 27])).astype(int)
        y, x = rng.integers(64, size=2)
        view = scene[top : top + height, left : left + width] + grain[y : y + height, x : x + width]
        yield view.clip(0, 255).astype(np.uint8)


def motion(rng: np.random.Generator, steps: int, width: int) -> Array:
    return np.array(rng.normal(size=width) + rng.normal(0, 0.02, (steps, width)).cumsum(0), "f4")


def _jaco_play(folder: Path, scale: float) -> None:
    """Each camera's 72 frames recur in every episode, which no reader can profit from."""
    rng, steps = np.random.default_rng(0), 72
    cameras = {
        f"observation/{name}": [
            imagecodecs.png_encode(f) for f in footage(steps, 224, 224, 3.2, seed)
        ]
        for seed, name in enumerate(("image", "image_wrist"))
    }

    def episode() -> Steps:
        last = np.arange(steps) == steps - 1
        return {
            "action/gripper_closedness_action": motion(rng, steps, 1),
            "action/terminate_episode": np.eye(3, dtype=np.int32)[np.where(last, 0, 1)],
            "action/world_vector": motion(rng, steps, 3),
            "is_first": last[::-1],
            "is_last": last,
            "is_terminal": last,
            "observation/end_effector_cartesian_pos": motion(rng, steps, 7),
            "observation/end_effector_cartesian_velocity": motion(rng, steps, 6),
            **cameras,
            "observation/joint_pos": motion(rng, steps, 8),
            "observation/natural_language_embedding": motion(rng, 1, 512).repeat(steps, 0),
            "observation/natural_language_instruction": [b"pick up the milk"] * steps,
            "reward": last.astype("f4"),
        }

    episodes = max(2, round(100 * scale))
    shards = np.array_split(np.arange(episodes), min(episodes, max(16, round(16 * scale))))
    write_rlds(folder, {"train": [(episode() for _ in shard) for shard in shards]})


def _aloha(folder: Path, scale: float, *, episodes: int, steps: int, frames: str | None) -> None:
    rng = np.random.default_rng(0)
    cameras: dict[str, list[bytes] | Array] = {}
    for seed, name in enumerate(ALOHA_CAMERAS if frames else ()):
        views = footage(steps, 480, 640, 2.2, seed)
        if frames == "raw":
            cameras[name] = np.stack(list(views))
        else:
            encode = partial(
                simplejpeg.encode_jpeg, quality=90, colorspace="BGR", colorsubsampling="420"
            )
            cameras[name] = list(map(encode, views))
    count = max(1, round(episodes * scale))
    write_aloha(
        folder,
        (
            DemoEpisode(motion(rng, steps, 14), motion(rng, steps, 14), cameras)
            for _ in range(count)
        ),
    )


def _long(folder: Path, scale: float) -> None:
    """The same at any scale: the long episode, and a short one to compare it with."""
    for name, steps in {"long": 100_000, "short": 300}.items():
        _aloha(folder / name, 1, episodes=1, steps=steps, frames=None)


def copied(files: Iterable[Path], folder: Path) -> Path:
    """Make a dataset of copies of ALOHA files."""
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        shutil.copy(file, folder / f"episode_{number}.hdf5")
    return folder


GENERATORS: dict[str, Callable[[Path, float], None]] = {
    "R": _jaco_play,
    "A": partial(_aloha, episodes=20, steps=300, frames="jpeg"),
    "A-raw": partial(_aloha, episodes=2, steps=300, frames="raw"),
    "M": partial(_aloha, episodes=10_000, steps=50, frames=None),
    "L": _long,
}
VIDEO_CODECS = {"V-av1": "libsvtav1", "V-h264": "h264"}
"""The workloads that LeRobot's own writer makes."""
VIDEO_EPISODES = 10
