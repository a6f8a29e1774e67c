"""The demo's task: a two-joint planar arm reaches for a ball seen only by camera."""

from collections.abc import Iterator
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from robofeed.demo.writers import DemoEpisode
from robofeed.images.frames import Array

SIZE = 48

_LINKS = (0.5, 0.4)
_JOINT_RANGES = np.array([(-0.2, 2.0), (0.5, 2.0)])
_GAIN = 0.05
_OVERSAMPLING = 3
_INSTRUCTION = "reach the red ball"


def takes(count: int, seed: int, *, swap_channels: bool = False) -> Iterator[DemoEpisode]:
    """Yield episodes. The state is the joint angles, and the action their change.

    With `swap_channels` the JPEGs hold BGR, as those of ALOHA's recorders do.
    """
    rng = np.random.default_rng(seed)
    for _ in range(count):
        joints, goal = rng.uniform(_JOINT_RANGES[:, 0], _JOINT_RANGES[:, 1], size=(2, 2))
        states, actions = [], []
        for _ in range(rng.integers(32, 45)):
            states.append(joints)
            actions.append(_GAIN * (goal - joints))
            joints = joints + actions[-1] + rng.normal(0, 0.01, 2)
        views = [_views(state, arm_points(goal)[-1]) for state in states]
        frames = {name: [_jpeg(view[name], swap_channels) for view in views] for name in views[0]}
        yield DemoEpisode(np.array(states, "f4"), np.array(actions, "f4"), frames, _INSTRUCTION)


def arm_points(joints: Array) -> Array:
    """Return the positions of base, elbow and hand."""
    angles = np.cumsum(joints)
    links = np.array(_LINKS)[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.vstack([(0, 0), np.cumsum(links, axis=0)])


def _views(joints: Array, ball: Array) -> dict[str, Image.Image]:
    points = arm_points(joints)
    return {
        "cam_high": _render(points, ball, centre=np.array([0, 0.35]), span=2.0),
        "cam_wrist": _render(points, ball, centre=points[-1], span=1.0),
    }


def _render(points: Array, ball: Array, centre: Array, span: float) -> Image.Image:
    side = SIZE * _OVERSAMPLING
    image = Image.new("RGB", (side, side), (60, 64, 72))
    draw, scale = ImageDraw.Draw(image), side / span
    *arm, target = ((np.vstack([points, ball]) - centre) * (scale, -scale) + side / 2).tolist()
    draw.line([tuple(point) for point in arm], (150, 170, 200), round(0.06 * scale), "curve")
    for (x, y), radius, colour in ((target, 0.09, (235, 40, 40)), (arm[-1], 0.04, (40, 220, 90))):
        reach = radius * scale
        draw.ellipse((x - reach, y - reach, x + reach, y + reach), colour)
    return image.reduce(_OVERSAMPLING)


def _jpeg(image: Image.Image, swap_channels: bool) -> bytes:
    encoded = BytesIO()
    stored = Image.merge("RGB", image.split()[::-1]) if swap_channels else image
    stored.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
