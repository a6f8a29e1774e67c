"""Find the one schema that all episodes of an export are written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robofeed.convert.mapping import Outline
from robofeed.data.names import Names, is_misordered
from robofeed.errors import UsageError
from robofeed.formats.lerobot import language
from robofeed.formats.writing.base import Schema, Target
from robofeed.formats.writing.values import BYTES, TEXT, Kind
from robofeed.images.frames import Camera, is_video
from robofeed.images.recoding import Frames

if TYPE_CHECKING:
    from robofeed.formats.lerobot.packets import VideoKind

Note = Callable[[str, str], None]

_FILMED = ("av1", "h264")


def agree(
    outlines: Sequence[Outline], settings: Sequence[Frames], target: Target, note: Note
) -> Schema:
    """`settings` has those of each outline's frames; the last are the ones that were asked for."""
    needed = {key for o in outlines for key in o.arrays if key not in o.redundant}
    # A step with no message has an empty list, so an episode need not have these columns.
    spoken = {k: Kind((), TEXT) for k in language.COLUMNS if k in needed and target.keeps_lerobot}
    kinds = [{k: v for k, v in (o.arrays | spoken).items() if k in needed} for o in outlines]
    arrays = _agree(kinds, target, target.holds, note)
    names = _agree_on_names(outlines, arrays, target, note)
    attributes = _agree([o.attributes for o in outlines], target, target.holds_attribute, note)
    cameras = _agree_on_cameras(outlines, target, settings[-1], note)
    features: dict[str, dict[str, Any]] = {}
    for outline in outlines:
        for key, feature in outline.features.items():
            if key not in arrays or outline.names.get(key) == names.get(key):
                features.setdefault(key, feature)
    for key in [key for key, camera in cameras.items() if camera.depth]:
        _check_units(key, outlines)
    videos = _agree_on_videos(outlines, settings, cameras, note)
    return Schema(arrays, attributes, cameras, names, features, videos)


def check_nothing_lost(export: Path, had: Outline, schema: Schema, frames: Frames) -> None:
    """Refuse to append episodes that would cost an export a key, or change how it holds frames."""
    kept = {*schema.arrays, *schema.attributes, *schema.cameras, *had.redundant, "robot_type"}
    if lost := [key for key in (*had.arrays, *had.attributes, *had.cameras) if key not in kept]:
        raise UsageError(
            f"{export}: it has '{lost[0]}', which the new episodes lack or have in another form.",
            fix="Map them alike with `--recipe`, or merge all sources into a new folder.",
        )
    for key, camera in had.cameras.items():
        if is_video(camera) and key not in schema.videos:
            raise UsageError(
                f"{export}: it has '{key}' as video, and the new frames cannot be copied as video.",
                fix="Add `--frames av1`, which encodes only the new episodes.",
            )
        if not is_video(camera) and not camera.depth and frames.codec in _FILMED:
            raise UsageError(
                f"{export}: it has '{key}' as images, so it cannot take {frames.codec} video.",
                fix="Leave `--frames` out.",
            )


def _agree_on_names(
    outlines: Sequence[Outline], arrays: dict[str, Kind], target: Target, note: Note
) -> dict[str, Names]:
    """Take each array's first names. One whose columns cannot be matched is taken from `arrays`."""
    agreed = {}
    for key in list(arrays) if target.holds_names else ():
        if found := list(dict.fromkeys(o.names[key] for o in outlines if key in o.names)):
            first, unlike = found[0], [own for own in found if sorted(own) != sorted(found[0])]
            if any(is_misordered(first, own) for own in unlike):
                note("Left out, as their columns differ between episodes", key)
                del arrays[key]
                continue
            if unlike:
                note("The sources name the columns differently, and the first is followed, in", key)
            elif found[1:]:
                note("Columns are matched by name, as their order differs, in", key)
            agreed[key] = first
    return agreed


def _check_units(key: str, outlines: Sequence[Outline]) -> None:
    """Depth images are copied as numbers, so they must have one unit. Video gives millimetres."""
    units = {
        "mm" if is_video(o.cameras[key]) else (o.features[key].get("info") or {}).get("depth_unit")
        for o in outlines
        if key in o.features
    }
    if len(units := units - {None}) > 1:
        raise UsageError(
            f"The depth '{key}' is in {' and in '.join(sorted(map(str, units)))}.",
            fix="Convert the datasets apart, or leave it out with `cameras` in a recipe.",
        )


def _agree_on_videos(
    outlines: Sequence[Outline],
    settings: Sequence[Frames],
    cameras: Mapping[str, Camera],
    note: Note,
) -> "dict[str, VideoKind]":
    """Choose the cameras whose packets are copied. A camera is video in all episodes, or none."""
    agreed = {}
    for key, camera in cameras.items():
        found = [
            outline.videos.get(key, "")
            for outline, own in zip(outlines, settings, strict=True)
            if camera.depth or own.codec not in _FILMED
        ]
        kinds = [kind for kind in found if not isinstance(kind, str)]
        reasons = [reason for reason in found if isinstance(reason, str)]
        if len({kind.scale for kind in kinds}) > 1:
            reasons.append("its scale of depth differs between episodes")
        if kinds and not reasons:
            agreed[key] = kinds[0]
            encoded = {own.codec for own in settings if own.codec in _FILMED and not camera.depth}
            if len({kind.codec for kind in kinds} | encoded) > 1:
                note("The videos have several codecs, and info.json names the first", camera.name)
        elif any(reasons) and any(is_video(outline.cameras[key]) for outline in outlines):
            note(f"Not copied as video, as {next(filter(None, reasons))}", camera.name)
    return agreed


def _agree(
    outlines: Sequence[Mapping[str, Kind]],
    target: Target,
    holds: Callable[[Kind], bool],
    note: Note,
) -> dict[str, Kind]:
    agreed = {}
    for key in dict.fromkeys(key for outline in outlines for key in outline):
        kinds = list(dict.fromkeys(outline[key] for outline in outlines if key in outline))
        if any(kind.dtype == BYTES for kind in kinds):  # Text is bytes too.
            kinds = list(
                dict.fromkeys(k._replace(dtype=BYTES) if k.is_string else k for k in kinds)
            )
        if target.uniform and kinds[1:] and not target.first_revision:
            kinds = list(dict.fromkeys(map(target.stored, kinds)))
            if all(kind.dtype in ("float16", "float32", "float64") for kind in kinds):
                widest = np.result_type(*(kind.dtype for kind in kinds)).name
                if len(promoted := {k._replace(dtype=widest) for k in kinds}) == 1 < len(kinds):
                    kinds = list(promoted)
                    note(f"Written as {widest}, which some episodes have", key)
        everywhere = all(key in outline for outline in outlines)
        if (
            target.uniform
            and key in (target.state_key, target.action_key)
            and (kinds[1:] or not everywhere)
        ):
            found = " and ".join([*map(str, kinds[:3]), *([] if everywhere else ["missing"])])
            raise UsageError(
                f"`--to {target.name}` needs one type and width of '{key}', but it is {found}.",
                fix="Convert the datasets apart, or map them alike with a `--recipe` for each.",
            )
        if unfit := [kind for kind in kinds if not holds(kind)]:
            note(f"Left out, as {target.name} cannot hold them", f"{key} ({unfit[0]})")
        elif target.uniform and not everywhere:
            note("Left out, as not every episode has them", key)
        elif target.uniform and len(kinds) > 1:
            note("Left out, as their shape or type differs between episodes", key)
        else:
            agreed[key] = kinds[0]
    return agreed


def _agree_on_cameras(
    outlines: Sequence[Outline], target: Target, frames: Frames, note: Note
) -> dict[str, Camera]:
    agreed = {}
    for key in dict.fromkeys(key for outline in outlines for key in outline.cameras):
        cameras = [outline.cameras[key] for outline in outlines if key in outline.cameras]
        sizes = list(dict.fromkeys(map(frames.size_of, cameras)))
        name, shown = cameras[0].name, " and ".join("{}x{}".format(*size) for size in sizes[:3])
        if not all(map(target.holds_camera, cameras)):
            note(f"Left out, as {target.name} cannot hold them", f"{name} ({cameras[0].dtype})")
        elif target.uniform and len(cameras) < len(outlines):
            note("Left out, as not every episode has them", name)
        elif target.uniform and len({camera.dtype for camera in cameras}) > 1:
            note("Left out, as their shape or type differs between episodes", name)
        elif target.uniform and len(sizes) > 1:
            raise UsageError(
                f"`--to {target.name}` needs one size of '{name}', but it has {shown}.",
                fix="Give all frames one size with `--resize`.",
            )
        elif (
            frames.codec in _FILMED
            and not cameras[0].depth
            and any(h % 2 or w % 2 for h, w in sizes)
        ):
            raise UsageError(
                f"{frames.codec} needs an even height and width, but '{name}' is {shown}.",
                fix="Give an even size with `--resize`, or leave `--frames` out.",
            )
        else:
            agreed[key] = replace(cameras[0], height=sizes[0][0], width=sizes[0][1])
    return agreed
