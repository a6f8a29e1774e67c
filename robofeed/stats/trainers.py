"""Each trainer's statistics file: what it holds, by that trainer's conventions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robofeed.images.frames import Array
from robofeed.stats.options import absolute_dimensions
from robofeed.stats.results import Statistics, Summary
from robofeed.stats.summarise import StatsJob

_ACT_LEAST_STD = 0.01
_LEROBOT_LEVELS = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOMENTS = ("mean", "std", "min", "max")


@dataclass(frozen=True)
class Source:
    """The inputs of one dataset's entry in a trainer's file."""

    statistics: Statistics
    job: StatsJob
    """For a mixture, its last dataset's."""
    absolute: tuple[int, ...] = ()


@dataclass(frozen=True)
class Trainer:
    """A trainer's file, which holds either one entry or an entry under each dataset's name."""

    name: str
    file: str
    entry: Callable[[Source], dict[str, Any]]
    is_entry: Callable[[Any], bool]
    by_name: bool = False
    alone: bool = True


def _rdt(source: Source) -> dict[str, Any]:
    state = source.statistics.state
    # RDT divides the squared deviations by the count of values that are not zero.
    std = state.std * np.sqrt(state.count / np.maximum(state.above_tiny, 1))
    return {
        "dataset_name": source.statistics.name,
        "state_mean": state.mean.tolist(),
        "state_std": np.where(state.above_tiny, std, 0.0).tolist(),
        "state_min": state.min.tolist(),
        "state_max": state.max.tolist(),
    }


def _act(source: Source) -> dict[str, Array]:
    entry = {}
    for name, summary in (("action", source.statistics.action), ("qpos", source.statistics.state)):
        std = summary.std * np.sqrt(summary.count / np.maximum(summary.count - 1, 1))
        entry[f"{name}_mean"] = summary.mean.astype(np.float32)
        entry[f"{name}_std"] = np.maximum(std, _ACT_LEAST_STD).astype(np.float32)
    return {**entry, "example_qpos": source.job.last_episode().vectors("state").placed()}


def _openpi(source: Source) -> dict[str, Any]:
    series = {"state": source.statistics.state, "actions": source.statistics.action}
    levels = {"q01": 0.01, "q99": 0.99}
    return {"norm_stats": {k: _lists(s, ("mean", "std"), levels) for k, s in series.items()}}


def _lerobot(source: Source) -> dict[str, Any]:
    statistics, entry = source.statistics, {}

    def feature(summary: Summary, shape: tuple[int, ...] = ()) -> dict[str, Any]:
        lists = _lists(summary, _MOMENTS, _LEROBOT_LEVELS)
        if len(shape) > 1 and math.prod(shape) == len(summary.mean) and min(shape) > 0:
            lists = {name: np.reshape(values, shape).tolist() for name, values in lists.items()}
        return {**lists, "count": [int(summary.count.max())]}

    recorded = source.job.last_episode().recording.arrays if statistics.arrays else {}
    for key, summary in statistics.arrays.items():
        entry[key.replace("/", ".")] = feature(summary, recorded[key].shape[1:])
    for field, key in (("state", "observation.state"), ("action", "action")):
        if field in statistics.series:
            entry[key] = feature(statistics.series[field])
    for role, image in statistics.about.get("images", {}).items():
        channels = {name: image[name] for name in _MOMENTS}
        channels |= {name: image["quantiles"][repr(q)] for name, q in _LEROBOT_LEVELS.items()}
        own = statistics.about["format"] == "lerobot"
        entry[image["key"] if own else f"observation.images.{role.replace('/', '.')}"] = {
            **{name: [[[value]] for value in values] for name, values in channels.items()},
            "count": [image["frames"]],
        }
    return entry


def _openvla(source: Source) -> dict[str, Any]:
    entry = _open_x(source, {"q01": 0.01, "q99": 0.99})
    zeros = [0.0] * len(entry["action"]["mean"])
    return {"proprio": dict.fromkeys((*_MOMENTS, "q01", "q99"), zeros), **entry}


def _octo(source: Source) -> dict[str, Any]:
    return _open_x(source, {"p01": 0.01, "p99": 0.99})


def _open_x(source: Source, levels: Mapping[str, float]) -> dict[str, Any]:
    statistics = source.statistics
    entry: dict[str, Any] = {"action": _lists(statistics.action, _MOMENTS, levels)}
    if source.absolute:
        width = len(statistics.action.mean)
        spared = absolute_dimensions(source.absolute, width)
        entry["action"]["mask"] = [dimension not in spared for dimension in range(width)]
    if "state" in statistics.series:
        entry["proprio"] = _lists(statistics.state, _MOMENTS, levels)
    return {**entry, "num_transitions": statistics.steps, "num_trajectories": statistics.episodes}


def _lists(
    summary: Summary, moments: tuple[str, ...], levels: Mapping[str, float]
) -> dict[str, Any]:
    lists = {name: getattr(summary, name).tolist() for name in moments}
    return lists | {name: summary.quantile(level).tolist() for name, level in levels.items()}


def _has(content: Any, *keys: str) -> bool:
    return isinstance(content, dict) and all(key in content for key in keys)


def _is_lerobot(content: Any) -> bool:
    return _has(content) and all(_has(feature, *_MOMENTS) for feature in content.values())


def _is_open_x(level: str) -> Callable[[Any], bool]:
    return lambda entry: _has(entry, "action", "num_transitions") and _has(entry["action"], level)


TRAINERS = {
    trainer.name: trainer
    for trainer in (
        Trainer(
            "rdt",
            "dataset_stat.json",
            _rdt,
            lambda entry: _has(entry, "state_mean", "state_std"),
            by_name=True,
            alone=False,
        ),
        Trainer("act", "dataset_stats.pkl", _act, lambda e: _has(e, "qpos_mean", "action_mean")),
        Trainer("openpi", "norm_stats.json", _openpi, lambda entry: _has(entry, "norm_stats")),
        Trainer("lerobot", "stats.json", _lerobot, _is_lerobot),
        Trainer(
            "openvla",
            "dataset_statistics.json",
            _openvla,
            _is_open_x("q01"),
            by_name=True,
            alone=False,
        ),
        Trainer("octo", "dataset_statistics.json", _octo, _is_open_x("p01"), by_name=True),
    )
}
