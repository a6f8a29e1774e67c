"""A plain loop that fills a buffer as RDT's producer does.

It leaves out that script's padding, masks and locks, and so is faster than the original.
"""

import json
import os
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import JACO_RECIPE
from robofeed.images.frames import Array

RDT = "RDT's way"

_CHUNK, _WIDTH = 64, 128


def rdt_fill(source: Path, target: Path, count: int) -> tuple[float, float]:
    """Save decoded samples as an .npz and a .json each. Give the CPU seconds and bytes of one."""
    episodes, started = _tfds_episodes(source), time.process_time()
    target.mkdir()
    samples = (sample for steps in episodes for sample in _rdt_samples(steps))
    for number, sample in enumerate(islice(samples, count)):
        np.savez(target / f"{number}.npz", **sample)
        (target / f"{number}.json").write_text(json.dumps({"dataset": source.name}))
    written = list(target.glob("*.npz"))
    spent, size = time.process_time() - started, sum(map(os.path.getsize, written))
    return spent / len(written), size / len(written)


def _tfds_episodes(source: Path) -> Iterator[Any]:
    """Import TensorFlow now, and give episodes whose steps are decoded and stacked."""
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")
    tfds = import_module("tensorflow_datasets")
    cloud: Any = import_module("tensorflow_datasets.core.utils.gcs_utils")
    cloud._is_gcs_disabled = True
    episodes = tfds.builder_from_directory(source / "1.0.0").as_dataset(split="all")
    return (next(episode["steps"].batch(10**4).as_numpy_iterator()) for episode in episodes)


def _rdt_samples(steps: Any) -> Iterator[dict[str, Any]]:
    vectors = {name: _widened(_at(steps, key)).astype("f4") for name, key in JACO_RECIPE.items()}
    length = len(vectors["state"])
    for step in range(length):
        history = np.arange(step + 1 - _CHUNK, step + 1).clip(0)
        yield {
            "state": vectors["state"][history],
            "action": vectors["action"][np.arange(step, step + _CHUNK).clip(0, length - 1)],
            **{key: steps["observation"][key][history[-2:]] for key in ("image", "image_wrist")},
        }


def _at(steps: Any, key: str) -> Array:
    group, name = key.split("/")
    return np.asarray(steps[group][name])


def _widened(values: Array) -> Array:
    wide = np.zeros((*values.shape[:-1], _WIDTH))
    wide[..., : values.shape[-1]] = values
    return wide
