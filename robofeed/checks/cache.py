"""Keep each episode's measurements, and each dataset's findings, between checks.

A dataset has one SQLite file in the user's cache. All of it can be deleted.
"""

import base64
import json
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robofeed import __version__
from robofeed.checks.curation.footage import Footage
from robofeed.checks.curation.movement import Movement
from robofeed.checks.findings import CheckReport, EpisodeFacts, Finding
from robofeed.checks.outline import EpisodeOutline, Motion, Shape
from robofeed.data.frozen import episode_hint
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.stats.cache import USER_CACHE_BYTES, Cache
from robofeed.support.files import digest, hash_text, user_cache

VERSION = 14
"""Raise it with any change to a rule or a measurement."""

_KEPT_REPORTS = 8
_KEPT_VARIANTS = 4
"""Of one episode: with and without frames, a recipe or a decision."""
_SECONDS_A_COMMIT = 5
_SCHEMA = """
create table if not exists episodes (key text unique, id text, record text);
create index if not exists episodes_by_id on episodes (id);
create table if not exists reports (key text unique, record text);
"""
_TYPES: dict[str, Any] = {
    kind.__name__: kind for kind in (EpisodeOutline, Finding, Footage, Motion, Movement, Shape)
}
_log = logging.getLogger(__name__)


@contextmanager
def open_cache(table: EpisodeTable, *, quick: bool) -> Iterator["CheckCache"]:
    folders = Cache(user_cache("checks"), USER_CACHE_BYTES)
    with folders.using(digest([str(table.path), table.format])) as folder:
        cache = CheckCache(folder / f"checks-{VERSION}.sqlite", table, quick)
        try:
            yield cache
        finally:
            cache.flush()
    if cache.grown:
        folders.trim()


class CheckCache:
    """The cached results of one table's episodes."""

    def __init__(self, file: Path, table: EpisodeTable, quick: bool) -> None:
        self.grown = False
        self._file = file
        self._options, self._about = table.options, [VERSION, __version__, quick]
        self._salt = digest([*self._about, table.options.record()])
        self._keys = {ref.row: self._key(ref) for ref in table}
        self._report_key = digest([len(table.kept), *self._keys.values()])
        self._unsaved: list[tuple[str, str, str]] = []
        self._saved_at = time.monotonic()
        self._whole = True
        self._usable = True

    def recall(self, checked: CheckReport) -> bool:
        """Fill a report in from an earlier check of the same episodes, if there was one."""
        with self._connected() as database:
            query = "select record from reports where key = ?"
            for (record,) in database.execute(query, [self._report_key]):
                checked.episodes, checked.dropped, findings, facts, checked.clocks = json.loads(
                    record
                )
                checked.findings += (Finding(**finding) for finding in findings)
                checked.facts = {id: EpisodeFacts(*own) for id, own in facts.items()}
                return True
        return False

    def remember(self, checked: CheckReport) -> None:
        if not self._whole or any(map(_may_pass, checked.findings)):
            return
        findings = [vars(finding) for finding in checked.findings]
        counts = checked.episodes, checked.dropped
        record = json.dumps([*counts, findings, checked.facts, checked.clocks])
        with self._connected() as database:
            database.execute("replace into reports values (?, ?)", [self._report_key, record])
            newest = "select rowid from reports order by rowid desc limit ?"
            database.execute(f"delete from reports where rowid not in ({newest})", [_KEPT_REPORTS])

    def outlines(self) -> Iterator[tuple[int, EpisodeOutline]]:
        """Yield the row and the outline of each episode that was measured as it is now."""
        with self._connected() as database:
            for row, key in self._keys.items():
                query = "select record from episodes where key = ?"
                for (record,) in database.execute(query, [key]):
                    yield row, json.loads(record, object_hook=_revived)

    def add(self, ref: EpisodeRef, outline: EpisodeOutline) -> None:
        if outline.linked or any(map(_may_pass, outline.findings)):
            self._whole = False
            return
        self._unsaved.append(
            (self._keys[ref.row], ascii(ref.entry.id), json.dumps(_plain(outline)))
        )
        if time.monotonic() - self._saved_at > _SECONDS_A_COMMIT:
            self.flush()

    def flush(self) -> None:
        rows, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if not rows:
            return
        self.grown = True
        with self._connected() as database:
            database.executemany("replace into episodes values (?, ?, ?)", rows)
            newest = "select rowid from episodes where id = :id order by rowid desc limit :kept"
            database.executemany(
                f"delete from episodes where id = :id and rowid not in ({newest})",
                ({"id": id, "kept": _KEPT_VARIANTS} for _, id, _ in rows),
            )

    def _key(self, ref: EpisodeRef) -> str:
        usual = ref.options is self._options
        salt = self._salt if usual else digest([*self._about, ref.options.record()])
        return f"{episode_hint(ref, salt):x}{hash_text(ref.part.file.path):x}"

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Give one transaction. A cache that fails is deleted, and the check goes on without."""
        with ExitStack() as stack:
            try:
                database = self._open(stack, self._file if self._usable else ":memory:")
            except sqlite3.DatabaseError as error:
                self._give_up(error)
                database = self._open(stack, ":memory:")
            try:
                with database:
                    yield database
            except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
                self._give_up(error)

    def _open(self, stack: ExitStack, file: Path | str) -> sqlite3.Connection:
        database = stack.enter_context(closing(sqlite3.connect(file, timeout=30)))
        database.executescript(_SCHEMA)
        return database

    def _give_up(self, error: Exception) -> None:
        _log.warning("%s: %s, so this check is not cached.", self._file, error)
        self._usable = False
        self._file.unlink(missing_ok=True)


def _may_pass(finding: Finding) -> bool:
    """Tell whether a finding can go away while the files stay the same."""
    return finding.kind == "busy" or (finding.kind == "not_checked" and "install" in finding.fix)


def _plain(value: Any) -> Any:
    """Turn a measurement into JSON's types. Each object becomes `{TYPE: content}`."""
    if isinstance(value, np.ndarray):
        return {"array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, dict):
        return {"dict": [[key, _plain(item)] for key, item in value.items()]}
    if (name := type(value).__name__) in _TYPES:
        fields = (
            value if isinstance(value, tuple) else map(value.__getattribute__, value.__match_args__)
        )
        return {name: [_plain(field) for field in fields]}
    if isinstance(value, tuple):
        return {"tuple": [_plain(item) for item in value]}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _revived(tagged: dict[str, Any]) -> Any:
    ((name, content),) = tagged.items()
    if name == "array":
        dtype, shape, data = content
        return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
    if name in ("dict", "tuple"):
        return dict(content) if name == "dict" else tuple(content)
    return _TYPES[name](*content)
