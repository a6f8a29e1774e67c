"""The small helpers that ACT's trainers import. `robofeed.compat.act` has them too."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robofeed.errors import require
from robofeed.support import pickles

__all__ = [
    "compute_dict_mean",
    "detach_dict",
    "get_pkl_info",
    "pretty_print_dict",
    "replace_timestamp",
    "set_seed",
]

_STAMP_LENGTH = len("20240131-235959")


def set_seed(seed: int) -> None:
    """Seed the global generators of torch and NumPy."""
    require("torch", extra="torch").manual_seed(seed)
    np.random.seed(seed)


def compute_dict_mean(epoch_dicts: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Average the dicts' values under each key of the first."""
    return {key: sum(d[key] for d in epoch_dicts) / len(epoch_dicts) for key in epoch_dicts[0]}


def detach_dict(d: Mapping[Any, Any]) -> dict[Any, Any]:
    """Give a new dict of the tensors, detached from the autograd graph."""
    return {key: value.detach() for key, value in d.items()}


def replace_timestamp(input_str: str, time_stamp: str) -> str:
    """Put a stamp, or the local time for `"now"`, in place of every `YYYYMMDD-HHMMSS`."""
    stamp = time.strftime("%Y%m%d-%H%M%S") if time_stamp == "now" else time_stamp
    if len(stamp) != _STAMP_LENGTH:
        raise ValueError(f"{time_stamp!r} is neither 'now' nor a stamp such as '20240131-235959'.")
    return re.sub(r"\d{8}-\d{6}", lambda _: stamp, input_str)


def get_pkl_info(path: str | Path) -> Any:
    """Load a pickle of plain values, arrays and tensors. Tensors come back as NumPy arrays."""
    return pickles.load_file(path)


def pretty_print_dict(dictionary: Mapping[Any, Any], indent: int = 0) -> None:
    """Print a key a line, with the keys of a nested dict four spaces further in."""
    for key, value in dictionary.items():
        nested = isinstance(value, dict)
        print(f"{' ' * indent}{key}:" if nested else f"{' ' * indent}{key}: {value}")
        if nested:
            pretty_print_dict(value, indent + 4)
