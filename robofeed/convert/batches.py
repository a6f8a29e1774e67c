"""The episodes of an export, cut into batches and read as a writer takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

from robofeed.convert import pipeline
from robofeed.convert.mapping import Mapped
from robofeed.convert.planning import Survey
from robofeed.data.listing import View
from robofeed.formats.base import Entry, Part
from robofeed.formats.writing.base import COPY, Plan, Slot, Take, Target
from robofeed.formats.writing.feeds import Feed
from robofeed.formats.writing.values import as_utf8
from robofeed.support.workers import batched

_BATCHES = 16
_LARGEST_BATCH_BYTES = 512 << 20


class Item(NamedTuple):
    """An episode, and its place in what is written."""

    part: Part
    entry: Entry
    view: View
    number: int
    first_step: int
    steps: int


@dataclass(frozen=True)
class Batch:
    slot: Slot
    items: Sequence[Item]

    def __len__(self) -> int:
        return len(self.items)


def cut_batches(seen: Survey, target: Target, n_workers: int | None) -> tuple[list[Batch], int]:
    """Cut the episodes into batches, in the same way for any number of workers."""
    plan, sources = seen.plan, seen.sources

    def weigh(number: int) -> float:
        source = sources[number]
        decoded = sum(
            camera.height * camera.width * 3
            for camera in source.seen.outline.cameras.values()
            if target.treatment(camera, plan.frames, plan.schema) != COPY
        )
        return pipeline.episode_weight(source.part, decoded * source.seen.steps)

    def item(number: int) -> Item:
        _, part, entry, view, seen = sources[number]
        return Item(
            part._replace(entries=(entry,)), entry, view, number, starts[number], seen.steps
        )

    numbers = range(len(sources))
    work = sum(map(weigh, numbers))
    limit = min(_LARGEST_BATCH_BYTES, max(pipeline.SMALLEST_SHARD_BYTES, work / _BATCHES))
    starts = [0, *accumulate(source.seen.steps for source in sources)]
    batches: list[Batch] = []
    for split, run in groupby(numbers, lambda n: sources[n].split if target.holds_splits else ""):
        cuts = batched(own := list(run), map(weigh, own), limit)
        for index, chosen in enumerate(cuts):
            items = [item(number) for number in chosen]
            batches.append(Batch(Slot(len(batches), split, index, len(cuts)), items))
    return batches, pipeline.workers_for(work, n_workers)


def read_takes(target: Target, plan: Plan, items: Sequence[Item]) -> Iterator[Take]:
    schema, order = plan.schema, target.channel_order(plan.schema)
    for item in items:
        episode = item.view.episode(item.part, item.entry)
        episode._recording.verify()
        mapped = Mapped(episode, target)
        feeds = {
            key: Feed(episode, c, plan.frames, target.treatment(c, plan.frames, schema), order)
            for key, c in mapped.cameras.items()
            if key in schema.cameras
        }
        yield Take(
            item.number,
            item.first_step,
            item.steps,
            as_utf8(episode.instruction),
            mapped.tasks(),
            episode.control_hz or plan.control_hz,
            mapped.arrays(schema.arrays),
            mapped.attributes(schema.attributes),
            feeds,
        )
        pipeline.check_unchanged(item.part)
