"""Which episodes of a prepared feed are up to date, and tables that read those from it."""

import fcntl
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from robofeed.data.loop import measure
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeRef, EpisodeTable, ReadOptions
from robofeed.errors import DataError, PassingFault, explain_os_error
from robofeed.formats.identity import source_hint
from robofeed.formats.listing import Listing
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import Manifest
from robofeed.formats.store.prepared import PreparedReader
from robofeed.formats.store.writer import check_shards
from robofeed.images.frames import Fit
from robofeed.images.recoding import PreparedFrames
from robofeed.profile import Profile
from robofeed.support.columns import Mask, numbers, positions, with_column
from robofeed.support.files import digest, locked
from robofeed.support.sources import File
from robofeed.support.text import counted

READERS = ".readers"
"""Marks a folder as a prepared feed. Readers lock it, so that no shard is deleted under them."""
PREPARE_FIX = "Run `robofeed prepare` with this profile."
_VERSION = 1
"""Raise it whenever decoding or resizing gives other pixels."""
_LACKS = "%s: the prepared feed lacks %s. Reading the recordings instead is slower. %s"
_log = logging.getLogger(__name__)


class DamagedFeed(DataError):
    """A prepared feed's manifest, index or shards are damaged. It is then made again."""


@dataclass(frozen=True)
class Finish:
    """What a profile's samples take beside its recipe's arrays, and how the feed keeps frames."""

    frames: PreparedFrames
    has_images: bool
    size: tuple[int, int] | None
    fit: Fit
    extras: tuple[str, ...]

    @classmethod
    def of(cls, profile: Profile) -> "Finish":
        sample, prepared = profile.sample, profile.prepared
        images = sample.image_history > 0, sample.image_size, sample.image_fit
        return cls(PreparedFrames(prepared.frames, prepared.quality), *images, sample.extras)

    def settings_digest(self, options: ReadOptions) -> str:
        """Hash all that decides what is prepared of a recording. Windows and filters do not."""
        read = {k: v for k, v in options.record().items() if k not in ("space", "length")}
        read["recipe"].pop("exclude", None)
        images = [str(self.frames), self.size, self.size and self.fit] if self.has_images else None
        return digest([_VERSION, read, images, sorted(self.extras)])


class Stamp(NamedTuple):
    """What an episode was prepared from. The index has it as the episode's `fingerprint`."""

    settings: str
    hint: int
    locator: str
    steps: int
    linked: Iterable[File] = ()

    def text(self) -> str:
        return json.dumps(self)

    def holds(self, settings: str, ref: EpisodeRef) -> bool:
        now = settings, source_hint(ref.part, ref.entry), ref.entry.locator
        return self[:3] == now and all(File.or_missing(f[0]) == File(*f) for f in self.linked)


class Match(NamedTuple):
    """A prepared episode that is still what its table asks for."""

    row: int
    """In the feed's index."""
    steps: int


@dataclass(frozen=True)
class PreparedStore:
    """One dataset's prepared feed, as it was when read. It may be empty."""

    finish: Finish
    index: StoreIndex
    live: Mask
    shards: Sequence[File]

    @classmethod
    def read(cls, folder: Path, finish: Finish) -> "PreparedStore":
        """What an interrupted run has finished counts too."""
        if not (folder / READERS).exists():
            return cls.empty(folder, finish)
        try:
            with closing(_ReadLock(folder / READERS)):  # Or a shard just deleted would be damage.
                manifest = Manifest.read(folder, unpublished=True)
                check_shards(folder, manifest)
                index = StoreIndex.read(folder, manifest)
                shards = [File.at(folder / shard.data_file) for shard in index.shards]
        except (DataError, FileNotFoundError) as error:
            fault = explain_os_error(error) if isinstance(error, OSError) else error
            raise DamagedFeed(fault.message, fix=PREPARE_FIX) from None
        return cls(finish, index, index.live(manifest), shards)

    @classmethod
    def empty(cls, folder: Path, finish: Finish) -> "PreparedStore":
        return cls(finish, StoreIndex.empty(folder), np.zeros(0, bool), [])

    def match(self, table: EpisodeTable) -> dict[int, Match]:
        """Give, by the table's row, the kept episodes that are prepared."""
        rows, found = np.flatnonzero(self.live), {}
        live = self.index.rows.select(["id", "fingerprint"]).take(rows)
        at = positions(table["id"], live["id"].combine_chunks())
        stamps = live["fingerprint"].to_pylist()
        usual = self.finish.settings_digest(table.options)
        for ref in table.refs(np.flatnonzero(table.kept & (at >= 0))):
            same = ref.options is table.options
            settings = usual if same else self.finish.settings_digest(ref.options)
            stamp = Stamp(*json.loads(stamps[place := at[ref.row]]))
            if stamp.holds(settings, ref):
                found[ref.row] = Match(int(rows[place]), stamp.steps)
        return found

    def feeding(self, table: EpisodeTable, found: dict[int, Match], lock: object) -> EpisodeTable:
        """Let these rows be read from the feed. All else about the table stays."""
        origins, rows = list(table.listing.origins), table.listing.rows
        origin, steps = numbers(rows["origin"]).copy(), numbers(rows["steps"]).copy()
        shard, start, end = (numbers(self.index.rows[name]) for name in ("shard", "start", "end"))
        for row, (at, length) in found.items():
            own, file = origins[origin[row]], self.shards[shard[at]]
            place = int(start[at]), int(end[at])
            reader = PreparedReader(
                file.size, shard=file, place=place, original=own.reader, lock=lock
            )
            origin[row], steps[row] = len(origins), length
            origins.append(own._replace(reader=reader))
        rows = with_column(rows, "origin", origin)
        rows = with_column(rows, "steps", pa.array(steps, mask=steps < 0))
        return replace(table, listing=Listing(rows, origins))


def unprepared(
    table: EpisodeTable, found: dict[int, Match], n_workers: int | None = None
) -> EpisodeTable:
    """Keep the episodes that are still to prepare, with their lengths."""
    return measure(table.only(np.setdiff1d(table.rows, list(found)).astype(int)), n_workers)[0]


class PreparedSpec(DatasetSpec):
    """A dataset whose episodes are read from its prepared feed, where that has them."""

    @classmethod
    def over(cls, spec: DatasetSpec) -> "PreparedSpec":
        prepared = cls(**{field.name: getattr(spec, field.name) for field in fields(spec)})
        vars(prepared).update(vars(spec))  # With its listing, if it has made one.
        return prepared

    def training(self) -> EpisodeTable:
        return self._feeding(super().training(), "training")

    def held_out(self) -> EpisodeTable:
        return self._feeding(super().held_out(), "held-out")

    def _feeding(self, table: EpisodeTable, side: str) -> EpisodeTable:
        assert self.profile
        folder = self.profile.prepared_folder / self.name
        lock = _ReadLock(folder / READERS)
        store = PreparedStore.read(folder, Finish.of(self.profile))
        found = store.match(table)
        if missing := len(unprepared(table, found)):
            if not found and side == "training":
                cause = "there is no prepared feed"
                if store.live.any():
                    cause = "it was prepared from other recordings, or with other settings"
                raise DataError(f"{folder}: {cause}.", fix=PREPARE_FIX)
            if side not in (warned := vars(self).setdefault("warned_of", set())):
                warned.add(side)
                _log.warning(_LACKS, self.name, counted(missing, f"{side} episode"), PREPARE_FIX)
        return store.feeding(table, found, lock)


class _ReadLock:
    """A shared lock that ends with this object. A copy in another process takes its own."""

    def __init__(self, file: Path) -> None:
        self._file, self._descriptor = file, -1
        if file.exists():
            self._descriptor = os.open(file, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadLock, (self._file,)

    def close(self, _close: Callable[[int], None] = os.close) -> None:
        if self._descriptor >= 0:
            _close(self._descriptor)
            self._descriptor = -1

    __del__ = close


@contextmanager
def without_readers(folder: Path) -> Iterator[bool]:
    """Keep loaders from opening a feed during the block. False if one has it open already."""
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder / READERS, busy="It has readers."))
        except PassingFault:
            alone = False
        else:
            alone = True
        yield alone
