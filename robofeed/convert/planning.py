"""Plan an export: open every episode first, and decide what the target format will hold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from robofeed.convert.mapping import KeyMapping, Outline
from robofeed.data.loop import visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.errors import DataError, UsageError, combine_faults
from robofeed.formats.identity import source_hint
from robofeed.formats.writing.base import COPY, Plan, Schema, Target
from robofeed.formats.writing.values import BYTES, Kind
from robofeed.images import frames as codecs
from robofeed.images.frames import Camera
from robofeed.images.recoding import JPEG_QUALITY, Frames

LOSSY = ("jpeg", "av1", "h264")
_MOST_NAMED = 12

Note = Callable[[str, str], None]


class ExportEpisode(NamedTuple):
    """An episode that will be written."""

    steps: int
    tasks: tuple[str, ...]
    control_hz: float | None
    outline: Outline
    hint: int
    dataset: str
    ref: EpisodeRef

    @property
    def split(self) -> str:
        splits = self.ref.entry.splits
        return "train" if "train" in splits or not splits else splits[0]


@dataclass(frozen=True)
class ExportPlan:
    """The episodes in the order that they are written, and what the user is told."""

    sources: Sequence[ExportEpisode]
    plan: Plan
    notes: Sequence[str]


def plan_export(
    tables: Sequence[EpisodeTable], name: str, target: Target, frames: Frames, n_workers: int | None
) -> ExportPlan:
    said: dict[str, dict[str, None]] = defaultdict(dict)

    def note(what: str, key: str) -> None:
        said[what][key] = None

    sources, outlines = _look(tables, target, n_workers, note)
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
    divided = {source.dataset for source in sources if source.ref.entry.splits}
    for source in sources:
        if source.dataset in divided and not source.ref.entry.splits:
            note("Written with the training episodes, though in no split", source.ref.entry.id)
        for split in source.ref.entry.splits:
            if target.holds_splits and split != source.split:
                note("An episode can be in one split only, so some are no longer in", split)
            elif not target.holds_splits and splits != ["train"]:
                note("These splits are written as one", split)
        if target.needs_tasks and "" in source.tasks:
            note(
                "No `instruction` is recorded or set in a recipe, so the task is empty",
                source.ref.entry.id,
            )
    texts = dict.fromkeys(task for source in sources for task in source.tasks)
    tasks = {task: number for number, task in enumerate(texts)}
    plan = Plan(name, schema, frames, _agree_on_rate(sources, target, note), tasks)
    return ExportPlan(sources, plan, [f"{what}: {_listed(keys)}." for what, keys in said.items()])


def _describe(
    target: Target, episode: EpisodeReader
) -> tuple[int, tuple[str, ...], float | None, Outline, int]:
    mapped, recording = KeyMapping(episode, target), episode.recording
    tasks, outline = tuple(dict.fromkeys(mapped.tasks())), mapped.outline()
    hint = source_hint(recording.part, recording.entry, recording.linked_files())
    return len(episode), tasks, episode.control_hz, outline, hint


def _look(
    tables: Sequence[EpisodeTable], target: Target, n_workers: int | None, note: Note
) -> tuple[list[ExportEpisode], list[Outline]]:
    sources, faults = [], []
    outlines: dict[str, Outline] = {}
    for table in tables:
        for ref, described, fault, dropped in visit(table, partial(_describe, target), n_workers):
            if fault or dropped:
                faults += [fault] if fault else []
            elif not (source := ExportEpisode(*described, table.name, ref)).steps:
                note("Left out, having no steps", ref.entry.id)
            else:
                shared = outlines.setdefault(repr(source.outline), source.outline)
                sources.append(source._replace(outline=shared))
    if faults:
        raise combine_faults(faults)
    if not sources:
        raise DataError(
            f"{tables[0].path}: there is no episode to write.", fix="Check the recipe's filters."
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


def _agree_on_rate(sources: Sequence[ExportEpisode], target: Target, note: Note) -> float | None:
    rates = list(dict.fromkeys(source.control_hz for source in sources))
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
