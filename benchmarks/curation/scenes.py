"""Random scenes, filmed by fixed cameras and by cameras on the wrists."""

import cmath
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

import av
import numpy as np
import simplejpeg
from PIL import Image, ImageDraw

from benchmarks.curation.robots import Rng, Robot
from robofeed.images.frames import Array

_WORLD = 384
"""Pixels across the table, which is 4 arm's lengths wide."""


@dataclass(frozen=True)
class View:
    name: str
    arm: int | None
    """The arm that carries it, if any."""
    centre: tuple[float, float]
    turn: float
    span: float


@dataclass(frozen=True)
class Scene:
    table: Image.Image
    views: tuple[View, ...]
    size: tuple[int, int]
    grain: float
    light_spread: float
    flicker: float
    codec: str
    arm_colour: tuple[int, ...]

    @classmethod
    def draw(cls, rng: Rng, robot: Robot) -> "Scene":
        views = [
            View(
                name, None, tuple(rng.normal(0, 0.15, 2)), rng.uniform(0, 6.3), rng.uniform(2.2, 3)
            )
            for name in ("cam_high", "cam_side")[: rng.choice([1, 1, 2])]
        ]
        span = rng.uniform(0.6, 1.2)
        if len(views) == 1 or rng.random() < 0.5:
            names = ("cam_wrist",) if len(robot.home) == 1 else ("cam_left", "cam_right")
            views += [View(name, arm, (0, 0), 0, span) for arm, name in enumerate(names)]
        return cls(
            _table(rng),
            tuple(views),
            ((48, 48), (64, 48), (64, 64), (96, 72))[rng.integers(4)],
            grain=rng.choice([0, 1.5, 3, 6]),
            light_spread=rng.choice([0, 0.03, 0.1]),
            flicker=rng.choice([0, 0, 0.01]),
            codec=str(rng.choice(["jpeg", "jpeg", "h264"])),
            arm_colour=tuple(rng.integers(0, 256, 3).tolist()),
        )

    def film(self, rng: Rng, poses: Array, views: tuple[View, ...]) -> dict[str, list[bytes]]:
        """Render an episode. Its objects lie elsewhere, and its light differs."""
        table = self.table.copy()
        for colour in ("red", "blue", "yellow"):
            x, y = rng.uniform(0.3, 0.7, 2) * _WORLD
            ImageDraw.Draw(table).ellipse((x - 7, y - 7, x + 7, y + 7), colour)
        light = rng.lognormal(0, self.light_spread) * rng.lognormal(0, self.flicker, len(poses))
        width, height = self.size
        grain = rng.normal(0, self.grain, (height + 64, width + 64, 3)).astype("f4")
        films = {}
        for view in views:
            frames, places = [], rng.integers(64, size=(len(poses), 2)).tolist()
            images = self._render(table, view, poses)
            for image, gain, (y, x) in zip(images, light.astype("f4"), places, strict=True):
                pixels = np.asarray(image) * gain + grain[y : y + height, x : x + width]
                frames.append(pixels.clip(0, 255, pixels).astype("u1"))
            quality = 95 if self.codec == "h264" else 80
            frames = _through_video(frames) if self.codec == "h264" else frames
            films[view.name] = [simplejpeg.encode_jpeg(frame, quality) for frame in frames]
        return films

    def _render(self, table: Image.Image, view: View, poses: Array) -> Iterator[Image.Image]:
        middle, last = complex(*self.size) / 2, None
        for arms, grips in zip(_joints(poses).tolist(), poses[..., -1].tolist(), strict=True):
            centre, step = complex(*view.centre), cmath.rect(view.span / self.size[0], view.turn)
            if view.arm is not None:
                wrist, hand = arms[view.arm][-2:]
                centre, step = hand + centre, step * (hand - wrist) / abs(hand - wrist)
            a, b = step * _WORLD / 4, (centre - middle * step + 2 + 2j) * _WORLD / 4
            if (matrix := (a.real, -a.imag, b.real, a.imag, a.real, b.imag)) != last:
                smoothly, last = Image.Resampling.BILINEAR, matrix
                background = table.transform(self.size, Image.Transform.AFFINE, matrix, smoothly)
            draw = ImageDraw.Draw(image := background.copy())
            thick = max(2, round(0.09 / abs(step)))
            for arm, grip in zip(arms, grips, strict=True):
                points = [(point - centre) / step + middle for point in arm]
                draw.line([(p.real, p.imag) for p in points], self.arm_colour, thick)
                ahead = (points[-1] - points[-2]) / abs(points[-1] - points[-2]) / abs(step)
                for side in (1j, -1j):
                    tip = points[-1] + ahead * (0.12 + side * 0.09 * grip)
                    finger = points[-1].real, points[-1].imag, tip.real, tip.imag
                    draw.line(finger, (255, 255, 255), max(1, thick // 3))
            yield image


def _joints(poses: Array) -> Array:
    """Place each joint in the plane, as complex numbers [steps, arms, joints + 1]."""
    _, arms, count = poses[..., :-1].shape
    lengths = 0.75 ** np.arange(count)
    links = lengths / lengths.sum() * np.exp(1j * (np.cumsum(poses[..., :-1], axis=2) + np.pi / 2))
    bases = (np.arange(arms) - (arms - 1) / 2) * 0.9 - 0.45j
    return np.asarray(np.pad(np.cumsum(links, axis=2), ((0, 0), (0, 0), (1, 0))) + bases[:, None])


def _table(rng: Rng) -> Image.Image:
    """Paint a surface with a natural spectrum, faint or strong, with some things on it."""
    frequency = np.hypot(np.fft.fftfreq(_WORLD)[:, None], np.fft.rfftfreq(_WORLD))
    spectra = np.fft.rfft2(rng.normal(size=(4, _WORLD, _WORLD)))
    fields = np.fft.irfft2(spectra / (frequency + 0.01) ** rng.uniform(1, 2.2))
    fields = (fields / fields.std() * rng.choice([5, 15, 30])).transpose(1, 2, 0)
    pixels = rng.uniform(70, 170, 3) + fields[..., :1] + 0.4 * fields[..., 1:]
    table = Image.fromarray(pixels.clip(0, 255).astype("u1"))
    for _ in range(rng.choice([3, 10, 30])):
        corner = rng.uniform(0, _WORLD, 2)
        box = [*corner, *(corner + rng.uniform(10, 60, 2))]
        ImageDraw.Draw(table).rectangle(box, tuple(rng.integers(0, 256, 3).tolist()))
    return table


def _through_video(frames: list[Array]) -> list[Array]:
    """Encode as H.264 and decode again, for its blocks and the jolts at its key frames."""
    with av.open(video := BytesIO(), "w", "mp4") as container:
        options = {"crf": "26", "g": "12", "preset": "superfast", "threads": "1"}
        stream = container.add_stream("libx264", 30, options)
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    with av.open(BytesIO(video.getvalue()), "r") as played:
        return [np.ascontiguousarray(f.to_ndarray(format="rgb24")) for f in played.decode(video=0)]
