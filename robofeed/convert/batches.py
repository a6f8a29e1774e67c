"""The episodes of an export, cut into batches and read as a writer takes them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from robofeed.convert import pipeline
from robofeed.convert.frames import CameraFrames
from robofeed.convert.mapping import KeyMapping
from robofeed.convert.planning import ExportPlan, treatment_of
from robofeed.data.loop import Batch
from robofeed.data.table import EpisodeRef
from robofeed.formats.lerobot import language
from robofeed.formats.writing.base import COPY, PACKETS, BatchPosition, OutputEpisode, Plan, Target
from robofeed.formats.writing.values import Kind, as_utf8
from robofeed.images.frames import Array
from robofeed.images.recoding import Frames
from robofeed.support.workers import cut_into_batches

_BATCHES = 16
_LARGEST_BATCH_BYTES = 512 << 20


class Position(NamedTuple):
    """An episode's place in what is written. It travels as its `EpisodeRef.extra`."""

    slot: BatchPosition
    first_step: int
    steps: int
    table: int
    frames: Frames


def cut_batches(
    planned: ExportPlan, target: Target, n_workers: int | None
) -> tuple[list[Batch], int]:
    """Cut the episodes into batches, in the same way for any number of workers.

    The `row` of each episode is its number in what is written.
    """
    plan, sources = planned.plan, planned.sources

    def weigh(number: int) -> float:
        source = sources[number]
        decoded = sum(
            camera.height * camera.width * 3
            for key, camera in source.outline.cameras.items()
            if source.treatment(key, target, plan) not in (COPY, PACKETS)
        )
        size = max(source.ref.part.episode_bytes, decoded * source.steps)
        return size + pipeline.EPISODE_OVERHEAD_BYTES

    numbers = range(len(sources))
    work = sum(map(weigh, numbers))
    limit = min(_LARGEST_BATCH_BYTES, max(pipeline.SMALLEST_SHARD_BYTES, work / _BATCHES))
    starts = [0, *accumulate(source.steps for source in sources)]
    batches: list[Batch] = []
    for split, run in groupby(numbers, lambda n: sources[n].split if target.holds_splits else ""):
        cuts = cut_into_batches(map(weigh, own := list(run)), limit)
        for index, cut in enumerate(cuts):
            slot = BatchPosition(len(batches), split, index, len(cuts))
            refs = []
            for n in own[cut.start : cut.stop]:
                each = sources[n]
                position = Position(slot, starts[n], each.steps, each.table, each.frames(plan))
                refs.append(each.ref._replace(row=n, extra=position))
            batches.append(Batch(refs))
    return batches, min(len(batches), pipeline.workers_for(work, n_workers))


def slot_of(batch: Batch) -> BatchPosition:
    position: Position = batch.refs[0].extra
    return position.slot


def read_output(target: Target, plan: Plan, ref: EpisodeRef) -> OutputEpisode:
    """Read an episode's arrays under the target's keys. Its frames are read as they are written."""
    episode, schema = ref.open(), plan.schema
    episode.recording.verify()
    mapped, order = KeyMapping(episode, target), target.channel_order(schema)
    frames = ref.extra.frames
    feeds = {
        key: CameraFrames(episode, c, frames, treatment_of(key, c, frames, target, schema), order)
        for key, c in mapped.cameras.items()
        if key in schema.cameras
    }
    arrays, attributes = mapped.arrays(schema.arrays), mapped.attributes(schema.attributes)
    if target.uniform:
        arrays, attributes = (
            _promoted(arrays, schema.arrays),
            _promoted(attributes, schema.attributes),
        )
    if target.keeps_lerobot:
        _conform(arrays, mapped, plan, ref.extra)
    return OutputEpisode(
        ref.row,
        ref.extra.first_step,
        ref.extra.steps,
        as_utf8(episode.instruction),
        mapped.tasks(),
        episode.control_hz or plan.control_hz,
        arrays,
        attributes,
        feeds,
    )


def _promoted(values: dict[str, Array], kinds: Mapping[str, Kind]) -> dict[str, Array]:
    return {
        key: own.astype(kinds[key].dtype, copy=False) if own.dtype.kind == "f" else own
        for key, own in values.items()
    }


def _conform(arrays: dict[str, Array], mapped: KeyMapping, plan: Plan, position: Position) -> None:
    """Give an episode the export's order of columns, its task numbers and its language columns."""
    for key, names in plan.schema.names.items():
        if (own := mapped.names.get(key, names)) != names and sorted(own) == sorted(names):
            columns = np.argsort(own, kind="stable")[np.argsort(np.argsort(names, kind="stable"))]
            arrays[key] = arrays[key][:, columns]
    for key, numbers in plan.renumbering.get(position.table, {}).items():
        if key in arrays:
            old = arrays[key]
            new = [numbers.get(number, number) for number in old.ravel().tolist()]
            arrays[key] = np.array(new, old.dtype).reshape(old.shape)
    for key in language.COLUMNS:
        if key in plan.schema.arrays:
            arrays.setdefault(key, np.full(position.steps, "[]", object))


def read_outputs(target: Target, plan: Plan, refs: Sequence[EpisodeRef]) -> Iterator[OutputEpisode]:
    for ref in refs:
        yield read_output(target, plan, ref)
        ref.part.check_unchanged()
