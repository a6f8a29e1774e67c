"""Spaces: state and action vector layouts that several robots share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from robofeed.errors import UsageError, suggest
from robofeed.support.config import SHIPPED, Settings, find_config, load_settings

PAD = "pad"
"""No shared space: samples are only padded to the widest dataset."""


class Space(Settings):
    """Named groups of dimensions, each as `[first, one past the last]`."""

    description: str = ""
    width: PositiveInt
    groups: dict[str, tuple[NonNegativeInt, PositiveInt]]

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        for name, (start, stop) in self.groups.items():
            if not start < stop <= self.width:
                raise ValueError(f"the group '{name}' does not lie within 0 to {self.width}")
        return self

    def locate(self, placed: Sequence[tuple[str, str | None, int]]) -> list[int]:
        """Return the dimensions occupied by pieces, each given as (key, place, width)."""
        dimensions: list[int] = []
        for key, place, width in placed:
            if place is None:
                raise UsageError(
                    f"The recipe does not say where '{key}' goes in the space.",
                    fix="Give each piece of the recipe a `place`, or use `space: pad`.",
                )
            indexed = re.fullmatch(r"(.+)\[(\d+)\]", place)
            group, skip = (indexed[1], int(indexed[2])) if indexed else (place, 0)
            if group not in self.groups:
                raise UsageError(
                    f"The recipe places '{key}' in '{group}', which the space lacks.",
                    fix=suggest(group, self.groups),
                )
            start, stop = self.groups[group]
            taken = range(start + skip, start + skip + width)
            if taken.stop > stop or not set(dimensions).isdisjoint(taken):
                raise UsageError(
                    f"The {width} value(s) of '{key}' overrun '{place}' or overlap another piece.",
                    fix="Correct its `columns` or its `place` in the recipe.",
                )
            dimensions += taken
        return dimensions


def load_space(space: str | Path | None, base: Path = Path()) -> Space | None:
    """Load a shipped space by name, or a YAML file."""
    if space is None or space == PAD:
        return None
    file = find_config(str(space), kind="space", shipped=SHIPPED / "spaces", base=base)
    return load_settings(Space, file)
