"""Argument parsing and result reporting for the demo's two trainers."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robofeed.demo import RESULT, describe_result
from robofeed.support.files import write_json


def start(description: str | None) -> tuple[int, Path]:
    """Return `--steps` and the run's folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=400)
    steps = parser.parse_args().steps
    if "ROBOFEED_RUN_DIR" not in os.environ:
        parser.error("start this through `robofeed train`")
    return steps, Path(os.environ["ROBOFEED_RUN_DIR"])


def report(folder: Path, result: Mapping[str, Any]) -> None:
    write_json(folder / RESULT, result)
    print(describe_result(result))
