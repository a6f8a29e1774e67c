"""Change a store's manifest, so that what is visible is whole whenever the writer dies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robofeed.errors import DataError, UsageError
from robofeed.formats.store.copying import Copied, shard_draft
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import (
    MANIFEST,
    RECEIPTS,
    RESTORE_FIX,
    Manifest,
    Shard,
    write_receipt,
)
from robofeed.formats.store.recording import StoredRecording
from robofeed.images.recoding import Frames
from robofeed.support.columns import Mask, from_arrow, numbers
from robofeed.support.drafts import drafts_in
from robofeed.support.files import digest, is_draft, locked, sync, user_cache
from robofeed.support.remote.lease import leased
from robofeed.support.remote.paths import Url, is_url

LOCK = ".lock"
_PRUNING_ROUNDS = 64
"""Each rewrites the manifest, and needs room for copies of its share of the shards."""


class StoreEditor:
    """Adds shards and changes the manifest, while it holds the store's lock."""

    def __init__(
        self, store: Path, manifest: Manifest, drafts: Path, confirm: Callable[[], None]
    ) -> None:
        self._confirm = confirm
        self.store = store
        self.manifest = manifest
        self.drafts = drafts
        self.index = StoreIndex.read(store, manifest)
        """As of the last `reindex`."""
        self._added: dict[Shard, list[tuple[int | None, str | None]]] = {}

    @property
    def frames(self) -> Frames:
        return Frames.recorded(self.manifest.frames)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.manifest.shards)

    def add(self, shard: Shard, copies: Sequence[Copied]) -> None:
        """Keep a finished shard, which readers do not see until `publish`."""
        self._name(shard, copies)
        try:
            self._confirm()
            write_receipt(self.store, len(self.manifest.shards) - 1, shard)
        except BaseException:  # Readers stop at the first receipt that is missing.
            del self._added[self.manifest.shards.pop()]
            raise

    def grow(self) -> None:
        """Show readers each shard as it is added, until the next `publish`."""
        self._confirm()
        self.manifest.published = len(self.manifest.shards)
        self.manifest.write(self.store, growing=True)

    def read_index(self) -> StoreIndex:
        """Index the manifest as it is now, with the shards that were added."""
        return StoreIndex.read(self.store, self.manifest, self.index)

    def reindex(self) -> None:
        """Take the manifest's changes into `index`, whose rows get new numbers."""
        index = self.read_index()
        shard, hints, digests = numbers(index.rows["shard"]), {}, {}
        added = [n for n, each in enumerate(index.shards) if each in self._added]
        rows = np.flatnonzero(np.isin(shard, added))
        rows = rows[np.lexsort((numbers(index.rows["start"])[rows], shard[rows]))]
        notes = (note for number in added for note in self._added.pop(index.shards[number]))
        for row, note in zip(rows.tolist(), notes, strict=True):
            hints[row], digests[row] = note
        self.index = index.noting("hint", hints).noting("digest", digests)

    def publish(self, **changes: Any) -> None:
        """Show readers all that is stored, with these changes to the manifest."""
        vars(self.manifest).update(changes, published=len(self.manifest.shards))
        self.save()

    def save(self) -> None:
        self._confirm()
        _commit(self.store, self.manifest)
        self.reindex()
        self.index.save_cache()

    def prune(self) -> int:
        """Free the space of replaced episodes, a few shards at a time, and give the bytes freed."""
        before, manifest, index = self.size, self.manifest, self.index
        live, shard = index.live(manifest), numbers(index.rows["shard"])
        # Oldest first, so that removing an episode never uncovers an earlier version of it.
        stale = np.unique(shard[~live]).tolist()
        step = math.ceil(len(stale) / _PRUNING_ROUNDS) or 1
        for start in range(0, len(stale), step):
            chosen = stale[start : start + step]
            for number in chosen:
                if (own := live & (shard == number)).any():
                    self._copy(index, own)
            gone = {index.shards[number].name for number in chosen}
            manifest.shards = [shard for shard in manifest.shards if shard.name not in gone]
            self.publish(
                dropped={id: name for id, name in manifest.dropped.items() if name not in gone},
                renamed={name: ids for name, ids in manifest.renamed.items() if name not in gone},
            )
        return before - self.size

    def _copy(self, index: StoreIndex, chosen: Mask) -> None:
        history = index.rows.filter(chosen).select(["fingerprint", "hint"]).to_pylist()
        episodes, copies = index.listing(chosen).episodes(np.arange(len(history))), []
        codec = self.frames.codec
        with shard_draft(
            self.drafts, Frames(codec if codec in ("link", "raw") else "keep")
        ) as draft:
            for (part, entry), then in zip(episodes, history, strict=True):
                stored = part.read(entry)
                assert isinstance(stored, StoredRecording)
                copy = draft.add(stored, stored.source)
                line = copy.entry._replace(fingerprint=from_arrow(then["fingerprint"]))
                copies.append(copy._replace(entry=line, hint=then["hint"]))
            self._name(*draft.seal(copies))

    def _name(self, shard: Shard, copies: Sequence[Copied]) -> None:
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
        self._added[shard] = [copy[1:] for copy in sorted(copies, key=_start)]


def _start(copy: Copied) -> int:
    return copy.entry.description[0]


@contextmanager
def open_store(
    store: Path,
    source: str,
    format: str,
    recipe: dict[str, Any],
    asked: Frames | None,
    scratch: Path | None = None,
) -> Iterator[StoreEditor]:
    """Create a store or reopen it, keeping every other writer out."""
    if store.exists() and not (store / MANIFEST).exists():
        entries = store.iterdir() if store.is_dir() else [store]
        # The manifest may be arriving just now, from a conversion that started with this one.
        others = [entry for entry in entries if entry.name != LOCK and not is_draft(entry)]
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
        check_shards(store, manifest)
        _commit(store, manifest)
        with drafts_in(local) as drafts:
            yield StoreEditor(store, manifest, drafts, confirm)


@contextmanager
def _alone(store: Path, scratch: Path | None) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Lock the store. Give a folder for drafts, and a check that the lock is still held."""
    busy = f"{store}: another conversion is writing to this store."
    remote = is_url(store)
    local = (scratch or user_cache("uploads")) / digest(str(store)) if remote else store
    local.mkdir(parents=True, exist_ok=True)
    with locked(local / LOCK, busy=busy):
        if remote:
            with leased(Url.parse(str(store / LOCK)), busy=busy) as lease:
                yield local, lease.confirm
        else:
            yield local, lambda: None


def check_shards(store: Path, manifest: Manifest) -> None:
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
