"""Per-channel statistics of a seeded sample of frames."""

import logging
from functools import partial
from typing import Any

import numpy as np

from robofeed.data.loop import visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import Selection, select
from robofeed.data.table import EpisodeTable
from robofeed.images.frames import Array
from robofeed.stats.options import GRID, Options
from robofeed.support.files import hash_text
from robofeed.support.workers import count_workers

EPISODES = 100
FRAMES = 500
"""A camera's sample has about this many frames, from at most `EPISODES` episodes."""

_log = logging.getLogger(__name__)


def summarise_images(
    table: EpisodeTable, options: Options, n_workers: int | None
) -> dict[str, Any]:
    """Give each colour camera's statistics for red, green and blue, on a scale from 0 to 1."""
    sample = select(table, Selection(max_episodes=EPISODES, seed=options.seed), n_workers)
    work = partial(_count_levels, frames=-(-FRAMES // len(sample)), seed=options.seed)
    cameras: dict[str, tuple[str, int, Array]] = {}
    for _, outcome, fault, _ in visit(sample, work, count_workers(n_workers)):
        if fault and options.on_error == "fail":
            raise fault
        if fault:
            _log.warning("Left out of the images' statistics: %s", fault.message)
        for role, (key, frames, levels) in (outcome or {}).items():
            _, before, total = cameras.get(role, (key, 0, np.zeros_like(levels)))
            cameras[role] = key, before + frames, total + levels
    return {role: _describe(*counted) for role, counted in sorted(cameras.items())}


def _count_levels(
    episode: EpisodeReader, frames: int, seed: int
) -> dict[str, tuple[str, int, Array]]:
    rng = np.random.default_rng(hash_text(episode.id, seed))
    steps = np.sort(rng.choice(len(episode), min(frames, len(episode)), replace=False))
    counted = {}
    for role, camera in episode.roles.items():
        if not camera.depth:
            levels = np.zeros((3, 256), np.int64)
            for step in steps:
                pixels = episode.frame(role, step)
                levels += [np.bincount(pixels[..., c].ravel(), minlength=256) for c in range(3)]
            counted[role] = camera.key, len(steps), levels
    return counted


def _describe(key: str, frames: int, levels: Array) -> dict[str, Any]:
    scale, running = np.arange(256) / 255, levels.cumsum(axis=1)
    pixels = running[0, -1]
    mean = levels @ scale / pixels
    variance = (levels * (scale - mean[:, None]) ** 2).sum(axis=1) / pixels

    def level_at(share: float) -> list[float]:
        return [scale[np.searchsorted(channel, max(share * pixels, 1))] for channel in running]

    return {
        "key": key,
        "frames": frames,
        "mean": mean.tolist(),
        "std": np.sqrt(variance).tolist(),
        "min": level_at(0),
        "max": level_at(1),
        "quantiles": {repr(share): level_at(share) for share in GRID},
    }
