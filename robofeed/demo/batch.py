"""A new batch of pick-and-place demonstrations with faults planted in it, for `review` to show."""

from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from robofeed.demo.reach import arm_points
from robofeed.demo.writers import DemoEpisode
from robofeed.images.frames import Array

EPISODES = 16
PLANTED = {2: "idle_start", 5: "camera_swap", 7: "pause", 10: "unusual", 13: "near_duplicate"}
"""By episode, the kind of finding that its fault should give."""

_HZ = 15
_NAMES = ("shoulder", "elbow", "gripper")
_TWIN = 3
_SIZE = (240, 180)
_OVERSAMPLING = 2
_BALLS = {"red": "#e0483e", "blue": "#3d7be0"}
_HOME, _BALL, _BOWL = (1.0, 1.9), (0.15, 0.9), (1.95, 0.85)
"""As joint angles."""


def faulty_batch() -> Iterator[DemoEpisode]:
    """Yield episodes whose state is the joints, and whose action is their next target."""
    rng = np.random.default_rng(0)
    paths = [_demonstration(rng) for _ in range(EPISODES)]
    for number, path in enumerate(paths):
        fault, colour = PLANTED.get(number), list(_BALLS)[number % 2]
        path = paths[_TWIN][3:] if fault == "near_duplicate" else _spoilt(path, fault)
        targets = np.vstack([path[1:, :3], path[-1:, :3]])
        state = path[:, :3] + rng.normal(0, 0.001, targets.shape)
        high = [_render(row, colour, np.array([0, 0.38]), 2.1) for row in path]
        wrist = [_render(row, colour, arm_points(row[:2])[-1], 0.8) for row in path]
        cameras = (wrist, high) if fault == "camera_swap" else (high, wrist)
        frames = dict(zip(("cam_high", "cam_wrist"), cameras, strict=True))
        instruction = f"put the {colour} ball in the bowl"
        yield DemoEpisode(
            state.astype("f4"), targets.astype("f4"), frames, instruction, _NAMES, _HZ
        )


def _demonstration(rng: np.random.Generator) -> Array:
    """Give each step's shoulder, elbow and gripper, then the ball's place and the bowl's."""
    home, ball, bowl = np.array([_HOME, _BALL, _BOWL]) + rng.uniform(-0.15, 0.15, (3, 2))
    poses = np.array([(*home, 1), (*ball, 1), (*ball, 0), (*bowl, 0), (*bowl, 1), (*home, 1)])
    lengths = (np.array([16, 5, 24, 5, 14]) * rng.uniform(0.85, 1.2, 5)).astype(int)
    moves = []
    for (start, end), length in zip(pairwise(poses), lengths, strict=True):
        share = np.arange(1, length + 1)[:, None] / length
        moves.append(start + (end - start) * share**2 * (3 - 2 * share))
    joints = np.vstack(moves)
    held = np.arange(len(joints)).clip(lengths[0] - 1, lengths[:3].sum() - 1)
    places = np.array([arm_points(pose[:2])[-1] for pose in joints[held]])
    return np.hstack([joints, places, np.broadcast_to(places[-1], places.shape)])


def _spoilt(path: Array, fault: str | None) -> Array:
    repeats = np.ones(len(path), int)
    if fault == "idle_start":
        repeats[0] = 3 * _HZ
    elif fault == "pause":
        repeats[len(path) // 2] = 3 * _HZ
    elif fault == "unusual":  # The recording stopped while the ball was on its way.
        repeats[len(path) * 9 // 20 :] = 0
    return path.repeat(repeats, axis=0)


def _render(row: Array, colour: str, centre: Array, span: float) -> bytes:
    size = np.array(_SIZE) * _OVERSAMPLING
    image = Image.new("RGB", tuple(size.tolist()), "#d9cfbd")
    draw, scale = ImageDraw.Draw(image), size[0] / span

    def line(points: Array, fill: str, width: float) -> None:
        placed = (points - centre) * (scale, -scale) + size / 2
        draw.line(placed.ravel().tolist(), fill, max(1, round(width * scale)))

    def disc(point: Array, fill: str, radius: float) -> None:
        middle = (point - centre) * (scale, -scale) + size / 2
        draw.ellipse([*(middle - radius * scale), *(middle + radius * scale)], fill)

    for at in np.arange(-1.5, 1.5, 0.25):
        line(np.array([(at, -1), (at, 2)]), "#c8bda8", 0.008)
        line(np.array([(-2, at), (2, at)]), "#c8bda8", 0.008)
    disc(row[5:], "#5f8f76", 0.16)
    disc(row[5:], "#a9cdb9", 0.125)
    disc(row[3:5], _BALLS[colour], 0.055)
    base, elbow, hand = arm_points(row[:2])
    ahead = (hand - elbow) / np.linalg.norm(hand - elbow)
    wrist, aside = hand - 0.09 * ahead, ahead[::-1] * (1, -1) * (0.065 + 0.04 * row[2])
    disc(base, "#39404d", 0.13)
    line(np.array([base, elbow, wrist]), "#f4f5f7", 0.075)
    for joint in (base, elbow):
        disc(joint, "#f0902b", 0.052)
    fingers = [
        hand + aside + 0.04 * ahead,
        wrist + aside,
        wrist - aside,
        hand - aside + 0.04 * ahead,
    ]
    line(np.array(fingers), "#39404d", 0.028)
    encoded = BytesIO()
    # As BGR, which is how ALOHA's recorders write their JPEGs.
    Image.merge("RGB", image.reduce(_OVERSAMPLING).split()[::-1]).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
