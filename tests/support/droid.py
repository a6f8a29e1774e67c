"""An episode as DROID's recorder and its post-processing leave it."""

import cv2
import numpy as np

from tests.support.cards import card
from tests.support.hdf5_layouts import write_file, write_json

OFFSETS = {"wrist_image_left": 0, "exterior_image_1_left": 10, "exterior_image_2_left": 20}
"""What each camera's card shows at step 0."""


def write_episode(folder, rows=8, missing=1, serials=("17", "29", "23")):
    """Its videos lack the last `missing` frames, as the published ones lack one."""
    rng = np.random.default_rng(rows)
    arrays = {
        "observation/robot_state/joint_positions": rng.random((rows, 7)),
        "observation/robot_state/gripper_position": rng.random(rows),
        "action/joint_velocity": rng.random((rows, 7)),
        "action/gripper_position": rng.random(rows),
    }
    (videos := folder / "recordings" / "MP4").mkdir(parents=True)
    for serial, offset in zip(serials, OFFSETS.values(), strict=True):
        arrays[f"observation/camera_type/{serial}"] = np.full(rows, int(offset > 0))
        size, codec = card(0).shape[1::-1], cv2.VideoWriter_fourcc(*"mp4v")
        video = cv2.VideoWriter(str(videos / f"{serial}.mp4"), codec, 60, size)
        for row in range(rows - missing):
            video.write(card(offset + row)[..., ::-1].copy())
        video.release()
    keys = ("wrist_cam_serial", "ext1_cam_serial", "ext2_cam_serial")
    write_json(folder / "metadata_lab+1.json", dict(zip(keys, serials, strict=True)))
    return write_file(folder / "trajectory.h5", arrays, {"/": {"current_task": "Close the lid"}})
