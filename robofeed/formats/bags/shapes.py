"""The structure of a message, described the same way for ROS, Protobuf and JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Number:
    dtype: str


@dataclass(frozen=True)
class Text:
    pass


@dataclass(frozen=True)
class Opaque:
    """A field that no array can hold."""

    cause: str


@dataclass(frozen=True)
class Sequence:
    item: "Shape"
    length: int | None = None
    """Where its type sets it. Its values then do not belong to a list of names."""


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, "Shape"]
    getter: Callable[[str], Callable[[Any], Any]]
    """Makes the function that takes a field from a decoded value."""


Shape = Number | Text | Opaque | Sequence | Record
