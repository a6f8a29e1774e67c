"""A ROS 2 bag's SQLite file."""

import os
import shutil
import sqlite3
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from robofeed.formats.bags.salvage import Pages
from robofeed.formats.bags.storage import CUT_OFF, LOCATION, Channel, Payload, Read, local_copy
from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array
from robofeed.support.handles import Handle
from robofeed.support.sources import File

MAGIC = b"SQLite format 3\0"

_HEADER = struct.Struct(">16xH10xI")
"""The size of a page, and the number of pages."""
_HEAD_BYTES = 256
_SMALL_BYTES, _IDS_AT_ONCE = 8 << 10, 512
_JOURNALS = ("-wal", "-journal")
_ROW = np.dtype([("channel", "i8"), ("time", "i8"), ("offset", "i8"), ("size", "i8")])


class SqliteFile:
    """Read with SQLite, unless it is cut short: SQLite then refuses it, and `Pages` reads it."""

    layout = "ros2"
    chunks_are_compressed = False

    def __init__(self, read: Read, size: int, file: File, copy: str | None) -> None:
        """`copy` is the decompressed file, which the caller removes after this call."""
        self._lock = threading.Lock()
        page, pages = _HEADER.unpack(read(0, _HEADER.size).ljust(_HEADER.size, b"\0"))
        page = 1 << 16 if page == 1 else page
        journals = [path for end in _JOURNALS if _has_content(path := file.path + end)]
        short = not journals and (size < page * pages or size % (page or 1) > 0 or not pages)
        self.damage = CUT_OFF if short or journals else None
        self._pages = Pages(read, size, page) if short else None
        self._handle: Handle[sqlite3.Connection] | None = None
        self.channels: dict[int, Channel] = {}
        with _explaining():
            if self._pages:
                self.channels = self._pages.channels()
                return
            if journals:
                self._own = _with_journals(file.path, journals)
            elif copy or file.tag:
                self._own = _connect(copy) if copy else _fetched(read)
            else:
                self._handle = Handle.shared(file, _connect)
            self.channels = _channels(self._database())

    def locate(self) -> tuple[Array, Array]:
        query = "SELECT topic_id, timestamp, id, length(data) FROM messages ORDER BY id"
        with self._lock, _explaining():
            rows = self._pages.messages() if self._pages else self._database().execute(query)
            found = np.fromiter(rows, _ROW)
        located = np.zeros(len(found), LOCATION)
        for name in ("time", "offset", "size"):
            located[name] = found[name]
        return found["channel"], located

    def read(self, rows: Array, head: bool = False) -> Iterator[Payload]:
        ids = rows["offset"].tolist()
        try:
            if self._pages:
                yield from map(self._pages.message, ids)
            elif len(ids) > 1 and rows["size"].max() <= _SMALL_BYTES:
                for start in range(0, len(ids), _IDS_AT_ONCE):
                    yield from self._select(ids[start : start + _IDS_AT_ONCE])
            else:
                for id in ids:
                    yield self._blob(id, _HEAD_BYTES if head else -1)
        except (sqlite3.Error, KeyError) as error:
            raise Malformed(f"its database is damaged ({error})") from None

    def _select(self, ids: list[int]) -> list[bytes]:
        """For small messages, one query is several times faster than a blob for each."""
        marks = ",".join("?" * len(ids))
        query = f"SELECT id, CAST(data AS BLOB) FROM messages WHERE id IN ({marks})"
        with self._lock:
            found = dict(self._database().execute(query, ids))
        return [found[id] for id in ids]

    def _blob(self, id: int, size: int) -> bytes:
        with self._lock, self._database().blobopen("messages", "data", id, readonly=True) as blob:
            return blob.read(size)

    def verify(self) -> None:
        """SQLite keeps no checksums."""

    def _database(self) -> sqlite3.Connection:
        return self._handle.get() if self._handle else self._own


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, AttributeError, TypeError, ValueError) as error:
        raise Malformed(f"it is not a ROS 2 bag's database, or is damaged ({error})") from None


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _connect(path: str) -> sqlite3.Connection:
    """Open a file so that SQLite takes no lock, and leaves no file beside it."""
    uri = f"{Path(path).absolute().as_uri()}?immutable=1"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
    connection.execute("PRAGMA schema_version")  # Opens it, so that its name may now be removed.
    return connection


def _fetched(read: Read) -> sqlite3.Connection:
    with local_copy(read) as copy:
        return _connect(copy.name)


def _with_journals(path: str, journals: list[str]) -> sqlite3.Connection:
    """Let SQLite finish or undo what the recorder was writing, in a copy."""
    with tempfile.TemporaryDirectory(prefix="robofeed-bag-") as folder:
        copy, *_ = [shutil.copyfile(p, Path(folder, Path(p).name)) for p in (path, *journals)]
        with closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")
        return _connect(str(copy))


def _channels(database: sqlite3.Connection) -> dict[int, Channel]:
    definitions = {}
    if database.execute("PRAGMA table_info(message_definitions)").fetchall():
        query = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
        definitions = {type: (form, text.encode()) for type, form, text in database.execute(query)}
    topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
    return {
        id: Channel(str(name), str(type), encoding, *definitions.get(type, ("", b"")))
        for id, name, type, encoding in topics
    }
