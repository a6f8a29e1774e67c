"""Convert a dataset into its store: in parallel, only what is new, and safe to kill."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robofeed.convert import pipeline
from robofeed.convert.pipeline import Conversion
from robofeed.convert.publishing import check_same_dataset, describe_update, publish
from robofeed.data.changes import Status
from robofeed.data.loop import Batch, Faults, raise_faults, run_batches, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import is_arriving, is_link
from robofeed.data.spec import DatasetSpec
from robofeed.data.stores import Stores
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.errors import RobofeedError, UsageError
from robofeed.formats.store.comparing import find_difference
from robofeed.formats.store.copying import Copied, ShardDraft, kept_video, shard_draft
from robofeed.formats.store.manifest import Shard
from robofeed.formats.store.writer import StoreEditor, open_store
from robofeed.images import frames
from robofeed.images.recoding import JPEG_QUALITY, Frames
from robofeed.support.columns import Numbers, numbers, positions
from robofeed.support.text import byte_size, counted
from robofeed.support.workers import Progress, cut_into_batches

_CODECS = ("keep", "lossless", "raw", "jpeg", "link")
_PROBES = 20
_log = logging.getLogger(__name__)


def update_store(
    stores: Stores,
    name: str,
    *,
    frames: Frames | None = None,
    verify: bool = False,
    prune: bool = False,
    replace: bool = False,
    scratch: Path | None = None,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Bring a dataset's store up to date.

    Every episode that can be read is converted and kept. If one cannot, its fault is raised, and
    readers go on seeing the store as it was before the run. Without `frames`, a store keeps the
    settings that it has.
    """
    spec, store = stores.sources[name], stores.folders[name]
    source = spec.table if stores.has(name) else spec.everything()
    check_frames(frames)
    pipeline.check_outside(store, source.path)
    recipe = source.options.recipe.content()
    with open_store(store, str(source.path), source.format, recipe, frames, scratch) as editor:
        stores.compare_with(name, editor.manifest, editor.index)
        update = stores.update(name, replace_all=replace)
        found = update.comparison
        if not (
            (found.status == Status.GONE).any() or is_arriving(source) or is_link(source).all()
        ):
            spec.everything()  # Refuses a selection that leaves nothing.
        if name not in stores.relocated:
            check_same_dataset(update)
        new = found.source.only(np.flatnonzero(update.new))
        notes, decoded = _probe(new, editor.frames)
        for note in (notes := notes + describe_update(update)):
            _log.info("%s: %s", name, note)
        _write(editor, new, decoded, n_workers, progress)
        if verify:
            _verify(editor, found.source, n_workers, progress)
        notes += publish(editor, update, spec.selection, scratch)
        stores.changed(name, *{move.donor.source.name for move in update.moves.values()})
        if prune:
            _log.info("%s: Pruning freed %s.", name, byte_size(max(editor.prune(), 0)))
        reused = int((source.kept & ~update.new).sum())
        return Conversion(name, store, len(new), reused, editor.size, tuple(notes))


def convert_table(table: EpisodeTable, store: Path, **options: Any) -> Conversion:
    """Convert episodes that are already selected. The options are those of `update_store`."""
    stores = Stores(
        [DatasetSpec.of(table)], {table.name: store}, n_workers=options.get("n_workers")
    )
    return update_store(stores, table.name, **options)


def check_frames(frames: Frames | None) -> None:
    if frames and frames.codec not in _CODECS:
        raise UsageError(
            f"A store is not written with `--frames {frames.codec}`.",
            fix=f"Choose one of {', '.join(_CODECS)}, or another format with `--to`.",
        )


def _write(
    editor: StoreEditor,
    new: EpisodeTable,
    decoded: int,
    n_workers: int | None,
    progress: Progress | None,
) -> None:
    """Write a shard for each batch. `decoded` is the bytes of pixels that an episode decodes to."""
    weights = numbers(new["bytes"])[new.rows].clip(decoded) + pipeline.EPISODE_OVERHEAD_BYTES
    work = int(weights.sum())
    workers = pipeline.workers_for(work, n_workers)
    copying = not decoded and work > 4 * len(new) * pipeline.EPISODE_OVERHEAD_BYTES
    if copying and n_workers is None:  # A worker that reads, writes and syncs keeps two cores busy.
        workers = max(1, workers // 2)
    job = partial(_write_shard, editor.drafts, editor.frames)
    write_shards(editor, new, job, weights, workers, progress)


def write_shards(
    editor: StoreEditor,
    new: EpisodeTable,
    job: Callable[[Batch], tuple[Shard, list[Copied]] | None],
    weights: Numbers,
    workers: int,
    progress: Progress | None,
) -> None:
    """Cut episodes into batches by their weights in bytes, and add the shard that each gives."""
    share = weights.sum() / (4 * workers)
    limit = min(pipeline.SHARD_BYTES, max(pipeline.SMALLEST_SHARD_BYTES, share))
    cuts, faults = cut_into_batches(weights, limit), Faults()
    batches = (Batch(list(new.refs(new.rows[cut])), collect=(RobofeedError,)) for cut in cuts)
    for _, result in run_batches(job, batches, len(new), min(workers, len(cuts)), progress):
        faults |= result.faults
        if result.value:
            editor.add(*result.value)
    raise_faults(faults)


def _write_shard(drafts: Path, settings: Frames, batch: Batch) -> tuple[Shard, list[Copied]] | None:
    with shard_draft(drafts, settings) as draft:
        copies = [copy for _, copy in batch.map(partial(_copy, draft))]
        return draft.seal(copies) if copies else None


def _copy(draft: ShardDraft, episode: EpisodeReader) -> Copied:
    episode.recording.verify()
    copy = draft.add(episode.recording)
    episode.recording.part.check_unchanged()
    return copy


def _probe(table: EpisodeTable, settings: Frames) -> tuple[list[str], int]:
    """Look at the first episode that reads. The faults of others are met in the work itself."""
    batch = Batch(list(table.refs(table.rows[:_PROBES])), collect=(RobofeedError,))
    seen: Iterator[tuple[EpisodeRef, tuple[list[str], int]]] = batch.map(
        partial(_foresee, settings)
    )
    return next((value for _, value in seen), ([], 0))


def _foresee(settings: Frames, episode: EpisodeReader) -> tuple[list[str], int]:
    """Say what happens to the cameras, and how many bytes of pixels an episode is decoded to."""
    fates: dict[str, list[str]] = {}
    recording, decoded = episode.recording, 0
    for camera in recording.cameras.values():
        resized = not settings.keeps_size(camera)
        said = ["resized to {}x{}".format(*settings.size_of(camera))] if resized else []
        if settings.codec == "link":
            said.append("left in the source, which must stay as it is")
        elif settings.to_jpeg(camera):
            said.append(f"stored as JPEG at quality {settings.quality or JPEG_QUALITY} (lossy)")
        elif settings.codec == "raw":
            said.append("stored as plain pixels, which takes the most space")
        elif footage := kept_video(recording, camera, settings):
            gap = footage.keyframe_gap
            said.append(
                f"kept as {camera.codec} video, so a random read decodes up to "
                f"{counted(gap, 'frame')}; `--frames lossless` or `jpeg` is larger and loads faster"
            )
        elif frames.is_video(camera):
            said.append("decoded from video and stored losslessly, which takes far more space")
        if said:
            fates.setdefault(" and ".join(said), []).append(camera.name)
        if said and not said[-1].startswith(("left", "kept")):
            decoded += recording.frame_count(camera) * camera.height * camera.width * 3
    return [f"Frames of {', '.join(names)} are {fate}." for fate, names in fates.items()], decoded


def _verify(
    editor: StoreEditor, source: EpisodeTable, n_workers: int | None, progress: Progress | None
) -> None:
    index = editor.read_index()
    listing = index.listing(index.live(editor.manifest))
    at = positions(source["id"], listing.rows["id"].combine_chunks())
    source = source.only(np.flatnonzero(source.kept & (at >= 0)))
    work = numbers(source["bytes"])[source.rows].clip(_probe(source, Frames("lossless"))[1]).sum()

    def copy(row: int) -> EpisodeRef:
        return EpisodeRef(row, *next(listing.episodes(at[[row]])), source.options)

    workers, compare = pipeline.workers_for(work, n_workers), partial(_compare, editor.frames)
    outcomes = visit(source, compare, workers, progress, collect=(RobofeedError,), extra=copy)
    raise_faults({ref.row: fault for ref, _, fault, _ in outcomes if fault})
    episodes = counted(len(source), "episode")
    _log.info("%s: Every value of %s is as the source has it.", source.name, episodes)


def _compare(settings: Frames, source: EpisodeReader, copy: EpisodeRef) -> None:
    source.recording.verify()
    if what := find_difference(source.recording, copy.open().recording, settings):
        raise source.fault(
            f"it differs from its copy in {copy.part.file.path} in {what}",
            "If the source is the right one, `touch` its file and convert again.",
        )
    source.recording.part.check_unchanged()
