"""`meta.stats`: of the values that the items hold, by the code that writes a LeRobot export's."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from robofeed.compat.lerobot.features import is_depth
from robofeed.compat.lerobot.segments import Segments
from robofeed.convert.inheriting import read_meta
from robofeed.errors import DataError
from robofeed.formats.lerobot import writer_stats as stats
from robofeed.formats.lerobot.recording import ACTION
from robofeed.images.frames import Array
from robofeed.support.sources import reading
from robofeed.support.workers import retry_part

_BLOCK_STEPS = 4096
_PICTURED_SEGMENTS = 32


def recorded_statistics(segments: Segments) -> dict[str, stats.Stats] | None:
    """Read `meta/stats.json`, if the source is a whole LeRobot dataset that has one."""
    source = segments.source
    if not source.as_recorded or not (file := read_meta(source.tables[0]).stats):
        return None
    with reading(file):
        try:
            return {key: dict(entry) for key, entry in json.loads(file.read_bytes()).items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise DataError(
                f"{file.path}: this is not as LeRobot writes it ({error}).",
                fix="Copy it again from the dataset's source, or open the data with a profile.",
            ) from None


def compute_statistics(segments: Segments) -> dict[str, stats.Stats]:
    """Count each step once. Cameras are summarised from a few frames of evenly spaced episodes."""
    moments: dict[str, stats.Stats] = {}
    sampled: dict[str, list[Array]] = defaultdict(list)
    rng, total = np.random.default_rng(0), int(segments.borders[-1])
    for block in _blocks(segments):
        for key, values in retry_part(partial(_numbers, segments, *block)).items():
            rows = values[:, None] if values.ndim == 1 else values
            earlier = [moments[key]] if key in moments else []
            moments[key] = stats.pooled([*earlier, stats.moments(rows)])
            values_a_step = len(rows) // len(block[1]) * math.prod(rows.shape[1:])
            share = stats.MOST_QUANTILE_VALUES / (total * values_a_step)
            sampled[key].append(rows[rng.random(len(rows)) < share])
    found = {key: own | stats.quantiles_of_pieces(sampled[key]) for key, own in moments.items()}
    for key, feature in segments.survey.features.items():
        if feature.origin == "camera":
            found[key] = _of_camera(segments, key, is_depth(feature.description))
    return found


def _blocks(segments: Segments) -> Iterator[tuple[int, Array]]:
    for number, segment in enumerate(segments.survey.segments):
        for start in range(0, len(segment.steps), _BLOCK_STEPS):
            yield number, np.arange(start, min(start + _BLOCK_STEPS, len(segment.steps)))


def _numbers(segments: Segments, number: int, steps: Array) -> dict[str, Array]:
    columns = segments.columns(number, steps)
    if (episode := segments.steps(number)).is_relative:
        within = segments.survey.segments[number].steps
        windows = episode.action_windows(within.start + steps, within.stop)
        columns[ACTION] = windows.reshape(-1, windows.shape[-1])
    return {key: values for key, values in columns.items() if values.dtype != object}


def _of_camera(segments: Segments, key: str, depth: bool) -> stats.Stats:
    numbers = np.unique(np.linspace(0, len(segments) - 1, _PICTURED_SEGMENTS).astype(int))
    places = [
        (number, step)
        for number in numbers.tolist()
        for step in sorted(stats.sampled_steps(len(segments.survey.segments[number].steps)))
    ]
    frames = (segments.frames(number, key, np.array([step]))[0] for number, step in places)
    if depth:
        return stats.of_depth(frames, 1)
    return stats.of_colours(stats.colour_shares(frames), len(places))
