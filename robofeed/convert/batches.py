"""The episodes of an export, cut into batches and read as a writer takes them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from robofeed.convert import pipeline
from robofeed.convert.frames import CameraFrames
from robofeed.convert.mapping import KeyMapping
from robofeed.convert.planning import ExportPlan
from robofeed.data.loop import Batch
from robofeed.data.table import EpisodeRef
from robofeed.formats.writing.base import COPY, BatchPosition, OutputEpisode, Plan, Target
from robofeed.formats.writing.values import as_utf8
from robofeed.support.workers import cut_into_batches

_BATCHES = 16
_LARGEST_BATCH_BYTES = 512 << 20


class Position(NamedTuple):
    """An episode's place in what is written. It travels as its `EpisodeRef.extra`."""

    slot: BatchPosition
    first_step: int
    steps: int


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
            for camera in source.outline.cameras.values()
            if target.treatment(camera, plan.frames, plan.schema) != COPY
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
            refs = [
                sources[n].ref._replace(row=n, extra=Position(slot, starts[n], sources[n].steps))
                for n in own[cut.start : cut.stop]
            ]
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
    feeds = {
        key: CameraFrames(episode, c, plan.frames, target.treatment(c, plan.frames, schema), order)
        for key, c in mapped.cameras.items()
        if key in schema.cameras
    }
    return OutputEpisode(
        ref.row,
        ref.extra.first_step,
        ref.extra.steps,
        as_utf8(episode.instruction),
        mapped.tasks(),
        episode.control_hz or plan.control_hz,
        mapped.arrays(schema.arrays),
        mapped.attributes(schema.attributes),
        feeds,
    )


def read_outputs(target: Target, plan: Plan, refs: Sequence[EpisodeRef]) -> Iterator[OutputEpisode]:
    for ref in refs:
        yield read_output(target, plan, ref)
        ref.part.check_unchanged()
