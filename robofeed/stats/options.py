"""What statistics are asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from robofeed.errors import UsageError

GRID = (0.001, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.999)
"""The quantiles that every result holds."""

EVERY_ARRAY = "*"


@dataclass(frozen=True)
class Options:
    """`compute_stats` describes each of these."""

    arrays: tuple[str, ...] = ()
    quantiles: tuple[float, ...] = ()
    delta: bool = False
    absolute: tuple[int, ...] = ()
    horizon: int = 1
    images: bool = False
    max_episodes: int | None = None
    seed: int = 0
    on_error: Literal["fail", "skip"] = "fail"

    def __post_init__(self) -> None:
        check_quantiles(self.quantiles)
        if self.horizon < 1 or (self.max_episodes is not None and self.max_episodes < 1):
            raise UsageError("`horizon` and `max_episodes` are at least 1.", fix="Raise the value.")
        if not 0 <= self.seed < 2**64:
            raise UsageError(f"`seed` cannot be {self.seed}.", fix="Give one from 0 to 2**64 - 1.")
        if self.on_error not in ("fail", "skip"):
            raise UsageError(f"`on_error` cannot be '{self.on_error}'.", fix="Give fail or skip.")
        if self.absolute and not self.delta:
            raise UsageError(
                "`absolute` names the dimensions that `delta` leaves alone, but `delta` is off.",
                fix="Ask for `delta` too.",
            )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Take the options from among a flow's parameters or a command's flags."""
        chosen = {name: given[name] for name in cls.__dataclass_fields__ if given[name] is not None}
        tuples = {name: tuple(value) for name, value in chosen.items() if isinstance(value, list)}
        return cls(**{**chosen, **tuples})

    def record(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items()}


def absolute_dimensions(absolute: Sequence[int], width: int) -> set[int]:
    """Turn negative dimensions into positive ones, and refuse those out of range."""
    if outside := [dimension for dimension in absolute if not -width <= dimension < width]:
        raise UsageError(
            f"The action has {width} dimensions, and so no dimension {outside[0]}.",
            fix="Correct `absolute`, which counts from 0.",
        )
    return {dimension % width for dimension in absolute}


def check_quantiles(quantiles: tuple[float, ...]) -> None:
    for quantile in quantiles:
        if not 0 <= quantile <= 1:
            raise UsageError(
                f"There is no quantile {quantile:g}.", fix="Give it from 0 to 1, such as 0.99."
            )
