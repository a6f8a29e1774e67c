"""The page's view of the files of decisions: one decision an episode, read and edited by number.

A decision travels as the keys that the file has, less `digest` and `clock`. Where those no longer
fit the recording, they travel under `stale`, and stay in the file until an edit leaves that out.
"""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from robofeed.data.deciding import full_name, names_by_row, stamped
from robofeed.data.decision_editing import Change, EditConflict, edit_decisions
from robofeed.data.decisions import Decision, load_decisions
from robofeed.data.loop import READ_FAULTS, visit
from robofeed.data.reader import EpisodeReader
from robofeed.errors import UsageError
from robofeed.review.catalogue import Catalogue
from robofeed.support.columns import is_wild
from robofeed.support.config import check_settings
from robofeed.support.files import digest

Content = dict[str, Any]
_STAMP = ("digest", "clock")


class Edit(NamedTuple):
    episode: int
    old: Content | None
    """The decision as the page last saw it."""
    new: Content | None


class Standing(NamedTuple):
    """What the files say about one episode."""

    name: str | None = None
    """Of the entry that is about this episode alone, in the file that is edited."""
    own: Decision | None = None
    shared: Decision | None = None
    """What patterns, its file's entry and an overruled file say."""

    @property
    def decision(self) -> Decision | None:
        return self.shared.under(self.own) if self.shared and self.own else self.own or self.shared


class Ledger:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._files = list(dict.fromkeys(f for each in catalogue.datasets for f in each.files))
        self._lock = threading.Lock()
        self._read_at: list[object] | None = None
        self._standings: dict[int, Standing] = {}
        self._stamps: dict[int, Decision] = {}
        """The digest and the clock that each episode has now, where they have been read."""
        self._stale: set[int] = set()
        self._refresh()

    def read(self, known: str) -> tuple[str, dict[int, Content] | None]:
        """Give the files' revision and, unless that is the `known` one, every decision."""
        with self._lock:
            self._refresh()
            if (revision := digest([self._read_at, sorted(self._stale)])) == known:
                return revision, None
            return revision, {n: own for n in self._standings if (own := self._content(n))}

    def find_stale(self, n_workers: int | None) -> None:
        """Read the episodes whose decisions have a digest, to see which have changed since."""
        decided = {number: standing.decision for number, standing in self._standings.items()}
        stamps = self._stamp([n for n, d in decided.items() if d and d.digest], n_workers)
        with self._lock:
            self._stamps |= stamps
            self._mark_stale()

    def edit(self, edits: Sequence[Edit]) -> None:
        """Make these edits, or none if an episode's decision is not as the page saw it."""
        with self._lock:
            self._stamps |= self._stamp([edit.episode for edit in edits if edit.new], 1)
            self._refresh()
            self._mark_stale()
            changes: dict[Path, dict[str, Change]] = {}
            for number, old, new in edits:
                if (now := self._content(number)) == new:  # A request may arrive twice.
                    continue
                dataset, position = self._catalogue.locate(number)
                id, file = dataset.table.ref(position).entry.id, dataset.files[-1]
                if now != old:
                    raise EditConflict(
                        f"The decision on {id} was changed in another tab, or in {file.name}.",
                        fix="It is now shown as it stands. Decide again if need be.",
                    )
                standing = self._standings.get(number, Standing())
                name = standing.name or full_name(dataset.table, id)
                entry = self._entry(number, standing, new or {}, f"{file}, '{name}'")
                changes.setdefault(file, {})[name] = standing.own, entry
            for file, own in changes.items():
                edit_decisions(file, own)

    def _entry(self, number: int, standing: Standing, new: Content, where: str) -> Decision | None:
        """Give the entry that, on top of what the episode shares with others, decides `new`."""
        wanted = _unstamped(check_settings(Decision, _without(new, ["stale"]), where))
        shared = standing.shared
        given = _unstamped(shared) if shared else {}
        own = Decision(**{key: value for key, value in wanted.items() if given.get(key) != value})
        result = _unstamped(shared.under(own) if shared else own)
        if lasting := [key for key in result if result[key] != wanted.get(key)]:
            raise UsageError(
                f"{where}: its `{lasting[0]}` comes from an entry that other episodes share, such "
                "as a pattern.",
                fix="Change that entry in the file.",
            )
        if not own.content():
            return None
        now = self._stamps.get(number, Decision())
        typed = standing.own and not standing.own.digest  # A person's entry gains no digest.
        stamp = {
            "digest": None if typed else now.digest,
            "clock": now.clock if own.changes_length else None,
        }
        return check_settings(Decision, own.content() | (new.get("stale") or _given(stamp)), where)

    def _content(self, number: int) -> Content | None:
        if not (decision := self._standings.get(number, Standing()).decision):
            return None
        content = _unstamped(decision)
        if content and number in self._stale:
            content["stale"] = _without(decision.content(), content)
        return content or None

    def _refresh(self) -> None:
        """Read the files again if one has changed."""
        if (state := [_state_of(file) for file in self._files]) != self._read_at:
            entries = {file: load_decisions(file, missing_ok=True) for file in self._files}
            self._standings, self._read_at = _standings(self._catalogue, entries), state
            self._mark_stale()

    def _mark_stale(self) -> None:
        standings = self._standings
        decided = ((n, standings[n].decision) for n in self._stamps if n in standings)
        self._stale = {n for n, own in decided if own and not _fits(own, self._stamps[n])}

    def _stamp(self, numbers: Collection[int], n_workers: int | None) -> dict[int, Decision]:
        """An episode that cannot be read gets no stamp, and can still be dropped."""
        catalogue, stamps = self._catalogue, {}
        for dataset, first in zip(catalogue.datasets, catalogue.firsts, strict=False):
            table, unread = dataset.table, set(numbers) - self._stamps.keys()
            rows = {int(table.rows[n - first]): n for n in unread if 0 <= n - first < len(table)}
            if rows:
                chosen = table.unfiltered().only(list(rows))
                for outcome in visit(chosen, _stamp_of, n_workers, collect=READ_FAULTS):
                    if outcome.value:
                        stamps[rows[outcome.ref.row]] = outcome.value
        return stamps


def _standings(
    catalogue: Catalogue, entries: Mapping[Path, Mapping[str, Decision]]
) -> dict[int, Standing]:
    named = [
        {file: names_by_row(dataset.table, entries[file]) for file in dataset.files}
        for dataset in catalogue.datasets
    ]
    uses = Counter(
        (file, name)
        for files in named
        for file, rows in files.items()
        for names in rows.values()
        for name in names
    )
    standings = {}
    for dataset, first, files in zip(catalogue.datasets, catalogue.firsts, named, strict=False):
        table, edited = dataset.table, dataset.files[-1]
        for number, (row, id) in enumerate(
            zip(table.rows.tolist(), table.ids(), strict=True), first
        ):
            if not (found := [(f, name) for f in files for name in files[f].get(row, ())]):
                continue
            (file, name), standing = found[-1], Standing()
            exact = name.endswith(id) and not is_wild(name.removesuffix(id))
            if file == edited and exact and uses[file, name] == 1:
                standing = Standing(name, entries[file][found.pop()[1]])
            for file, name in found:
                shared, more = standing.shared, entries[file][name]
                standing = standing._replace(shared=shared.under(more) if shared else more)
            standings[number] = standing
    return standings


def _stamp_of(episode: EpisodeReader) -> Decision:
    return stamped(Decision(keep=((0, None),)), episode)


def _fits(decision: Decision, now: Decision) -> bool:
    """Tell whether a decision was made on the recording, and the clock, as they are now."""
    then, present = decision.digest or "", now.digest or ""
    if not (then.startswith(present) or present.startswith(then)):
        return False
    if not (decision.clock and now.clock and decision.changes_length):
        return True
    return bool(_given(dict(decision.clock)).items() <= dict(now.clock).items())


def _unstamped(decision: Decision) -> Content:
    return _without(decision.content(), _STAMP)


def _without(content: Content, keys: Collection[str]) -> Content:
    return {key: value for key, value in content.items() if key not in keys}


def _given(content: Content) -> Content:
    return {key: value for key, value in content.items() if value is not None}


def _state_of(file: Path) -> object:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
