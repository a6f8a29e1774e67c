"""Convert a dataset into the store: in parallel, only what is new, and safe to kill."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from robofeed.convert import pipeline
from robofeed.convert.comparing import find_difference
from robofeed.convert.pipeline import Conversion, count_episodes, each_episode
from robofeed.data.listing import Listing, Progress
from robofeed.errors import RobofeedError, UsageError
from robofeed.formats.base import Entry, Part, Recording
from robofeed.formats.store import stored_parts
from robofeed.formats.store.copying import kept_footage, shard_draft
from robofeed.formats.store.manifest import Shard
from robofeed.formats.store.writer import StoreWriter, open_store
from robofeed.images import frames
from robofeed.images.recoding import JPEG_QUALITY, Frames
from robofeed.support.lookup import Lookup, keys_of
from robofeed.support.remote.paths import as_path
from robofeed.support.rows import OnDemand
from robofeed.support.text import byte_size, counted

_CODECS = ("keep", "lossless", "jpeg", "link")
_Copies = dict[str, tuple[Part, Entry]]
"""Where the store has some episodes, by their ids."""

_log = logging.getLogger(__name__)


def convert(
    listing: Listing,
    store: Path,
    *,
    frames: Frames | None = None,
    verify: bool = False,
    prune: bool = False,
    scratch: Path | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Bring a store up to date with a dataset.

    Every episode that can be read is converted and kept. If one cannot, its fault is raised, and
    readers go on seeing the store as it was before the run. Without `frames`, a store keeps the
    settings that it has. `include` and `exclude` also hide episodes that earlier runs stored.
    """
    check_frames(frames)
    pipeline.check_outside(store, listing.path)
    source, recipe = str(listing.path), listing.view.recipe.record()
    with open_store(store, source, listing.format, recipe, frames, scratch) as writer:
        _check_same_dataset(writer, listing)
        missing, settings = writer.missing(listing.parts), writer.frames
        notes, decoded = pipeline.probe(missing, partial(_foresee, settings)) or ([], 0)
        if again := sum(entry.id in writer.episodes for part in missing for entry in part.entries):
            notes.append(
                f"Converting {counted(again, 'episode')} again, as the source has changed. "
                "What they replace stays on the disk until `--prune`."
            )
        if not recipe and (recipe := writer.manifest.recipe):
            notes.append("The store keeps the recipe that it had, as none was given.")
        elif writer.episodes and recipe != writer.manifest.recipe:
            notes.append("The store's recipe is replaced, for the episodes already there too.")
        for note in notes:
            _log.info("%s: %s", listing.name, note)
        batches, workers = pipeline.cut(missing, n_workers, decoded=decoded)
        work = partial(_write_shard, writer.drafts, settings)
        pipeline.run_batches(work, batches, workers, writer.add, progress, count_episodes)
        if verify:
            _verify(writer, listing, n_workers, progress)
        chosen = listing.chooser(include, exclude)
        left_out = (lambda row: not chosen(row.part, row.id)) if include or exclude else None
        writer.publish(source, recipe, listing.parts, left_out)
        if kept := _no_longer_listed(writer, listing):
            notes.append(
                f"The store also holds {counted(len(kept), 'episode')} that the source no longer "
                f"has, such as {min(kept)}. If files were renamed or thrown out, `exclude` these."
            )
            _log.warning("%s: %s", listing.name, notes[-1])
        if prune:
            _log.info("%s: Pruning freed %s.", listing.name, byte_size(max(writer.prune(), 0)))
        total = missing.episodes
        reused = listing.episodes - total
        return Conversion(listing.name, store, total, reused, writer.size, tuple(notes))


def check_frames(frames: Frames | None) -> None:
    if frames and frames.codec not in _CODECS:
        raise UsageError(
            f"A store is not written with `--frames {frames.codec}`.",
            fix=f"Choose one of {', '.join(_CODECS)}, or another format with `--to`.",
        )


def _write_shard(
    drafts: Path, settings: Frames, parts: list[Part]
) -> tuple[Shard | None, list[RobofeedError]]:
    with shard_draft(drafts, settings) as draft:
        rows, faults = each_episode(parts, draft.add)
        return draft.seal(rows) if rows else None, faults


def _foresee(settings: Frames, recording: Recording) -> tuple[list[str], int]:
    """Say what happens to the cameras, and how many bytes of pixels an episode is decoded to."""
    fates: dict[str, list[str]] = {}
    decoded = 0
    for camera in recording.cameras.values():
        resized = not settings.keeps_size(camera)
        said = ["resized to {}x{}".format(*settings.size_of(camera))] if resized else []
        if settings.codec == "link":
            said.append("left in the source, which must stay as it is")
        elif settings.to_jpeg(camera):
            said.append(f"stored as JPEG at quality {settings.quality or JPEG_QUALITY} (lossy)")
        elif footage := kept_footage(recording, camera, settings):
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
            decoded += pipeline.pixel_bytes(recording, camera)
    return [f"Frames of {', '.join(names)} are {fate}." for fate, names in fates.items()], decoded


def _no_longer_listed(writer: StoreWriter, listing: Listing) -> list[str]:
    hidden = set(writer.manifest.excluded)
    listed = Lookup(keys_of(entry.id for _, entry in listing.places()))
    return [row.id for _, row in writer.episodes if row.id not in listed and row.id not in hidden]


def _copies(writer: StoreWriter, parts: list[Part]) -> _Copies:
    stored = (writer.episodes.get(entry.id) for part in parts for entry in part.entries)
    copies = stored_parts(writer.store, filter(None, stored))
    return {entry.id: (part, entry) for part in copies for entry in part.entries}


def _check_same_dataset(writer: StoreWriter, listing: Listing) -> None:
    """Accept a source at a new path only if it shares episodes with the store, and none differs."""
    held = writer.manifest.source
    if not writer.episodes or as_path(held).resolve() == listing.path.resolve():
        return
    shared = listing.where(lambda _, entry: entry.id in writer.episodes)
    cause = "" if shared.parts else "they have no episode in common"
    for part in writer.missing(shared.parts):  # Copying a file changes its fingerprint.
        copies = _copies(writer, [part])
        for entry in part.entries:
            home, copy = copies[entry.id]
            if not cause and (what := find_difference(part.read(entry), home.read(copy), None)):
                cause = f"{entry.id} differs in {what}"
    if cause:
        raise UsageError(
            f"{writer.store}: this store holds {held}, and {listing.path} is another dataset: "
            f"{cause}.",
            fix="Choose another destination, or another `name` for the dataset in the profile.",
        )


def _verify(
    writer: StoreWriter, listing: Listing, n_workers: int | None, progress: Progress | None
) -> None:
    _, decoded = pipeline.probe(listing.parts, partial(_foresee, Frames("lossless"))) or ([], 0)
    batches, workers = pipeline.cut(listing.parts, n_workers, decoded=decoded)
    pairs = OnDemand(lambda parts: (parts, _copies(writer, parts)), batches)
    work = partial(_compare, writer.frames)
    pipeline.run_batches(work, pairs, workers, None, progress, lambda pair: len(pair[1]))
    episodes = counted(listing.episodes, "episode")
    _log.info("%s: Every value of %s is as the source has it.", listing.name, episodes)


def _compare(
    settings: Frames, pair: tuple[list[Part], _Copies]
) -> tuple[None, list[RobofeedError]]:
    parts, copies = pair

    def compare(source: Recording) -> None:
        part, entry = copies[source.entry.id]
        if what := find_difference(source, part.read(entry), settings):
            raise source.fault(
                f"it differs from its copy in {part.file.path} in {what}",
                "If the source is the right one, `touch` its file and convert again.",
            )

    return None, each_episode(parts, compare)[1]
