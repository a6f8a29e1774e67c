"""Look at every episode before any is written: what the target will hold, and what it will not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from robofeed.convert.mapping import Mapped, Outline
from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, View
from robofeed.errors import DataError, RobofeedError, UsageError, combine_faults
from robofeed.formats.base import Entry, Part
from robofeed.formats.writing.base import COPY, Plan, Schema, Target
from robofeed.formats.writing.values import BYTES, Kind
from robofeed.images import frames as codecs
from robofeed.images.frames import Camera
from robofeed.images.recoding import JPEG_QUALITY, Frames

LOSSY = ("jpeg", "av1", "h264")
_MOST_NAMED = 12

Note = Callable[[str, str], None]


class Seen(NamedTuple):
    """What the survey found out about an episode."""

    steps: int
    tasks: tuple[str, ...]
    control_hz: float | None
    outline: Outline


class Source(NamedTuple):
    """An episode that will be written."""

    dataset: str
    part: Part
    entry: Entry
    view: View
    seen: Seen

    @property
    def split(self) -> str:
        splits = self.entry.splits
        return "train" if "train" in splits or not splits else splits[0]


@dataclass(frozen=True)
class Survey:
    """The episodes in the order that they are written, and what the user is told."""

    sources: Sequence[Source]
    plan: Plan
    notes: Sequence[str]


def survey(
    listings: Sequence[Listing], name: str, target: Target, frames: Frames, n_workers: int | None
) -> Survey:
    said: dict[str, dict[str, None]] = defaultdict(dict)

    def note(what: str, key: str) -> None:
        said[what][key] = None

    sources, outlines = _look(listings, target, n_workers, note)
    schema = Schema(
        _agree([o.arrays for o in outlines], target, target.holds, note),
        _agree([o.attributes for o in outlines], target, target.holds_attribute, note),
        _agree_on_cameras(outlines, target, frames, note),
    )
    for outline in outlines:
        for what, key, only_if in outline.notes:
            if only_if is None or only_if[1] in getattr(schema, only_if[0]):
                note(what, key)
        for key, camera in outline.cameras.items():
            if key in schema.cameras:
                _note_frames(camera, target.treatment(camera, frames, schema), frames, note)
    splits = list(dict.fromkeys(source.split for source in sources))
    if target.holds_splits:
        sources.sort(key=lambda source: splits.index(source.split))
    divided = {source.dataset for source in sources if source.entry.splits}
    for source in sources:
        if source.dataset in divided and not source.entry.splits:
            note("Written with the training episodes, though in no split", source.entry.id)
        for split in source.entry.splits:
            if target.holds_splits and split != source.split:
                note("An episode can be in one split only, so some are no longer in", split)
            elif not target.holds_splits and splits != ["train"]:
                note("These splits are written as one", split)
        if target.needs_tasks and "" in source.seen.tasks:
            note(
                "No `instruction` is recorded or set in a recipe, so the task is empty",
                source.entry.id,
            )
    texts = dict.fromkeys(task for source in sources for task in source.seen.tasks)
    tasks = {task: number for number, task in enumerate(texts)}
    plan = Plan(name, schema, frames, _agree_on_rate(sources, target, note), tasks)
    return Survey(sources, plan, [f"{what}: {_listed(keys)}." for what, keys in said.items()])


def _see(target: Target, episode: Episode) -> Seen:
    mapped = Mapped(episode, target)
    tasks = tuple(dict.fromkeys(mapped.tasks()))
    return Seen(len(episode), tasks, episode.control_hz, mapped.outline())


def _look(
    listings: Sequence[Listing], target: Target, n_workers: int | None, note: Note
) -> tuple[list[Source], list[Outline]]:
    sources, faults = [], []
    outlines: dict[str, Outline] = {}
    for listing in listings:
        for part, entry, seen in listing.visit(partial(_see, target), n_workers):
            if isinstance(seen, RobofeedError):
                faults.append(seen)
            elif not seen.steps:
                note("Left out, having no steps", entry.id)
            else:
                shared = seen._replace(
                    outline=outlines.setdefault(repr(seen.outline), seen.outline)
                )
                sources.append(Source(listing.name, part, entry, listing.view, shared))
    if faults:
        raise combine_faults(faults)
    if not sources:
        raise DataError(
            f"{listings[0].path}: there is no episode to write.", fix="Check the recipe's filters."
        )
    return sources, list(outlines.values())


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
        everywhere = all(key in outline for outline in outlines)
        if (
            target.uniform
            and key in (target.state_key, target.action_key)
            and (kinds[1:] or not everywhere)
        ):
            found = " and ".join([*map(str, kinds[:3]), *([] if everywhere else ["missing"])])
            raise UsageError(
                f"`--to {target.name}` needs one type and width of '{key}', but it is {found}.",
                fix="Convert the datasets apart, or map them alike with `--recipe`.",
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
            frames.codec in LOSSY[1:]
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


def _note_frames(camera: Camera, treatment: str, frames: Frames, note: Note) -> None:
    if not frames.keeps_size(camera):
        note("Resized to {}x{}".format(*frames.size_of(camera)), camera.name)
    if treatment in LOSSY:
        quality = frames.quality or (JPEG_QUALITY if treatment == "jpeg" else None)
        at = f" at quality {quality}" if quality else ""
        why = "" if frames.codec == treatment else ", which is what the format holds"
        note(f"Lossy, as {treatment}{at}{why}", camera.name)
    elif treatment != COPY and (camera.codec == "jpeg" or codecs.is_video(camera)):
        what = f"Decoded from {camera.codec} and written exactly as {treatment}"
        note(f"{what}, which takes far more space", camera.name)


def _agree_on_rate(sources: Sequence[Source], target: Target, note: Note) -> float | None:
    rates = list(dict.fromkeys(source.seen.control_hz for source in sources))
    known = [rate for rate in rates if rate]
    if not target.holds_rate:
        for rate in known:
            note(f"{target.name} has no place for the rate", f"{rate:g} Hz")
        return None
    if target.uniform and len(known) > 1:
        raise UsageError(
            f"`--to {target.name}` has one rate, but these episodes have "
            f"{_listed(f'{rate:g} Hz' for rate in known)}.",
            fix="Convert the datasets apart, or set `control_hz` in a recipe.",
        )
    assumed = known[0] if target.uniform and known else target.default_rate
    if None in rates and assumed:
        note(
            "No rate is recorded or set as `control_hz` in a recipe, so it is assumed",
            f"{assumed:g} Hz",
        )
    return assumed


def _listed(words: Iterable[str]) -> str:
    listed = list(words)
    more = f" and {len(listed) - _MOST_NAMED} more" if listed[_MOST_NAMED:] else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
