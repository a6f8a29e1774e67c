"""Find out which episodes HDF5 files hold, opening as few files as possible."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple, TypeVar

from robofeed.errors import DataError, PassingFault
from robofeed.formats.base import as_text
from robofeed.formats.hdf5.access import Group, open_group
from robofeed.formats.hdf5.layouts import LAYOUTS, Layout, Other, identify
from robofeed.formats.keys import ACTION_KEYS, PART_OF_A_RIG, by_number
from robofeed.support.sources import File, natural_key

Item = TypeVar("Item")

_NUMBERED = re.compile(r"(demo|traj|trajectory|episode|ep|rollout)[_-]?\d+")


class FileContents(NamedTuple):
    """A file's layout and episodes."""

    layout: Layout
    episodes: dict[str, tuple[str, ...]]
    """The splits of each group that is an episode; the root group's path is empty."""


def look_inside(file: File, pattern: str | None = None) -> FileContents:
    """Find the episodes of one file, by a recipe's pattern or else by their usual names."""
    root = Group(file)
    if pattern is None:
        layout = identify(root)
        paths = (_numbered(root) or _numbered_arrays(root)) if isinstance(layout, Other) else []
        if not paths:
            return FileContents(layout, {} if _is_empty(root, layout) else {"": ()})
    else:
        paths = _matching(root, pattern)
    paths.sort(key=natural_key)
    # Episodes at both ends and in the middle vote, as any one of them may be incomplete.
    votes = [identify(open_group(file, path)) for path in _spread(paths)]
    splits = _splits(root)
    episodes = {path: tuple(splits.get(path.rpartition("/")[2], ())) for path in paths}
    return FileContents(_commonest(votes), episodes)


def probe_files(
    files: Sequence[File], pattern: str | None
) -> tuple[Layout | None, Callable[[File], FileContents | None]]:
    """Find the commonest layout, and a function that gives a file's episodes, or None if damaged.

    If the first, middle, last and largest files each hold one episode of the same layout, the
    others are assumed to, and are not opened.
    """
    probe = cache(partial(_try, pattern=pattern))
    sample = dict.fromkeys([*_spread(files), max(files, key=lambda file: file.size)])
    opened = list(filter(None, map(probe, sample)))
    if len(opened) > 1 and all(i == FileContents(opened[0].layout, {"": ()}) for i in opened):
        return opened[0].layout, lambda _: opened[0]
    votes = [inside.layout for inside in map(probe, files) if inside and inside.episodes]
    return _commonest(votes) if votes else None, probe


def _try(file: File, pattern: str | None) -> FileContents | None:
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


def _numbered_arrays(root: Group) -> list[str]:
    """List the episodes of a file of `states_0`, `actions_0`, `states_1` and so on.

    Numbers may also count columns, cameras or arms. Those have the same length, and are either
    single columns, or named for a part of a rig, or beside an array for all of them.
    """
    names = root.names()
    groups = by_number(names)
    if len(groups) < 2:
        return []
    shapes = {name: shape for name in names if (shape := root.shape(name))}
    keys = Counter(key for group in groups.values() for key in group if group[key] in shapes)
    usual = [key for key, count in keys.items() if 2 * count > len(groups)]
    if not usual:
        return []
    key = next((key for key in ACTION_KEYS if key in usual), usual[0])
    leading = [shapes[group[key]] for group in groups.values() if group.get(key) in shapes]
    lengths = {shape[0] for shape in leading}
    numbered = {name for group in groups.values() for name in group.values()}
    shared = any(shape[0] in lengths for name, shape in shapes.items() if name not in numbered)
    if key in ACTION_KEYS:
        vectors = any(len(shapes.get(g.get(k, ""), ())) > 1 for g in groups.values() for k in usual)
        several = len(groups) > 2 or key.endswith("s")
        likely = len(lengths) > 1 or (vectors and several and not shared)
    else:
        plain = not any(map(PART_OF_A_RIG.search, usual)) and numbered >= set(names)
        likely = plain and len(groups) > 2 and all(len(shape) == 2 for shape in leading)
    return list(groups) if likely else []


def _is_empty(root: Group, layout: Layout) -> bool:
    """Tell a file of the robomimic family to which no demonstration was added."""
    bare = isinstance(layout, Other) and root.has_group("data") and not root.names("data")
    return bare and set(root.names()) <= {"data", "mask"}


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
