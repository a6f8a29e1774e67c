"""Plan an export: open every episode first, and decide what the target format will hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import NamedTuple

from robofeed.convert import merging
from robofeed.convert.frames import find_packets
from robofeed.convert.inheriting import Changes, inherit, read_meta
from robofeed.convert.mapping import KeyMapping, Outline, Remark
from robofeed.data.loop import visit
from robofeed.data.names import describe_order, find_misordered, reordering_recipe
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, UsageError, combine_faults
from robofeed.formats.identity import source_hint
from robofeed.formats.writing.base import COPY, PACKETS, Plan, Schema, Target
from robofeed.images import frames as codecs
from robofeed.images.frames import Camera
from robofeed.images.recoding import JPEG_QUALITY, Frames
from robofeed.support.files import digest, hash_text

LOSSY = ("jpeg", "av1", "h264")
_MOST_NAMED = 12
_JITTER = 0.03

Note = merging.Note
_Described = tuple[int, tuple[str, ...], float | None, Outline, int, dict[str, int], bool]


class ExportEpisode(NamedTuple):
    """An episode that will be written."""

    steps: int
    tasks: tuple[str, ...]
    control_hz: float | None
    outline: Outline
    hint: int
    packet_bytes: Mapping[str, int]
    """By camera, where its packets can be copied."""
    trimmed: bool
    dataset: str
    table: int
    """The position of its dataset among the sources."""
    ref: EpisodeRef
    earlier: bool
    """It is in the export that is appended to, so its frames stay as they are."""

    def frames(self, plan: Plan) -> Frames:
        return Frames() if self.earlier else plan.frames

    def treatment(self, key: str, target: Target, plan: Plan) -> str:
        return treatment_of(key, self.outline.cameras[key], self.frames(plan), target, plan.schema)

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


def treatment_of(key: str, camera: Camera, frames: Frames, target: Target, schema: Schema) -> str:
    if key in schema.videos and frames.codec == "keep":
        return PACKETS
    return target.treatment(camera, frames, schema)


def plan_export(
    tables: Sequence[EpisodeTable],
    name: str,
    target: Target,
    frames: Frames,
    n_workers: int | None,
    *,
    appending: bool = False,
) -> ExportPlan:
    """With `appending`, the first table is the export that the others are added to."""
    said: dict[str, dict[str, None]] = defaultdict(dict)

    def note(what: str, key: str) -> None:
        said[what][key] = None

    sources = _look(tables, target, frames, n_workers, note, appending)
    firsts: dict[tuple[int, bool], ExportEpisode] = {}
    for source in sources:
        firsts.setdefault((id(source.outline), source.earlier), source)
    kinds = list(firsts.values())
    _check_orders(kinds, target)
    outlines = [source.outline for source in kinds]
    settings = [Frames() if source.earlier else frames for source in kinds]
    schema = merging.agree(outlines, settings, target, note)
    if appending:
        merging.check_nothing_lost(tables[0].path, kinds[0].outline, schema, frames)
    for outline, own in zip(outlines, settings, strict=True):
        for what, key, only_if in outline.notes:
            if only_if is None or only_if[1] in getattr(schema, only_if[0]):
                note(what, key)
        for key, camera in outline.cameras.items():
            if key in schema.cameras:
                _note_frames(camera, treatment_of(key, camera, own, target, schema), own, note)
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
    plan = Plan(name, schema, frames, _agree_on_rate(sources, target, note), {})
    plan = _with_tasks_and_meta(plan, tables, sources, target, note)
    return ExportPlan(sources, plan, [f"{what}: {_listed(keys)}." for what, keys in said.items()])


def _check_orders(sources: Sequence[ExportEpisode], target: Target) -> None:
    """Refuse to merge states or actions whose columns are in different orders."""
    owners = {f"{source.dataset} ({source.ref.entry.id})": source for source in sources}
    for field in FIELDS:
        key = getattr(target, f"{field}_key")
        if pair := find_misordered({name: s.outline.names.get(key) for name, s in owners.items()}):
            recorded = owners[pair[2]].ref.open().only_key(field)
            raise UsageError(
                f"These cannot be merged, as {describe_order(field, *pair)}.",
                fix=reordering_recipe(field, recorded, pair[1], pair[3]),
            )


def _with_tasks_and_meta(
    plan: Plan,
    tables: Sequence[EpisodeTable],
    sources: Sequence[ExportEpisode],
    target: Target,
    note: Note,
) -> Plan:
    """Number the tasks, those of LeRobot sources first and in their own order."""
    metas = {
        number: read_meta(table)
        for number, table in enumerate(tables)
        if target.keeps_lerobot and table.format == "lerobot"
    }
    kept = (
        m for n, m in metas.items() if m.annotations or not tables[n].options.recipe.instruction
    )
    texts = [text for meta in kept for text in meta.tasks.values()]
    texts += dict.fromkeys(task for source in sources for task in source.tasks)
    tasks = {task: number for number, task in enumerate(dict.fromkeys(texts))}
    renumbering = {}
    for number, meta in metas.items():
        if meta.annotations:
            new = {old: tasks[text] for old, text in meta.tasks.items()}
            renumbering[number] = dict.fromkeys(meta.annotations, new)
    for key, kind in plan.schema.arrays.items() if target.keeps_lerobot else ():
        if key.startswith("annotation.") and "int" in kind.dtype and len(metas) < len(tables):
            note("Only a LeRobot source tells which tasks these indices stand for", key)
    changed = []
    for number, meta in metas.items():
        own = [source for source in sources if source.table == number]
        partly = len(own) < len(tables[number].kept) or any(source.trimmed for source in own)
        changed.append((meta, Changes(partly, any(source.outline.rekeyed for source in own))))
    inheritance = inherit(changed, len(tables) == 1, note)
    return replace(plan, tasks=tasks, renumbering=renumbering, inheritance=inheritance)


def _describe_segments(target: Target, frames: Frames, episode: EpisodeReader) -> list[_Described]:
    return [_describe(target, frames, segment) for segment in episode.segments()]


def _describe(target: Target, frames: Frames, episode: EpisodeReader) -> _Described:
    mapped, recording = KeyMapping(episode, target), episode.recording
    tasks, outline = tuple(dict.fromkeys(mapped.tasks())), mapped.outline()
    sizes = {}
    copying = target.keeps_lerobot and frames.codec == "keep" and len(episode)
    for key, camera in outline.cameras.items() if copying else ():
        run = find_packets(episode, camera) if frames.keeps_size(camera) else "it is resized"
        if isinstance(run, str):
            outline.videos[key] = run
        elif run.kind.scale and not target.holds_depth_video:
            outline.videos[key] = f"{target.name} has no depth video"
        elif run.lead_in and not target.holds_lead_in:
            outline.videos[key] = "an episode does not start at a keyframe"
        else:
            outline.videos[key], sizes[key] = run.kind, run.size
            if run.has_sound:
                outline.notes.append(Remark("Written without the sound of", camera.name, None))
    hint = source_hint(recording.part, recording.entry, recording.linked_files())
    if effects := episode.decision and episode.decision.effects():
        hint = hash_text(digest(effects), hint)
    trimmed = len(episode) != recording.steps or bool(effects)
    return len(episode), tasks, episode.control_hz, outline, hint, sizes, trimmed


def _look(
    tables: Sequence[EpisodeTable],
    target: Target,
    frames: Frames,
    n_workers: int | None,
    note: Note,
    appending: bool,
) -> list[ExportEpisode]:
    sources, faults = [], []
    outlines: dict[str, Outline] = {}
    for number, table in enumerate(tables):
        earlier = appending and not number
        work = partial(_describe_segments, target, Frames() if earlier else frames)
        for whole, segments, fault, _ in visit(table, work, n_workers):
            faults += [fault] if fault else []
            for segment, described in enumerate(segments or ()):
                ref = whole
                if len(segments) > 1:
                    note("Written as an episode for each range between its cuts", ref.entry.id)
                    ref = whole._replace(options=replace(whole.options, segment=segment))
                source = ExportEpisode(*described, table.name, number, ref, earlier)
                if not source.steps:
                    note("Left out, having no steps", ref.entry.id)
                    continue
                shared = outlines.setdefault(repr(source.outline), source.outline)
                sources.append(source._replace(outline=shared))
    if faults:
        raise combine_faults(faults)
    if not sources:
        raise DataError(
            f"{tables[0].path}: there is no episode to write.", fix="Check the recipe's filters."
        )
    return sources


def _note_frames(camera: Camera, treatment: str, frames: Frames, note: Note) -> None:
    if not frames.keeps_size(camera):
        note("Resized to {}x{}".format(*frames.size_of(camera)), camera.name)
    if treatment in LOSSY:
        quality = frames.quality or (JPEG_QUALITY if treatment == "jpeg" else None)
        at = f" at quality {quality}" if quality else ""
        why = "" if frames.codec == treatment else ", which is what the format holds"
        note(f"Lossy, as {treatment}{at}{why}", camera.name)
    elif treatment not in (COPY, PACKETS) and (camera.codec == "jpeg" or codecs.is_video(camera)):
        what = f"Decoded from {camera.codec} and written exactly as {treatment}"
        note(f"{what}, which takes far more space", camera.name)


def _agree_on_rate(sources: Sequence[ExportEpisode], target: Target, note: Note) -> float | None:
    rates = list(dict.fromkeys(source.control_hz for source in sources))
    known = [rate for rate in rates if rate]
    if not target.holds_rate:
        for rate in known:
            note(f"{target.name} has no place for the rate", f"{rate:g} Hz")
        return None
    measured = all(source.outline.measured_hz for source in sources)
    if target.uniform and known and measured:
        whole = float(round(median(known)))
        if known != [whole] and all(abs(rate - whole) < _JITTER * whole for rate in known):
            span = _listed(dict.fromkeys(f"{rate:g} Hz" for rate in (min(known), max(known))))
            note(f"Written at {whole:g} Hz, the whole rate nearest to those measured", span)
            return whole
    stated = {source.outline.stated_hz or source.control_hz for source in sources}
    if target.uniform and len(known) > 1 and len(stated) == 1 and (hz := stated.pop()):
        note("The episodes' clocks run at different rates, so the stated one is kept", f"{hz:g} Hz")
        return hz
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
