"""Write the golden archives and values. Only for a checkout of df16158: see test_golden.py."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import simplejpeg
from PIL import Image

from robofeed.torch import MixtureDataset
from tests.golden import cases
from tests.golden.cases import LAB
from tests.support import examples, hdf5_layouts, lerobot, step_lmdb, vla

RECORDED = 1_700_000_000
NAMES = (
    *("ep_2", "ep_10", "ep_010", "ep_02", "Ep_3", "ep-4", "ep 5", "ep_1.5", "ep_1", "ep_1a", "ep"),
    *("9", "10", "épisode_1", "day2/take_1", "day10/take_1", "day2/take_10", "day2-b/take_1"),
    *("day2", "Z", "_a"),
)


def values(number, steps, still=0):
    moving = np.random.default_rng(number).integers(-200, 200, (steps, 4)) / 64
    moving[:still] = moving[still]
    return moving.astype(np.float32)


def frames(number, steps):
    """Ramps and sharp edges that differ in each channel, step and episode."""
    step, y, x, channel = np.ogrid[:steps, :24, :32, :3]
    edges = 90 * ((x + step) // 5 % 2) * (y // 7 % 2)
    return (x * (2 + channel) + y * (5 - channel) + 9 * step + 31 * number + edges).astype(np.uint8)


def jpegs(pixels):
    return [simplejpeg.encode_jpeg(frame, 70, colorsubsampling="420") for frame in pixels]


def pngs(pixels):
    streams = [io.BytesIO() for _ in pixels]
    for frame, stream in zip(pixels, streams, strict=True):
        Image.fromarray(frame).save(stream, "png")
    return [stream.getvalue() for stream in streams]


def write_aloha(file, number, steps, kind=None):
    arrays = {
        "observations/qpos": values(number, steps, still=number % 4),
        "action": values(100 + number, steps),
        "success": np.arange(steps) >= (steps if number % 3 == 1 else 2),
        "instruction": f"task {number}",
    }
    if kind:
        encode = {"jpeg": jpegs, "png": pngs}.get(kind, list)
        arrays["observations/images/top"] = np.array(encode(frames(number, steps)))
    if kind == "depth":
        arrays["observations/depth/top"] = frames(number, steps)[..., 0].astype(np.uint16) * 200
    hdf5_layouts.write_file(file, arrays)


def write_folder(folder, lengths, kind=None, first=0):
    for place, steps in enumerate(lengths):
        write_aloha(folder / f"episode_{place}.hdf5", first + place, steps, kind)


def write_recordings(lab):
    write_folder(lab / "jpeg", (9, 12, 10, 7, 14, 8), "jpeg")
    write_folder(lab / "png", (5, 6), "png", 10)
    write_folder(lab / "raw", (6, 11, 8, 5), "raw", 20)
    write_folder(lab / "depth", (5, 4), "depth", 30)
    write_folder(lab / "pair/short", (5, 6, 7), first=40)
    write_folder(lab / "pair/long/day1", (15, 12), first=50)
    for number, name in enumerate(NAMES):
        for folder in ("tree",) if "/" in name else ("tree", "names"):
            write_aloha(lab / folder / f"{name}.hdf5", number, 4 + number % 3)

    for name, count in (("b10", 2), ("b9", 11)):
        arrays, file = {}, lab / "robomimic" / f"{name}.hdf5"
        for n in range(count):
            arrays[f"data/demo_{n}/states"] = values(count + n, 3)
            arrays[f"data/demo_{n}/actions"] = values(50 + count + n, 3)
            arrays[f"data/demo_{n}/obs/agentview_image"] = frames(n, 3)
        hdf5_layouts.write_file(file, arrays)
        with h5py.File(file, "a") as root:
            root["mask/train"] = [f"demo_{n}".encode() for n in range(count) if n % 4 != 1]
            root["mask/valid"] = [f"demo_{n}".encode() for n in range(count) if n % 4 == 1]

    def recorded(lengths, state, action, camera, encode=np.array):
        for n, steps in enumerate(lengths):
            arrays = {state: values(n, steps), action: values(70 + n, steps)}
            yield n, steps, {**arrays, camera: encode(frames(n, steps))}

    keys = ("observation.state", "action", lerobot.CAMERA)
    columns = [{**own, "task": f"task {n % 2}"} for n, _, own in recorded((13, 6, 8, 5, 7), *keys)]
    lerobot.write_episodes(lab / "video2", columns[:3], "v2.1")
    narrow = [{**own, "action": own["action"][:, :3].copy()} for own in columns]
    lerobot.write_episodes(lab / "video3", narrow, "v3.0")

    keys = ("observation/state", "action", "observation/image")
    features = {
        "observation/state": examples.tensor("float32", 4),
        "action": examples.tensor("float32", 4),
        "observation/image": {"image": {"shape": {"dimensions": [24, 32, 3]}}},
        "language_instruction": {"text": {}},
    }
    payloads = []
    for n, steps, own in recorded([3, 4] * 6, *keys, jpegs):
        own["language_instruction"] = [f"task {n}".encode()] * steps
        payloads.append(examples.example({f"steps/{key}": v for key, v in own.items()}))
    examples.write_records(lab / "rlds", features, payloads)

    for n, steps, own in recorded((5, 6), *keys, list):
        own["language_instruction"] = [f"task {n}"] * steps
        vla.write_features(lab / "vla" / f"output_{n}.vla", own, codec="ffv1")

    keys = ("robot_obs", "rel_action", "rgb_static")
    stepped = [{**own, "inst": f"task {n}"} for n, _, own in recorded((4, 5, 3), *keys, list)]
    step_lmdb.write_episodes(lab / "lmdb", stepped, "calvin")
    backdate(lab.rglob("*"))


def run_in(folder, *words):
    command = [sys.executable, "-m", "robofeed", *words, "--n_workers", "1"]
    subprocess.run(command, cwd=folder, check=True)


def write_project(lab):
    run = partial(run_in, lab)
    profile = {
        "root": "data",
        "datasets": [{"name": "pour", "weight": 2}],
        "feed": "store",
        "output": "out",
        "seed": 3,
        "val_fraction": 0.25,
        "sample": cases.WINDOW,
        "buffer": {"num_chunks": 2, "chunk_size": 8, "min_fill": 0, "timeout": 5},
    }
    write_folder(lab / "data/pour", (7, 9, 6, 8, 5, 7), "jpeg")
    write_folder(lab / "data/fold", (6, 5, 8), "jpeg", 10)
    backdate(lab.rglob("*"))
    (lab / "profile.yaml").write_text(json.dumps(profile))
    run("convert", "--profile", "profile.yaml")

    write_aloha(lab / "data/pour/episode_1.hdf5", 21, 10, "jpeg")
    backdate([lab / "data/pour/episode_1.hdf5"], RECORDED + 3600)
    profile["exclude"] = ["pour/episode_2.hdf5"]
    (lab / "profile.yaml").write_text(json.dumps(profile))
    run("convert", "--profile", "profile.yaml")
    backdate(lab.glob("out/store/*/shards/*"))  # Fingerprints hold nanoseconds, and tar does not.
    run("stats", "--profile", "profile.yaml")
    run("refill", "--profile", "profile.yaml", "--once")
    run("convert", "data/fold", "export", "--to", "lerobot")
    dataset = MixtureDataset(lab / "profile.yaml")
    dataset.sampler()
    (lab / "checkpoint.json").write_text(json.dumps(dataset.checkpoint(26)))


def backdate(files, time=RECORDED):
    for file in files:
        os.utime(file, (time, time))


def pack(name, write):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    LAB.mkdir()
    try:
        write(LAB)
        with tarfile.open(cases.HERE / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(LAB, ".", filter=anonymous)
    finally:
        shutil.rmtree(LAB)


def main():
    pack("recordings", write_recordings)
    pack("project", write_project)
    with tempfile.TemporaryDirectory() as scratch:
        lab = cases.unpack("recordings", Path(scratch, "recordings"))
        found = {name: case(lab) for name, case in cases.CASES.items()}
        for name, case in cases.PROJECT_CASES.items():
            found[f"project/{name}"] = case(cases.unpack("project", Path(scratch, name)))
        found["order/tree-store"] = cases.tree_store(lab, Path(scratch), partial(run_in, scratch))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in found.items()]
    (cases.HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
