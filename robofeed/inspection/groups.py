"""Notice that the groups of an HDF5 file look like episodes, which only a recipe can make them."""

import glob
import re
from collections import Counter, defaultdict

from robofeed.formats.base import Recording
from robofeed.formats.keys import PART_OF_A_RIG

_DEEPEST = 4
_NEARLY_ALL = 0.75


def episode_pattern(recording: Recording) -> str | None:
    """Give a recipe's `episodes` for numbered groups that hold most of an unknown layout's keys."""
    if recording.conventions.layout != "other" or recording.entry.locator:
        return None
    keys = list(recording.arrays)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for key in keys:
        names = key.split("/")[:-1]
        for depth, name in enumerate(names[:_DEEPEST], 1):
            if re.search("[0-9]", name) and not PART_OF_A_RIG.search(name):
                group = "/".join(names[:depth])
                groups[re.sub("[0-9]([0-9_.:-]*[0-9])?", "*", group)][group] += 1
    several = [pattern for pattern, found in groups.items() if len(found) > 1]
    # Episodes hold nearly all keys: `day*` may have a few of its own beside `day*/take_*`.
    likely = [p for p in several if groups[p].total() >= _NEARLY_ALL * len(keys)]
    return max(likely, key=lambda pattern: pattern.count("/"), default=None) or _alike(recording)


def _alike(recording: Recording) -> str | None:
    """Find groups of any name that have the same keys and differ in length, as no arms do."""
    arrays = {key: info for key, info in recording.arrays.items() if info.shape}
    for depth in range(1, _DEEPEST + 1):
        groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
        for key, info in arrays.items():
            if len(names := key.split("/", depth)) > depth:
                groups[tuple(names[:-1])][names[-1]] = info.shape[0]
        same = len({tuple(sorted(inside)) for inside in groups.values()}) == 1
        lengths = {max(inside.values()) for inside in groups.values()}
        most = sum(map(len, groups.values())) >= _NEARLY_ALL * len(arrays)
        rig = any(PART_OF_A_RIG.search(group[-1]) for group in groups)
        if same and most and not rig and max(lengths) - min(lengths) > 1:
            levels = (set(names) for names in zip(*groups, strict=True))
            return "/".join(
                glob.escape(names.pop()) if len(names) == 1 else "*" for names in levels
            )
    return None
