"""The same episodes in every format, so that a test can plant one fault in each.

An episode is a dict of `state`, `action`, `timestamp`, `frames` and `instruction`. A frame may be
bytes, which are stored in place of its JPEG or PNG.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg

from robofeed import open_dataset
from robofeed.convert.store import convert_table
from tests.support import aloha, examples, hdf5_layouts, lerobot, step_lmdb, vla
from tests.support.cards import card

STEPS = 24


class Keys(NamedTuple):
    state: str
    action: str
    frames: str
    timestamp: str = "timestamp"


def episode(number, steps=STEPS):
    """An arm that moves smoothly in every joint, before a camera that shows the step."""
    time = np.arange(steps) / 30
    state = np.sin(time[:, None] * np.arange(1, 5) + number).astype(np.float32)
    return {
        "state": state,
        "action": state * np.float32(1.1),
        "timestamp": time.astype(np.float32),
        "frames": [card(step) for step in range(steps)],
        "instruction": f"task {number}",
    }


def _renamed(recorded, keys, **changes):
    values = {**recorded, **changes}
    return {key: values[name] for name, key in keys._asdict().items() if name in recorded}


def _jpegs(frames):
    return [f if isinstance(f, bytes) else simplejpeg.encode_jpeg(f) for f in frames]


def write_aloha(folder, episodes):
    for number, recorded in enumerate(episodes):
        arrays = _renamed(recorded, KEYS["aloha"], frames=np.array(_jpegs(recorded["frames"])))
        arrays["instruction"] = recorded["instruction"]
        hdf5_layouts.write_file(folder / f"episode_{number}.hdf5", arrays)


def write_robomimic(folder, episodes):
    arrays = {}
    for number, recorded in enumerate(episodes):
        own = {**_renamed(recorded, KEYS["robomimic"]), "instruction": recorded["instruction"]}
        arrays |= {f"data/demo_{number}/{key}": values for key, values in own.items()}
    hdf5_layouts.write_file(folder / "demo.hdf5", arrays)


def write_rlds(folder, episodes):
    features = {
        "observation/state": examples.tensor("float32", 4),
        "action": examples.tensor("float32", 4),
        "timestamp": examples.tensor("float32"),
        "observation/image": {"image": {"shape": {"dimensions": [48, 64, 3]}}},
        "language_instruction": {"text": {}},
    }
    payloads = []
    for recorded in episodes:
        lists = _renamed(recorded, KEYS["rlds"], frames=_jpegs(recorded["frames"]))
        lists["language_instruction"] = [recorded["instruction"].encode()] * STEPS
        payloads.append(examples.example({f"steps/{key}": v for key, v in lists.items()}))
    examples.write_records(folder, features, payloads)


def write_lerobot(folder, episodes, version="v2.1", frames="video"):
    columns = []
    for recorded in episodes:
        pixels = np.stack([card(0) if isinstance(f, bytes) else f for f in recorded["frames"]])
        if frames == "video":  # It runs on through any gap in the rows' times.
            ticks = np.rint(30 * recorded["timestamp"]).astype(int)
            pixels = np.repeat(pixels, np.diff(ticks, append=ticks[-1] + 1)[: len(pixels)], axis=0)
        own = _renamed(recorded, KEYS["lerobot"], frames=pixels)
        columns.append({**own, "task": recorded["instruction"]})
    lerobot.write_episodes(folder, columns, version, frames=frames, per_file=1)


def write_lerobot_images(folder, episodes):
    write_lerobot(folder, episodes, "v3.0", "image")
    for file, recorded in zip(sorted(folder.glob("data/*/*")), episodes, strict=True):
        table = pq.read_table(file)
        pairs = zip(table[lerobot.CAMERA].to_pylist(), recorded["frames"], strict=True)
        images = [{**old, "bytes": new} if isinstance(new, bytes) else old for old, new in pairs]
        at = table.schema.get_field_index(lerobot.CAMERA)
        lerobot.write_table(file, table.set_column(at, lerobot.CAMERA, pa.array(images)))


def write_vla(folder, episodes):
    for number, recorded in enumerate(episodes):
        features = _renamed(recorded, KEYS["vla"])
        times = np.rint(1000 * features.pop("packet_times_ms")).astype(int).tolist()
        features["language_instruction"] = [recorded["instruction"]] * len(times)
        vla.write_features(folder / f"output_{number}.vla", features, codec="ffv1", times=times)


def write_lmdb(folder, episodes):
    values, damaged, start = [], {}, 0
    for recorded in episodes:
        frames = recorded["frames"]
        pixels = [card(0) if isinstance(frame, bytes) else frame for frame in frames]
        own = _renamed(recorded, KEYS["lmdb"], frames=pixels)
        values.append({**own, "inst": recorded["instruction"]})
        for step, frame in enumerate(frames, start):
            if isinstance(frame, bytes):
                damaged[f"rgb_static_{step}"] = step_lmdb.Tensor(np.frombuffer(frame, np.uint8))
        start += len(frames)
    step_lmdb.write_episodes(folder, values, "calvin")
    step_lmdb.edit(folder, damaged)


def write_store(folder, episodes):
    source = folder.with_name(f"{folder.name}-source")
    write_aloha(source, episodes)
    convert_table(open_dataset(source)._table, folder, n_workers=1)
    for file in folder.glob("shards/*"):
        aloha.settle(file)


KEYS = {
    "aloha": Keys("observations/qpos", "action", "observations/images/top"),
    "robomimic": Keys("states", "actions", "obs/agentview_image"),
    "rlds": Keys("observation/state", "action", "observation/image"),
    "lerobot": Keys("observation.state", "action", lerobot.CAMERA),
    "lerobot-images": Keys("observation.state", "action", lerobot.CAMERA),
    "vla": Keys("observation/state", "action", "observation/image", "packet_times_ms"),
    "lmdb": Keys("robot_obs", "rel_action", "rgb_static"),
    "store": Keys("observations/qpos", "action", "observations/images/top"),
}
WRITERS = {
    "aloha": write_aloha,
    "robomimic": write_robomimic,
    "rlds": write_rlds,
    "lerobot": write_lerobot,
    "lerobot-images": write_lerobot_images,
    "vla": write_vla,
    "lmdb": write_lmdb,
    "store": write_store,
}
