"""What each page takes its reader to have already.

A scene fills the working folder, and gives the names that the page's Python leaves to the reader.
Every page starts with ALOHA files in `data/towel` and the profile `our-arm`.
"""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from robofeed.cli import main
from tests.support import aloha, bags, hdf5_layouts, hub, lerobot, s3, step_lmdb, zarr
from tests.support.cards import card
from tests.support.fake_hardware import FakeRig
from tests.support.mixtures import compute_profile_stats

TOWEL = Path("data/towel")
CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
PROFILE = "root: data/towel\nbuffer: {num_chunks: 2, chunk_size: 16}\n"


def set_scene(page, request):
    aloha.write_dataset(TOWEL, (34, 33), cameras=CAMERAS)
    Path("our-arm.yaml").write_text(PROFILE)
    scene = SCENES.get(page.name)
    return (scene and scene(page, request)) or {}


def copies(*folders):
    def scene(page, request):
        for folder in folders:
            shutil.copytree(TOWEL, folder)
        request.getfixturevalue("monkeypatch").setenv("ROBOFEED_DATA", str(TOWEL.resolve()))

    return scene


def readme(page, request):
    aloha.write_dataset(Path("data/robots"))
    Path("train.py").write_text("open('trained', 'w').close()")


def quick_start(page, request):
    spoilt = np.full((33, 14), np.nan, np.float32)
    aloha.write_episode(TOWEL / "episode_2.hdf5", 2, 33, cameras=CAMERAS, action=spoilt)


def out_of_range(page, request):
    for number, value in enumerate((1, 9), 2):
        action = np.full((33, 14), value, np.float32)
        aloha.write_episode(TOWEL / f"episode_{number}.hdf5", number, 33, action=action)


def buffer(page, request):
    request.getfixturevalue("monkeypatch").setenv("ROBOFEED_PROFILE", "our-arm.yaml")


def finetune_statistics():
    aloha.write_dataset(Path("data/many"), [32] * 8)
    Path("finetune.yaml").write_text("root: data/many\nval_fraction: 0.3\n")
    compute_profile_stats("finetune.yaml")


def loading(page, request):
    import torch

    finetune_statistics()
    job = {"rank": 0, "world_size": 2, "batch_size": 4, "samples": 80, "resuming": False}
    return {**job, "model": torch.nn.Linear(1, 1)}


def statistics(page, request):
    finetune_statistics()
    shutil.copytree(TOWEL, "new-data")
    actions = np.zeros((2, 4, 14), np.float32)
    batch = {"action": actions, "action_dim_mask": np.ones((2, 14), bool)}
    return {"batch": batch, "prediction": actions}


def prepared_formats(page, request):
    shutil.copytree(TOWEL, "data/pick_cube")
    for name in ("bridge", "jaco_play"):
        shutil.copytree(TOWEL, f"mnt/exp/hdf5/{name}")
        assert main(["convert", str(TOWEL), f"mnt/exp/store/{name}"]) == 0


def bucket(page, request):
    s3.Bucket(request.getfixturevalue("s3_server"), "lab").upload(TOWEL, "recordings/towels")


def act(page, request):
    aloha.write_dataset(Path("data/my_task"), [3] * 50)


def step_keyed(page, request):
    episode = {**step_lmdb.episode(0, 60), "rgb": [card(0, 192, 320)] * 60}
    step_lmdb.write_episodes(Path("data/push"), [episode, episode])


def own_layout(page, request):
    widths = {"robot/joints": 6, "robot/gripper": 1, "command": 7}
    arrays = {f"day1/take_{n}/{key}": np.ones((5, w)) for n in (1, 2) for key, w in widths.items()}
    hdf5_layouts.write_file(Path("recordings/monday.h5"), arrays)


def franka(page, request):
    Path("franka.yaml").write_text(page.first("yaml").text)
    moving = np.linspace(0.1, 1, 5)[:, None] * np.ones(7)
    frames = np.stack([card(step) for step in range(5)])
    observed = {"joint_pos": moving, "pose": moving, "gripper_width": moving[:, 0]}
    arrays = {f"obs/{k}": v for k, v in {**observed, "front": frames, "hand": frames}.items()}
    hdf5_layouts.write_file(Path("data/cups/0.h5"), {**arrays, "success": np.ones(5, bool)})


def rig(page, request):
    fake = FakeRig(Path.cwd()).install(request.getfixturevalue("monkeypatch"))
    fake.add_can("can0")
    fake.add_gpu()
    return {"train": lambda: None}


def replay_buffer(page, request):
    zarr.write_buffer(Path("data/pusht.zarr"), lengths=(34, 33), rows=34)


def hub_dataset(page, request):
    request.addfinalizer((stack := ExitStack()).close)
    server = stack.enter_context(hub.running(Path("hf").resolve()))
    lerobot.write_dataset(Path("published"), (6, 5))
    server.commit("lab/cups", Path("published"), "main", "v1.0")


def folder_of_bags(page, request):
    bags.write_dataset(Path("bags"), ("ros1", "mcap"))


SCENES = {
    "docs/formats/bags.md": folder_of_bags,
    "docs/formats/zarr.md": replay_buffer,
    "docs/hub.md": hub_dataset,
    "docs/extending.md": out_of_range,
    "README.md": readme,
    "docs/buffer.md": buffer,
    "docs/comparing-formats.md": prepared_formats,
    "docs/formats/hdf5.md": own_layout,
    "docs/from-act.md": act,
    "docs/from-step-lmdb.md": step_keyed,
    "docs/hardware.md": rig,
    "docs/loading.md": loading,
    "docs/object-storage.md": bucket,
    "docs/quick-start.md": quick_start,
    "docs/recipes.md": franka,
    "docs/statistics.md": statistics,
    "docs/store.md": copies("recordings"),
    "docs/writers.md": copies("aloha", "monday", "tuesday"),
}
