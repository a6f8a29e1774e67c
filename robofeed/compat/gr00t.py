"""Complete a LeRobot v2.1 export for GR00T, whose loader also needs `meta/modality.json`."""

import json
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

from robofeed.convert.export import RECORD
from robofeed.errors import UsageError
from robofeed.formats.detect import find_dataset
from robofeed.formats.lerobot.metadata import Info, read_info
from robofeed.formats.lerobot.names import MODALITY
from robofeed.formats.lerobot.recording import ACTION, STATE
from robofeed.support.files import staged

__all__ = ["write_modality"]

_EXPORT = "Write it with `robofeed convert SRC DST --to lerobot-v2.1 --frames h264`."


def write_modality(
    export: str | Path, state: Mapping[str, int], action: Mapping[str, int] | None = None
) -> Path:
    """Name the parts of the state and the action, and list the cameras and the instruction.

    Args:
        export: A folder that `convert --to lerobot-v2.1` wrote, with its frames as video.
        state: Each part's name and width, in the order of the columns.
        action: The same for the action; by default the state's.

    Returns:
        The file that was written.
    """
    folder = find_dataset(export, "lerobot").folder
    info = read_info(folder)
    if not (folder.path / RECORD).exists():
        raise UsageError(f"{export}: this is not an export, and is only read.", fix=_EXPORT)
    if info.codebase_version != "v2.1":
        raise UsageError(f"{export}: GR00T cannot read {info.codebase_version}.", fix=_EXPORT)
    colour = {key: f for key, f in info.features.items() if not f.details.get("is_depth_map")}
    if stills := [key for key, feature in colour.items() if feature.dtype == "image"]:
        raise UsageError(f"{export}: '{stills[0]}' is not video, which GR00T needs.", fix=_EXPORT)
    videos = [key for key, feature in colour.items() if feature.dtype == "video"]
    names = [key.removeprefix("observation.images.").removeprefix("video.") for key in videos]
    modality = {
        "state": _slices(export, info, STATE, state),
        "action": _slices(export, info, ACTION, action or state),
        "video": {name: {"original_key": key} for name, key in zip(names, videos, strict=True)},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
    with staged(file := folder.path / MODALITY) as draft:
        draft.write_text(json.dumps(modality, indent=4))
    return file


def _slices(
    export: str | Path, info: Info, key: str, widths: Mapping[str, int]
) -> dict[str, dict[str, int]]:
    if key not in info.features:
        raise UsageError(f"{export}: there is no '{key}'.", fix="Convert with a `--recipe`.")
    width = info.features[key].shape[0]
    if not all(type(n) is int and n > 0 for n in widths.values()) or sum(widths.values()) != width:
        raise UsageError(
            f"{export}: '{key}' has {width} columns, which {dict(widths)} does not add up to.",
            fix="Give each part its number of columns.",
        )
    ends = accumulate(widths.values())
    return {
        name: {"start": end - widths[name], "end": end}
        for name, end in zip(widths, ends, strict=True)
    }
