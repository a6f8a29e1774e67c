"""Build `feed: prepared`: for each dataset, a store of just what the profile's samples read."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from robofeed.convert import pipeline
from robofeed.convert.pipeline import Conversion
from robofeed.convert.store import write_shards
from robofeed.data.mixture import Mixture, relisting_on_fault
from robofeed.data.prepared import READERS, DamagedFeed, Finish, PreparedStore, without_readers
from robofeed.data.runner import Runner
from robofeed.data.spec import DatasetSpec
from robofeed.errors import UsageError
from robofeed.feed.prepared_episodes import prepare_episodes
from robofeed.feed.prepared_size import Estimate, Work, check_room, plan_work
from robofeed.formats.store.manifest import MANIFEST
from robofeed.formats.store.writer import LOCK, StoreEditor, open_store
from robofeed.profile import Profile
from robofeed.support.columns import Mask, numbers, texts
from robofeed.support.files import locked
from robofeed.support.text import counted
from robofeed.support.workers import Progress, count_workers

_SECONDS_A_FRAME = 0.004
_log = logging.getLogger(__name__)


def estimate_feed(mixture: Mixture, n_workers: int | None = None) -> Estimate:
    """Tell how large a profile's prepared feed is once up to date. Nothing is written."""
    with relisting_on_fault(mixture):
        return Estimate([plan_work(mixture.profile, spec, n_workers) for spec in mixture.datasets])


def prepare_feed(
    mixture: Mixture, runner: Runner | None = None, n_workers: int | None = None
) -> list[Conversion]:
    """Bring a profile's prepared feed up to date. If killed, it keeps what it finished."""
    profile, runner = mixture.profile, runner or Runner()
    estimate = runner.step("size the prepared feed", partial(estimate_feed, mixture, n_workers))
    check_room(profile, estimate)
    planned = {work.name: work for work in estimate.work}

    def update(spec: DatasetSpec, progress: Progress | None) -> Conversion:
        done = _update(profile, spec, planned.pop(spec.name, None), n_workers, progress)
        prepared = counted(done.converted, "episode")
        runner.note(f"{spec.name}: prepared {prepared}, and kept {done.reused} already there.")
        return done

    with runner.cluster(profile, None):
        outcomes = runner.for_each_dataset("prepare", mixture.datasets, update)
    conversions = list(outcomes.done.values())
    outcomes.raise_if_failed()
    return conversions


def _update(
    profile: Profile,
    spec: DatasetSpec,
    work: Work | None,
    n_workers: int | None,
    progress: Progress | None,
) -> Conversion:
    folder, finish = profile.prepared_folder / spec.name, Finish.of(profile)
    if work is None or work.is_due:
        with _editing(folder, spec, finish, damaged=bool(work and work.damaged)) as editor:
            if work is None or tuple(work.store.index.shards) != tuple(editor.manifest.shards):
                work = plan_work(profile, spec, n_workers)  # Another run has changed the store.
            _remove(editor, work.unused)
            frames = work.steps * work.step.cameras
            workers = count_workers(n_workers, seconds=frames * _SECONDS_A_FRAME)
            job = partial(prepare_episodes, editor.drafts, finish)
            for table in work.due:
                sizes = numbers(table["steps"])[table.rows].clip(0) * work.step.size
                weights = sizes + pipeline.EPISODE_OVERHEAD_BYTES
                write_shards(editor, table, job, weights, workers, progress)
            editor.publish()
            return Conversion(spec.name, folder, work.episodes, work.reused, editor.size)
    size = sum(shard.size for shard in work.store.index.shards)
    return Conversion(spec.name, folder, 0, work.reused, size)


@contextmanager
def _editing(
    folder: Path, spec: DatasetSpec, finish: Finish, *, damaged: bool
) -> Iterator[StoreEditor]:
    """Lock a prepared feed. It is only a cache, so a damaged one is started again."""
    pipeline.check_outside(folder, spec.path)
    if damaged:
        _clear_if_damaged(folder, finish)
    with open_store(folder, str(spec.path), spec.table.format, {}, None) as editor:
        if editor.manifest.shards and not (folder / READERS).exists():
            raise UsageError(
                f"{folder}: this is a store of its own, where a prepared feed belongs.",
                fix="Move it, or change the profile's `output`.",
            )
        (folder / READERS).touch()
        vars(editor.manifest).update(source=str(spec.path), frames=finish.frames.record())
        yield editor


def _clear_if_damaged(folder: Path, finish: Finish) -> None:
    with locked(folder / LOCK, busy=f"{folder}: another run is preparing it."):
        try:
            PreparedStore.read(folder, finish)  # Another run may have made it again by now.
        except DamagedFeed as fault:
            _log.warning("%s The dataset is prepared again.", fault.message)
            (folder / MANIFEST).unlink(missing_ok=True)
            for name in ("index", "shards"):
                if (folder / name).exists():
                    shutil.rmtree(folder / name)
            (folder / READERS).unlink()


def _remove(editor: StoreEditor, unused: Mask) -> None:
    """Delete what no sample needs any more, before new episodes take more room."""
    if not unused.any():
        return
    with without_readers(editor.store) as alone:
        if not alone:
            _log.warning(
                "%s: a loader has it open, so its outdated episodes stay until the next run.",
                editor.store,
            )
            return
        index = editor.index
        rows = index.rows.filter(unused & index.live(editor.manifest))
        shards = (index.shards[number].name for number in numbers(rows["shard"]))
        dropped = dict(zip(texts(rows["id"]), shards, strict=True))
        editor.publish(dropped=editor.manifest.dropped | dropped)
        editor.prune()
