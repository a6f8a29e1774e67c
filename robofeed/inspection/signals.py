"""Find the arrays that show how a robot moved, with or without a recipe."""

import math
import re

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import Field
from robofeed.formats.base import ArrayInfo, Recording
from robofeed.formats.keys import joined_keys

_WIDEST = 128
_CLOCK = re.compile(
    r"(^|[/._])(time_?stamps?|stamps?|times?|ts?(?=_))"
    r"([._]?([mun]?s(ecs?)?|(milli|micro|nano)?(s|sec|secs|seconds)))?($|/)",
    re.I,
)


def source_keys(episode: EpisodeReader, field: Field) -> list[str]:
    """Give the keys that a field is made of: the recipe's, or else the layout's, if it has one."""
    if pieces := getattr(episode.recipe, field):
        return list(dict.fromkeys(piece.key for piece in pieces))
    conventional: str | None = getattr(episode.recording.conventions, field)
    return [conventional] if conventional else []


def recorded_keys(episode: EpisodeReader, field: Field) -> list[str]:
    """Like `source_keys`, but spell out the arrays that a reader joins under one key."""
    has_array, keys = episode.recording.has_array, source_keys(episode, field)
    spelt = [joined_keys(key) if all(map(has_array, joined_keys(key))) else [key] for key in keys]
    return [key for pieces in spelt for key in pieces]


def has_field(episode: EpisodeReader, field: Field) -> bool:
    keys = source_keys(episode, field)
    return bool(keys) and all(map(episode.recording.has_array, keys))


def has_step_rows(recording: Recording, rows: int) -> bool:
    return 0 <= rows - recording.steps <= recording.conventions.trailing_row


def is_clock(key: str) -> bool:
    return _CLOCK.search(key) is not None


def vector_keys(recording: Recording, types: tuple[str, ...] = ("float",)) -> list[str]:
    """Give the arrays that hold a few numbers for each step, whose type's name starts so."""
    arrays = recording.arrays.items()
    return [k for k, i in arrays if i.dtype.startswith(types) and _is_vector(recording, k, i)]


def _is_vector(recording: Recording, key: str, info: ArrayInfo) -> bool:
    if not info.shape or not has_step_rows(recording, info.shape[0]):
        return False
    narrow = 0 < abs(math.prod(info.shape[1:])) <= _WIDEST
    return narrow and not is_clock(key)
