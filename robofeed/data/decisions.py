"""The file of what a person has decided about episodes. `deciding.py` applies it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from robofeed.errors import UsageError, explain_os_error
from robofeed.support.config import ONE_OR_MORE, Settings, check_settings, read_yaml, text_as

VERSION = 1

_RANGE = re.compile(r"\s*(\d+)\s*[:-]\s*(\d*)\s*")
_EFFECTS = {"keep", "instruction", "cameras", "lag", "clock"}


def _ranges(given: Any) -> Any:
    """Accept one range for a list of them, and `12:180` for `[12, 180]`."""
    items = given if isinstance(given, list | tuple) else [given]
    items = [
        (found[1], found[2] or None) if (found := _RANGE.fullmatch(str(item))) else item
        for item in items
    ]
    if not items:
        raise ValueError("this keeps no step; say `drop: true` for that")
    return items if any(isinstance(item, list | tuple) for item in items) else [items]


class DecidedClock(Settings):
    """The clock of a bag whose steps a decision counts."""

    topic: str | None = None
    """The topic that had a message for each step."""
    rate: PositiveFloat | None = None
    """Or the steps a second."""
    start: int | None = None
    """With `rate`: the time of step 0, in nanoseconds."""


class Decision(Settings):
    """What to do with an episode. Steps are rows of its recording."""

    drop: bool | None = None
    """Leave it out. `false` records that it was looked at and kept."""
    keep: (
        Annotated[tuple[tuple[NonNegativeInt, PositiveInt | None], ...], BeforeValidator(_ranges)]
        | None
    ) = None
    """Ranges of steps, each without its end; an end of `null` is the recording's."""
    instruction: str | None = None
    """In place of the recorded one."""
    tags: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Words by which a profile selects episodes."""
    cameras: dict[str, str] = Field(default_factory=dict)
    """For a camera's name, the camera under which its frames really are."""
    lag: dict[str, int] = Field(default_factory=dict)
    """For a camera's name, how many steps its pictures trail: step t takes frame t + lag."""
    note: str = ""
    """Free text."""
    digest: Annotated[str, Field(pattern=r"^[0-9a-f]{4,32}$")] | None = None
    """The start of the recording's digest. If the recording has changed since, that is an error."""
    clock: Annotated[DecidedClock, text_as("topic")] | None = None

    @field_validator("keep")
    @classmethod
    def _check_ranges(cls, ranges: tuple[tuple[int, int | None], ...]) -> Any:
        ranges = tuple(sorted(ranges, key=lambda pair: pair[0]))
        for start, stop in ranges:
            if stop is not None and stop <= start:
                raise ValueError(f"[{start}, {stop}] holds no step, as a range leaves its end out")
        for (start, stop), (following, _) in pairwise(ranges):
            if stop is None or following < stop:
                raise ValueError(f"the ranges that start at {start} and at {following} overlap")
        return ranges

    @property
    def changes_length(self) -> bool:
        return bool(self.keep or any(self.lag.values()))

    def content(self) -> dict[str, Any]:
        """Give it as the file holds it."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def effects(self) -> dict[str, Any]:
        """Give the part that changes what is read from a kept episode."""
        return self.model_dump(mode="json", exclude_defaults=True, include=_EFFECTS)

    def under(self, other: Self) -> Self:
        """Merge with a decision that overrules this one. Tags add up."""
        given = {key: getattr(other, key) for key in other.content()}
        given["tags"] = tuple(dict.fromkeys((*self.tags, *other.tags)))
        return self.model_copy(update=given)


_Entry = Annotated[Decision, BeforeValidator(lambda given: given or {})]


class DecisionsFile(Settings):
    """What has been decided about episodes."""

    version: int = VERSION
    """Of this file's format."""
    episodes: dict[str, _Entry] = Field(default_factory=dict)
    """By an episode's id or file, alone or after its dataset's name. Patterns may be used."""


def load_decisions(file: Path, *, missing_ok: bool = False) -> dict[str, Decision]:
    """Read a file of decisions, by name and in the file's order."""
    if not file.is_file():
        if missing_ok:
            return {}
        raise UsageError(
            f"{file}: there is no such file of decisions.",
            fix="Check the path. `robofeed review` and `robofeed check --propose` make one.",
        )
    try:
        return dict(parse_decisions(file, file.read_bytes()))
    except OSError as error:
        raise explain_os_error(error, file) from error


@lru_cache(maxsize=4)  # Every dataset of a profile asks.
def parse_decisions(file: Path, data: bytes) -> Mapping[str, Decision]:
    content, tree = read_yaml(file, data, as_text=True)
    version = content.get("version") if isinstance(content, Mapping) else None
    if version not in (None, str(VERSION)):
        raise UsageError(
            f"{file}: its format is version {version}, and this robofeed reads version {VERSION}.",
            fix="Correct `version`, or upgrade robofeed.",
        )
    return check_settings(DecisionsFile, content or {}, str(file), tree).episodes
