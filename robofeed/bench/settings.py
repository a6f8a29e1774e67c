"""What a benchmark is asked for."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from robofeed.bench.formats import BENCH_FORMATS, OURS, BenchFormat
from robofeed.errors import UsageError, suggest

NUM_BATCHES, BATCH_SIZE, LOG_FREQUENCY, REPEATS = 1000, 16, 20, 3
MAX_SECONDS = 1.0
LEAST_SECONDS = 0.25
EPISODES = 16
READERS = ("all", OURS)

_COUNTS = ("episodes", "max_steps", "num_batches", "batch_size", "log_frequency", "repeats")
_OTHER_NAMES = {"lerobot": "hf"}


@dataclass(frozen=True)
class Settings:
    """It is checked when it is made, and so before any work starts."""

    path: str | None = None
    exp_dir: str | None = None
    formats: Sequence[str] = ()
    readers: str = "all"
    reader_python: Sequence[str] = ()
    episodes: int | None = None
    max_steps: int | None = None
    num_batches: int | None = None
    batch_size: int = BATCH_SIZE
    log_frequency: int | None = None
    max_seconds: float | None = None
    repeats: int = REPEATS
    seed: int = 0
    n_workers: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Pick the benchmark's settings out of a command's flags or a flow's parameters."""
        return cls(**{f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None})

    def __post_init__(self) -> None:
        for name in (*_COUNTS, "n_workers"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"--{name} is {value}.", fix="Give 1 or more.")
        if self.max_seconds is not None and not 0 < self.max_seconds < math.inf:
            raise UsageError(f"--max_seconds is {self.max_seconds}.", fix="Give more than 0.")
        if self.path is not None and self.exp_dir is not None:
            raise UsageError("Give a path or --exp_dir, not both.", fix="Leave one out.")
        if self.exp_dir is not None and (self.episodes or self.max_steps):
            raise UsageError(
                "Prepared folders are measured whole.", fix="Leave --episodes and --max_steps out."
            )
        known = [*(contender.folder for contender in BENCH_FORMATS), *_OTHER_NAMES]
        for name in self.formats:
            if name.lower() not in known:
                raise UsageError(f"There is no format '{name}' to time.", fix=suggest(name, known))
        if self.readers not in READERS:
            fix = suggest(self.readers, READERS)
            raise UsageError(f"There is no `--readers {self.readers}`.", fix=fix)
        for python in self.reader_python:
            if shutil.which(python) is None:
                raise UsageError(
                    f"{python}: there is no such program.",
                    fix="Give --reader_python the `bin/python` of an environment.",
                )

    @property
    def contenders(self) -> list[BenchFormat]:
        chosen = {_OTHER_NAMES.get(name.lower(), name.lower()) for name in self.formats}
        return [c for c in BENCH_FORMATS if not chosen or c.folder in chosen]

    @property
    def batches(self) -> int:
        return self.num_batches or NUM_BATCHES

    @property
    def batch_seconds(self) -> float | None:
        """The time limit for loading batches; none if their number was given."""
        counted = self.num_batches is not None or self.exp_dir is not None
        return self.max_seconds or (None if counted else MAX_SECONDS)

    @property
    def seconds(self) -> float:
        """When to stop each of the other measures."""
        return self.max_seconds or MAX_SECONDS

    @property
    def least_seconds(self) -> float:
        """The time after which a measure with enough batches may stop early."""
        return self.max_seconds or LEAST_SECONDS

    @property
    def log_every(self) -> int | None:
        return self.log_frequency or (None if self.batch_seconds else LOG_FREQUENCY)
