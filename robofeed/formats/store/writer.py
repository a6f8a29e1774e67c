"""Change a store's manifest, so that what is visible is whole whenever the writer dies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robofeed.errors import DataError, UsageError
from robofeed.formats.base import Part
from robofeed.formats.parts import Parts
from robofeed.formats.store import stored_parts
from robofeed.formats.store.copying import shard_draft
from robofeed.formats.store.index import Index, Row, Stored, read_index
from robofeed.formats.store.manifest import (
    MANIFEST,
    RECEIPTS,
    RESTORE_FIX,
    Manifest,
    Shard,
    write_receipt,
)
from robofeed.images.recoding import Frames
from robofeed.support.drafts import drafts_in
from robofeed.support.files import digest, is_draft, locked, sync, user_cache
from robofeed.support.lookup import Lookup, keys_of
from robofeed.support.remote.lease import leased
from robofeed.support.remote.paths import Url, is_url

_LOCK = ".lock"
_PRUNING_ROUNDS = 64
"""Each rewrites the manifest, and needs room for copies of its share of the shards."""


def unconverted(store: Path, parts: Sequence[Part]) -> Parts:
    """Narrow parts down to the episodes that a reader of the store would not see as they are."""
    if not (store / MANIFEST).exists() or (manifest := Manifest.read(store)).published is None:
        return Parts.of(parts)
    return _missing(Index.shown(store, manifest), parts)


def _missing(stored: Index, parts: Sequence[Part]) -> Parts:
    return Parts.of(parts).where(
        lambda part, entry: not stored.is_current(entry.id, part.fingerprint, entry.splits)
    )


class StoreWriter:
    """The one process that may name shards and change the manifest."""

    def __init__(
        self, store: Path, manifest: Manifest, drafts: Path, confirm: Callable[[], None]
    ) -> None:
        self._confirm = confirm
        self.store = store
        self.manifest = manifest
        self.drafts = drafts
        self.episodes = Index.held(store, manifest)
        """All that are stored, published or not."""

    @property
    def frames(self) -> Frames:
        return Frames.recorded(self.manifest.frames)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.manifest.shards)

    def missing(self, parts: Sequence[Part]) -> Parts:
        return _missing(self.episodes, parts)

    def add(self, shard: Shard) -> None:
        """Keep a finished shard, which readers do not see until `publish`."""
        self._name(shard)
        self._confirm()
        write_receipt(self.store, len(self.manifest.shards) - 1, shard)
        self.episodes.add(shard)

    def publish(
        self,
        source: str,
        recipe: dict[str, Any],
        parts: Sequence[Part],
        excluded: Callable[[Row], bool] | None,
    ) -> None:
        """Show readers all that is stored, but for what the source's files no longer hold."""
        manifest, files = self.manifest, Lookup(keys_of(part.name for part in parts))
        fingerprints = Lookup(keys_of(part.fingerprint for part in parts))
        dropped = {
            row.id: home.shard.name
            for home, row in self.episodes
            if row.fingerprint not in fingerprints and row.part in files
        }
        self.episodes.hide(dropped)
        manifest.dropped |= dropped
        left_out = (row.id for _, row in self.episodes if excluded(row)) if excluded else ()
        manifest.excluded = sorted(left_out)
        manifest.source, manifest.recipe = source, recipe
        manifest.published = len(manifest.shards)
        self._save()

    def prune(self) -> int:
        """Free the space of replaced episodes, a few shards at a time, and give the bytes freed."""
        before, manifest = self.size, self.manifest
        # Oldest first, so that removing an episode never uncovers an earlier version of it.
        stale = [shard for shard in manifest.shards if not all(self._live(shard))]
        step = math.ceil(len(stale) / _PRUNING_ROUNDS) or 1
        for start in range(0, len(stale), step):
            chosen = stale[start : start + step]
            for shard in chosen:
                if live := list(filter(None, self._live(shard))):
                    self._name(self._copy(live))
            gone = {shard.name for shard in chosen}
            manifest.shards = [shard for shard in manifest.shards if shard.name not in gone]
            manifest.dropped = {id: s for id, s in manifest.dropped.items() if s not in gone}
            manifest.published = len(manifest.shards)
            self._save()
        if stale:
            self.episodes = Index.held(self.store, manifest)
        return before - self.size

    def _live(self, shard: Shard) -> Iterator[Stored | None]:
        """Yield each episode of a shard, or None where this is not the copy that counts."""
        for row in read_index(self.store, shard)[1]:
            stored = self.episodes.get(row.id)
            yield stored if stored and stored.home.shard == shard else None

    def _save(self) -> None:
        self._confirm()
        _commit(self.store, self.manifest)

    def _copy(self, episodes: list[Stored]) -> Shard:
        rows, before = [], {row.id: row for _, row in episodes}
        with shard_draft(self.drafts, Frames("link" if self.manifest.linked else "keep")) as draft:
            for part in stored_parts(self.store, episodes):
                for entry in part.entries:
                    place = draft.add(part.read(entry)).description
                    rows.append(before[entry.id]._replace(description=place))
            return draft.seal(rows)

    def _name(self, shard: Shard) -> None:
        for name in (shard.data_file, shard.index_file):
            target = self.store / name
            draft = self.drafts / target.name
            if is_url(target):
                Url.parse(str(target)).upload(draft)
                draft.unlink()
            else:
                target.parent.mkdir(exist_ok=True)
                draft.rename(target)
                sync(target.parent)
        self.manifest.shards.append(shard)


@contextmanager
def open_store(
    store: Path,
    source: str,
    format: str,
    recipe: dict[str, Any],
    asked: Frames | None,
    scratch: Path | None = None,
) -> Iterator[StoreWriter]:
    """Create a store or reopen it, keeping every other writer out."""
    if store.exists() and not (store / MANIFEST).exists():
        entries = store.iterdir() if store.is_dir() else [store]
        # The manifest may be arriving just now, from a conversion that started with this one.
        others = [entry for entry in entries if entry.name != _LOCK and not is_draft(entry)]
        if others and not (store / MANIFEST).exists():
            raise UsageError(
                f"{store}: this already holds something that is not a store.",
                fix="Choose a new or empty folder.",
            )
    elif store.exists():
        Manifest.read(store)  # Someone else's manifest.json is refused before a lock is left.
    with _alone(store, scratch) as (local, confirm):
        manifest = Manifest.read(store, unpublished=True) if (store / MANIFEST).exists() else None
        if manifest is None or not manifest.shards:
            manifest = Manifest(source, recipe, format, (asked or Frames()).record())
        if asked not in (None, own := Frames.recorded(manifest.frames)):
            raise UsageError(
                f"{store}: this store was made with `{own}`, not `{asked}`.",
                fix="Leave those flags out to add to it, or convert into a new folder.",
            )
        _check_shards(store, manifest)
        _commit(store, manifest)
        with drafts_in(local) as drafts:
            yield StoreWriter(store, manifest, drafts, confirm)


@contextmanager
def _alone(store: Path, scratch: Path | None) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Keep other writers out. Give a folder for drafts, and a check that none has taken over."""
    busy = f"{store}: another conversion is writing to this store."
    remote = is_url(store)
    local = (scratch or user_cache("uploads")) / digest(str(store)) if remote else store
    local.mkdir(parents=True, exist_ok=True)
    with locked(local / _LOCK, busy=busy):
        if remote:
            with leased(Url.parse(str(store / _LOCK)), busy=busy) as lease:
                yield local, lease.confirm
        else:
            yield local, lambda: None


def _check_shards(store: Path, manifest: Manifest) -> None:
    for shard in manifest.shards:
        file = store / shard.data_file
        if not file.exists() or file.stat().st_size != shard.size:
            raise DataError(f"{file}: this shard is missing or cut short.", fix=RESTORE_FIX)


def _commit(store: Path, manifest: Manifest) -> None:
    """Write the manifest, then remove the receipts, and the shards that it does not name."""
    manifest.write(store)
    named = {shard.name for shard in manifest.shards}
    stem = "[0-9a-f]" * 16
    for file in (*store.glob(f"shards/{stem}.lmdb"), *store.glob(f"index/{stem}.json")):
        if file.stem not in named:
            file.unlink()
    receipts = [*store.glob(RECEIPTS), *filter(is_draft, store.glob("index/.*"))]
    for file in receipts:
        file.unlink()
    if receipts and not is_url(store):  # One that came back after a prune would count again.
        sync(store / "index")
