"""The names of columns, from `names` in `info.json` and from GR00T's `modality.json`."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from robofeed.formats.base import ColumnNames
from robofeed.formats.lerobot.metadata import FeatureInfo
from robofeed.support.sources import Folder, reading

MODALITY = "meta/modality.json"
_USUAL_KEYS = {"state": "observation.state", "action": "action"}
_MOST_COLUMNS = 1 << 16


def read_modality(folder: Folder, notes: list[str]) -> dict[str, dict[str, dict[str, Any]]]:
    """Return the entries of each section of `modality.json`; none if there is no such file."""
    if (file := folder.find(MODALITY)) is None:
        return {}
    with reading(file):
        try:
            return {
                section: {name: dict(entry) for name, entry in entries.items()}
                for section, entries in json.loads(file.read_bytes()).items()
                if section in (*_USUAL_KEYS, "annotation")
            }
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            notes.append(f"Passed over {MODALITY}, which is not as GR00T writes it ({error}).")
            return {}


def find_names(
    features: Mapping[str, FeatureInfo], modality: Mapping[str, Mapping[str, Mapping[str, Any]]]
) -> dict[str, ColumnNames]:
    """Name each vector's columns. Without `names`, the slice `arm` gives `arm_0`, `arm_1`, ..."""
    groups: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for section, usual in _USUAL_KEYS.items():
        for name, entry in modality.get(section, {}).items():
            start, end = entry.get("start"), entry.get("end")
            if type(start) is int and type(end) is int and 0 <= start < end:
                groups[str(entry.get("original_key") or usual)][name] = start, end
    found = {}
    for key, feature in features.items():
        width = (feature.shape[0] or 0) if len(feature.shape) == 1 else 0
        if not 0 < width <= _MOST_COLUMNS or feature.dtype in ("image", "video"):
            continue
        own = {name: ends for name, ends in groups[key].items() if ends[1] <= width}
        names = _listed(feature.names)
        if len(names) != width and own:
            names = [f"{key}_{column}" for column in range(width)]
            for name, (start, end) in own.items():
                numbered = [f"{name}_{n}" for n in range(end - start)]
                names[start:end] = numbered if len(numbered) > 1 else [name]
        if len(names) == width:
            found[key] = ColumnNames(tuple(names), own)
    return found


def _listed(names: Any) -> list[str]:
    """Flatten the forms that LeRobot has had: a list, `{motors: [...]}` and `{name: column}`."""
    if isinstance(names, dict):
        if all(type(column) is int for column in names.values()):
            return sorted(names, key=names.__getitem__)
        lists = {group: _listed(inner) for group, inner in names.items()}
        flat = [name for inner in lists.values() for name in inner]
        qualified = [f"{group}_{name}" for group, inner in lists.items() for name in inner]
        return flat if len(set(flat)) == len(flat) else qualified
    if isinstance(names, list):
        return [name for inner in names for name in _listed(inner)]
    return [names] if isinstance(names, str) else []
