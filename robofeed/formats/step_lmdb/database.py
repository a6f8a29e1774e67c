"""An LMDB file of pickles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from robofeed.errors import DataError
from robofeed.formats.faults import Malformed
from robofeed.formats.step_lmdb.tree import Tree
from robofeed.support import pickles
from robofeed.support.handles import CachedByteFile, Handle
from robofeed.support.remote.reading import Listed
from robofeed.support.sources import File, reading

RESTORE_FIX = "Restore the database from a copy, or write it again."

_NUMBERED = re.compile(rb"(.+)_([0-9])[0-9]*", re.DOTALL)
_MOST_NAMES = 10_000


class Database:
    """An open LMDB file. Its methods raise `Malformed`, which `opened` turns into `DataError`."""

    def __init__(self, path: str) -> None:
        self._file = CachedByteFile(path)
        size = path.size if isinstance(path, Listed) else File.at(path).size
        self._tree = Tree(self._file.read, size)

    @property
    def key_count(self) -> int:
        return len(self._tree)

    def get(self, key: str) -> bytes | None:
        return self._tree.get(key.encode())

    def has(self, key: str) -> bool:
        return key.encode() in self._tree

    def integer(self, key: str) -> int:
        """Read a step's or an episode's number."""
        if (data := self.get(key)) is None:
            raise Malformed(f"there is no key '{key}'")
        try:
            value: Any = pickles.loads(data)
        except pickles.BadPickle as error:
            raise Malformed(f"'{key}' does not load: {error}") from None
        value = value.item() if getattr(value, "size", 0) == 1 else value
        if type(value) is not int or not 0 <= value < 1 << 40:
            raise Malformed(f"'{key}' is not the number of a step or an episode")
        return value

    def names(self, *, every_key: bool = False) -> tuple[list[str], list[str]]:
        """Return the prefixes of numbered keys, and the keys that have no number.

        Without `every_key` it takes a few seeks a name, and misses a name such as `rgb_10`,
        whose keys lie among those of `rgb`.
        """
        numbered: dict[str, None] = {}
        others: list[str] = []
        for key in self._tree.keys_from(b"") if every_key else self._one_key_per_name():
            if match := _NUMBERED.fullmatch(key):
                numbered[match[1].decode(errors="replace")] = None
            else:
                others.append(key.decode(errors="replace"))
            if len(numbered) + len(others) > _MOST_NAMES:
                raise Malformed("its keys are not a few names, each followed by a number")
        return list(numbered), others

    def close(self) -> None:
        self._file.close()

    def _one_key_per_name(self) -> Iterator[bytes]:
        position = b""
        while (key := next(self._tree.keys_from(position), None)) is not None:
            yield key
            match = _NUMBERED.fullmatch(key)
            position = b"%s_%s:" % match.groups() if match else key + b"\0"  # ':' follows '9'.


@contextmanager
def opened(handle: Handle[Database]) -> Iterator[Database]:
    """Yield the database. It is not locked, so check afterwards that no writer changed it."""
    file = handle.file
    with reading(file):
        try:
            yield handle.get()
        except Malformed as error:
            raise DataError(f"{file.path}: {error}.", fix=RESTORE_FIX) from None
    if not file.tag:  # Reads from a bucket already check the ETag.
        file.check_unchanged()
