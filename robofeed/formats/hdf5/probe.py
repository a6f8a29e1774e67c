"""Find out which episodes HDF5 files hold, opening as few of them as will tell."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import repeat
from typing import NamedTuple, TypeVar

from robofeed.errors import DataError, PassingFault
from robofeed.formats.base import as_text
from robofeed.formats.hdf5.access import Group
from robofeed.formats.hdf5.layouts import LAYOUTS, Layout, Other, identify
from robofeed.support.sources import File, natural_key

Item = TypeVar("Item")

_MOST_SPACED = 64
_NUMBERED = re.compile(r"(demo|traj|trajectory|episode|ep|rollout)[_-]?\d+")


class Inside(NamedTuple):
    """What a file holds."""

    layout: Layout
    episodes: dict[str, tuple[str, ...]]
    """The splits of each group that is an episode; the root group's path is empty."""


def look_inside(file: File, pattern: str | None = None) -> Inside:
    """Find the episodes of one file, by a recipe's pattern or else by their usual names."""
    root = Group(file)
    if pattern is None:
        layout = identify(root)
        paths = _numbered(root) if isinstance(layout, Other) else []
        if not paths:
            return Inside(layout, {"": ()})
    else:
        paths = _matching(root, pattern)
    paths.sort(key=natural_key)
    # Episodes at both ends and in the middle vote, as any one of them may be incomplete.
    votes = [identify(Group(file, path)) for path in _spread(paths)]
    splits = _splits(root)
    episodes = {path: tuple(splits.get(path.rpartition("/")[2], ())) for path in paths}
    return Inside(_commonest(votes), episodes)


def survey(
    files: Callable[[], Iterator[File]], pattern: str | None
) -> tuple[Layout | None, Iterable[Inside | None]]:
    """Give the layout of most files, and what each holds: None for one that does not open.

    If a few files each hold one episode of the same layout, the rest are taken to, unopened.
    """
    seen = {file: _try(file, pattern) for file in _telling(files())}
    opened = [inside for inside in seen.values() if inside]
    if len(opened) > 1 and all(i == Inside(opened[0].layout, {"": ()}) for i in opened):
        return opened[0].layout, repeat(opened[0])
    insides = [seen[file] if file in seen else _try(file, pattern) for file in files()]
    votes = [inside.layout for inside in insides if inside and inside.episodes]
    return _commonest(votes) if votes else None, insides


def _telling(files: Iterator[File]) -> list[File]:
    """Pick the first file, one near the middle, the last and the largest, in one pass."""
    if (first := next(files, None)) is None:
        return []
    spaced, stride, largest, last = [first], 1, first, first
    for number, last in enumerate(files, 1):
        if last.size > largest.size:
            largest = last
        if number % stride == 0:
            spaced.append(last)
        if len(spaced) > _MOST_SPACED:
            spaced, stride = spaced[::2], 2 * stride
    return list(dict.fromkeys([first, spaced[len(spaced) // 2], last, largest]))


def _try(file: File, pattern: str | None) -> Inside | None:
    try:
        return look_inside(file, pattern)
    except (DataError, PassingFault):
        return None  # It is listed all the same, and gives this fault when it is read.


def _spread(items: Sequence[Item]) -> list[Item]:
    return [items[i] for i in sorted({0, len(items) // 2, len(items) - 1})] if items else []


def _commonest(votes: list[Layout]) -> Layout:
    return max(LAYOUTS.values(), key=Counter(votes).__getitem__)


def _numbered(root: Group) -> list[str]:
    for parent in ("data/", ""):
        paths = [parent + name for name in root.names(parent) if _NUMBERED.fullmatch(name)]
        if paths and root.has_group(paths[0]):
            return paths
    return []


def _matching(root: Group, pattern: str) -> list[str]:
    paths = [""]
    for step in filter(None, pattern.split("/")):
        below = ((path, name) for path in paths for name in root.names(path))
        paths = [f"{path}/{name}".lstrip("/") for path, name in below if fnmatchcase(name, step)]
    return [path for path in paths if root.has_group(path)]


def _splits(root: Group) -> dict[str, list[str]]:
    """Read robomimic's `mask/SPLIT`, each a list of the names of episodes."""
    splits: dict[str, list[str]] = {}
    for split in root.names("mask"):
        names = root.read(f"mask/{split}")
        for name in set() if names is None else set(map(as_text, names.flat)):
            splits.setdefault(name, []).append(split)
    return splits
