"""Write generated episodes in ALOHA's HDF5 layout and as RLDS."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robofeed.formats.base import NAMES_ATTRIBUTE
from robofeed.formats.rlds import tfds
from robofeed.formats.writing.values import TEXT, Kind
from robofeed.images.frames import Array, frame_size, sniff_codec

Steps = Mapping[str, Sequence[bytes] | Array]
"""An RLDS episode: for each key, an array, or a frame or a text for each step."""


class DemoEpisode(NamedTuple):
    """One generated episode. A camera has encoded frames, or one array of raw ones."""

    state: Array
    action: Array
    frames: Mapping[str, Sequence[bytes] | Array]
    instruction: str = ""
    names: Sequence[str] = ()
    """Of the columns of both the state and the action."""
    control_hz: float | None = None


def write_aloha(folder: Path, takes: Iterable[DemoEpisode]) -> None:
    import h5py

    folder.mkdir(parents=True)
    for number, take in enumerate(takes):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as root:
            root.attrs["sim"] = True
            root["observations/qpos"], root["action"] = take.state, take.action
            if take.instruction:
                root["instruction"] = take.instruction
            if take.names:
                names = dict.fromkeys(("observations/qpos", "action"), take.names)
                root.attrs[NAMES_ATTRIBUTE] = json.dumps(names)
            if take.control_hz:
                root.attrs["control_hz"] = take.control_hz
            for camera, frames in take.frames.items():
                rows = frames if isinstance(frames, np.ndarray) else _padded(frames)
                chunks = (1, *rows.shape[1:])
                root.create_dataset(f"observations/images/{camera}", data=rows, chunks=chunks)


def _padded(frames: Sequence[bytes]) -> Array:
    width = max(map(len, frames))
    return np.stack([np.frombuffer(frame.ljust(width, b"\0"), np.uint8) for frame in frames])


def rlds_steps(take: DemoEpisode) -> Steps:
    """Map an episode to RLDS's conventional keys."""
    cameras = {f"observation/{name}": frames for name, frames in take.frames.items()}
    instructions = [take.instruction.encode()] * len(take.action)
    vectors = {"action": take.action, "observation/state": take.state}
    return {**vectors, **cameras, "language_instruction": instructions}


def write_rlds(folder: Path, splits: Mapping[str, Sequence[Iterable[Steps]]]) -> None:
    """Write `folder/1.0.0`, with a shard for each iterable of each split."""
    target = folder / tfds.VERSION
    target.mkdir(parents=True)
    lengths = {split: [0] * len(shards) for split, shards in splits.items()}
    for split, shards in splits.items():
        for index, episodes in enumerate(shards):
            shard = target / tfds.shard_name(folder.name, split, index, len(shards))
            with shard.open("wb") as file:
                for steps in episodes:
                    tfds.write_record(file, steps, {}, target)
                    lengths[split][index] += 1
    features = {key: _feature(values) for key, values in steps.items()}
    tfds.write_description(target, folder.name, features, {}, lengths)


def _feature(values: Sequence[bytes] | Array) -> tfds.Feature:
    if isinstance(values, np.ndarray):
        return tfds.tensor(Kind(values.shape[1:], values.dtype.name))
    codec = sniff_codec(values[0])
    return tfds.image(*frame_size(values[0]), codec) if codec else tfds.tensor(Kind((), TEXT))
