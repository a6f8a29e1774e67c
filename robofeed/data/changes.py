"""Compare a store with its source: which stored episodes are unchanged, mended, gone or moved."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from robofeed.data.loop import READ_FAULTS, raise_faults, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import UNSETTLED, in_groups, is_link
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError
from robofeed.formats.identity import content_digest, source_hint
from robofeed.formats.store.comparing import compare_arrays, compare_frames, compare_metadata
from robofeed.formats.store.index import StoreIndex
from robofeed.formats.store.manifest import Manifest
from robofeed.images.frames import Array
from robofeed.images.recoding import Frames
from robofeed.support.columns import Mask, Numbers, is_among, positions, to_arrow
from robofeed.support.remote.paths import as_path
from robofeed.support.text import counted
from robofeed.support.workers import count_workers

_BYTES_A_SECOND = 300e6
_SECONDS_AN_EPISODE = 0.002
_log = logging.getLogger(__name__)


class Status(IntEnum):
    """What has become of a stored episode's source."""

    UNKNOWN = 0
    """It is still being written, or the recipe's `episodes` does not list it."""
    SAME = 1
    MENDED = 2
    """It is a new version of the same recording."""
    DISPLACED = 3
    """Another recording has its id."""
    GONE = 4


@dataclass
class Comparison:
    """The status of each copy that readers see, or will see once the last shards are published."""

    source: EpisodeTable
    manifest: Manifest
    index: StoreIndex
    chosen: Mask
    """The index's rows that are in `stored`."""
    stored: EpisodeTable
    newest: Mask
    published: Mask
    match: Numbers
    """The source's row with the same id, or -1."""
    status: Numbers
    n_workers: int | None
    hints: dict[int, int] = field(default_factory=dict)
    """The new hint of each row whose files have changed and whose content has not."""
    digests: dict[int, str] = field(default_factory=dict)
    """Of those rows, in a store that may not have recorded them."""
    differences: dict[int, str] = field(default_factory=dict)
    """The first array that differs, by row."""

    @property
    def frames(self) -> Frames:
        return Frames.recorded(self.manifest.frames)

    @cached_property
    def index_rows(self) -> Numbers:
        return np.flatnonzero(self.chosen)

    def history(self, column: str, rows: Numbers) -> list[Any]:
        return list(self.index.rows[column].take(self.index_rows[rows]).to_pylist())

    def sources_of(self, stored: Mask) -> Mask:
        """Mark the source's rows that have the ids of these stored rows."""
        marked = np.zeros(len(self.source.kept), bool)
        marked[self.match[stored & (self.match >= 0)]] = True
        return marked

    @cached_property
    def orphans(self) -> dict[int, str]:
        """The digest of each stored episode that is no longer found under its id."""
        rows = np.flatnonzero(self.status >= Status.DISPLACED)
        digests = dict(zip(rows.tolist(), self.history("digest", rows), strict=True))
        unknown = self.stored.only([row for row, digest in digests.items() if not digest])
        for ref, digest, _, _ in visit(unknown, _digest, self.n_workers):
            digests[ref.row] = digest or ""  # A damaged copy matches nothing.
        return digests


def compare(
    source: EpisodeTable, manifest: Manifest, index: StoreIndex, n_workers: int | None = None
) -> Comparison:
    """Match stored episodes with the source's by id, and read those whose hint has changed."""
    source = source.unfiltered()
    published, newest = index.live(manifest, manifest.published or 0), index.live(manifest)
    chosen, origin = published | newest, (source.path, manifest.format)
    stored = EpisodeTable(
        source.name, index.store, "store", index.listing(chosen), source.options, origin
    )
    match = positions(stored["id"], source["id"].combine_chunks())
    status = np.where(match < 0, Status.GONE, Status.UNKNOWN)
    if (pattern := source.options.recipe.groups) and manifest.format == "hdf5":
        status[~in_groups(stored, pattern)] = Status.UNKNOWN
    found = Comparison(
        source, manifest, index, chosen, stored, newest[chosen], published[chosen], match, status,
        n_workers,
    )  # fmt: skip
    rows = np.flatnonzero(np.append(~is_among(source["reason"], [UNSETTLED]), False)[match])
    # Another folder may hold files of the same names, sizes and times.
    same_folder = as_path(manifest.source).resolve() == source.path.resolve()
    history = zip(found.history("hint", rows), found.history("fingerprint", rows), strict=True)
    doubts: dict[int, _Doubt] = {}
    for row, ref, (hint, then) in zip(
        rows.tolist(), source.refs(match[rows]), history, strict=True
    ):
        if ref.part.file.size < 0:  # The dataset's metadata still lists a deleted file.
            status[row] = Status.GONE
        elif same_folder and hint == source_hint(ref.part, ref.entry):
            status[row] = Status.SAME
        else:
            doubts[row] = _Doubt(ref, hint, then == to_arrow(ref.part.fingerprint), same_folder)
    _resolve(found, doubts)
    # An unpublished copy is about to take this one's id, and there is no source to judge them by.
    status[~found.newest & np.isin(status, (Status.GONE, Status.UNKNOWN))] = Status.DISPLACED
    return found


class _Doubt(NamedTuple):
    """A source whose hint is not the one that the store has."""

    source: EpisodeRef
    hint: int | None
    """None in a store that has not recorded one."""
    same_fingerprint: bool
    same_folder: bool


def _resolve(found: Comparison, doubts: dict[int, _Doubt]) -> None:
    size = sum(doubt.source.part.episode_bytes for doubt in doubts.values())
    seconds = len(doubts) * _SECONDS_AN_EPISODE + size / _BYTES_A_SECOND
    if seconds > 1:
        episodes = counted(len(doubts), "episode")
        _log.info("%s: Comparing %s with the store's copies.", found.source.name, episodes)
    workers = count_workers(found.n_workers, seconds=seconds)
    work, faults = partial(_judge, found.frames), {}
    for ref, verdict, fault, _ in visit(
        found.stored.only(list(doubts)), work, workers, collect=READ_FAULTS, extra=doubts.get
    ):
        if fault:
            if found.source.kept[found.match[ref.row]]:  # An excluded file may be as it likes.
                faults[ref.row] = fault
            continue
        found.status[ref.row], hint, digest, difference = verdict
        if hint is not None and hint != doubts[ref.row].hint:
            found.hints[ref.row], found.digests[ref.row] = hint, digest
        if difference:
            found.differences[ref.row] = difference
    raise_faults(faults)


class _Verdict(NamedTuple):
    status: Status
    hint: int | None = None
    digest: str = ""
    difference: str | None = None


def _judge(frames: Frames, stored: EpisodeReader, doubt: _Doubt) -> _Verdict:
    copy = stored.recording
    try:
        source = doubt.source.open()
        recording = source.recording
        _ = recording.arrays  # Finds the files that it links to.
        linked = recording.linked_files()
        hint = source_hint(recording.part, recording.entry, linked)
        if doubt.same_folder and hint == doubt.hint:
            return _Verdict(Status.SAME)
        if difference := compare_arrays(recording, copy):
            mended = any(_is_mended(source, stored, field) for field in FIELDS)
            return _Verdict(Status.MENDED if mended else Status.DISPLACED, difference=difference)
        # With no hint to go by, sizes and times vouch for the frames, as they did when converted.
        trusted = hint == doubt.hint or (not doubt.hint and doubt.same_fingerprint and not linked)
        if not trusted and compare_frames(recording, copy, frames):
            return _Verdict(
                Status.MENDED
                if any(_rows(copy.array(k)) for k in copy.arrays)
                else Status.DISPLACED
            )
        if compare_metadata(recording, copy) or tuple(recording.entry.splits) != copy.entry.splits:
            return _Verdict(Status.MENDED)
    except DataError:  # Converting a damaged source reports it, and a damaged copy is replaced.
        return _Verdict(Status.DISPLACED if _is_readable(stored) else Status.MENDED)
    recording.part.check_unchanged()
    return _Verdict(Status.SAME, hint, _digest(stored))


def _is_readable(stored: EpisodeReader) -> bool:
    try:
        return bool(_digest(stored))
    except DataError:
        return False


def _is_mended(new: EpisodeReader, old: EpisodeReader, field: str) -> bool:
    """Tell whether half the rows of the state, or of the action, are the same."""
    pieces, usual = getattr(new.recipe, field), getattr(old.recording.conventions, field)
    keys = [piece.key for piece in pieces] if pieces else [usual]
    if not (pieces or (usual and old.recording.has_array(usual))):
        keys = [key for key, info in old.recording.arrays.items() if len(info.shape) == 2]
    keys = [k for k in keys if old.recording.has_array(k) and new.recording.has_array(k)]
    pairs = ((_rows(old.recording.array(k)), _rows(new.recording.array(k))) for k in keys)
    shares = [len(a & b) / min(len(a), len(b)) for a, b in pairs if a and b]
    return bool(shares) and min(shares) >= 0.5


def _rows(values: Array) -> set[bytes]:
    """Give the distinct rows; or none, if so few differ that any two recordings may share them."""
    if values.dtype.kind != "f" or not values.ndim:
        return set()
    with np.errstate(over="ignore"):
        distinct = {row.tobytes() for row in values.astype(np.float32)}
    return distinct if len(distinct) > max(2, len(values) // 10) else set()


def _digest(episode: EpisodeReader) -> str:
    return content_digest(episode.recording)


class Move(NamedTuple):
    """A stored episode whose recording now has another name."""

    donor: Comparison
    row: int


def find_moves(own: Comparison, donors: Callable[[], Iterable[Comparison]]) -> dict[int, Move]:
    """Find the source's rows that are, under another name, orphans of this store or of others."""
    source = own.source
    known = (own.status == Status.SAME) & own.published | (own.status == Status.MENDED)
    skipped = own.sources_of(known | (own.status == Status.UNKNOWN))
    arrivals = ~(skipped | is_link(source) | is_among(source["reason"], [UNSETTLED]))
    if not (arrivals.any() or own.hints):
        return {}
    orphans: dict[str, list[Move]] = defaultdict(list)
    lengths, stamps = set(), set()
    for donor in (own, *donors()):
        rows = np.array(list(donor.orphans), int)
        lengths |= set(donor.history("steps", rows))
        history = (donor.history(name, rows) for name in ("hint", "file", "fingerprint"))
        stamps |= {
            then.removeprefix(file) for hint, file, then in zip(*history, strict=True) if not hint
        }
        for row, digest in donor.orphans.items():
            orphans[digest].append(Move(donor, row))
    if not orphans:
        return {}
    # A store that has no hints may hold a file under both its names. Renaming keeps size and time.
    for ref in source.refs(own.match[list(own.hints)]):
        arrivals[ref.row] |= ref.part.fingerprint.removeprefix(ref.part.name) in stamps
    work, arrived = partial(_digest_if, lengths), source.only(np.flatnonzero(arrivals))
    alike = {
        ref.row: orphans[digest]
        for ref, digest, _, _ in visit(arrived, work, own.n_workers)
        if digest and digest in orphans
    }

    def copies(row: int) -> list[tuple[EpisodeRef, Frames]]:
        return [(next(m.donor.stored.refs(np.array([m.row]))), m.donor.frames) for m in alike[row]]

    moves: dict[int, Move] = {}
    taken: set[tuple[int, int]] = set()
    for ref, same, _, _ in visit(source.only(list(alike)), _twins, own.n_workers, extra=copies):
        free = (alike[ref.row][at] for at in same or ())
        if move := next((m for m in free if (id(m.donor), m.row) not in taken), None):
            moves[ref.row] = move
            taken.add((id(move.donor), move.row))
    return moves


def _digest_if(lengths: set[int | None], episode: EpisodeReader) -> str | None:
    return _digest(episode) if lengths & {None, episode.recording.steps} else None


def _twins(episode: EpisodeReader, copies: Sequence[tuple[EpisodeRef, Frames]]) -> list[int]:
    """Give the positions of the copies that have this episode's frames too."""
    return [
        at
        for at, (ref, frames) in enumerate(copies)
        if not compare_frames(episode.recording, ref.open().recording, frames)
    ]
