"""Match the names of episodes against the patterns of an `include` or an `exclude`."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

_WILD = re.compile(r"[*?\[]")


def is_wild(pattern: str) -> bool:
    return _WILD.search(pattern) is not None


@lru_cache(maxsize=16)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A name matches a pattern that it fits or equals, as a file's name may hold `[`."""
    exact = set(patterns)
    wild = re.compile("|".join(map(fnmatch.translate, filter(is_wild, patterns))) or "(?!)")
    return lambda name: name in exact or wild.match(name) is not None


def unmatched(patterns: Iterable[str], names: Iterable[str]) -> set[str]:
    """Give the patterns that match none of the names."""
    if not (left := set(patterns)):
        return left
    for name in filter(matcher(tuple(left)), names):
        left -= {name, *(p for p in filter(is_wild, left) if fnmatch.fnmatchcase(name, p))}
        if not left:
            break
    return left


def within(folder: object, patterns: Iterable[str]) -> tuple[str, ...]:
    """Take a dataset's path or name off its patterns: messages show both, and people paste them."""
    return tuple(pattern.removeprefix(f"{folder}/") for pattern in patterns)
