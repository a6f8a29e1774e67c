"""Source files: listed once in natural order, and watched for changes."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from robofeed.errors import DataError, SourceChanged, explain_os_error
from robofeed.support.remote.paths import Url, is_url
from robofeed.support.remote.reading import Listed, RemoteFile
from robofeed.support.remote.service import Object

SETTLE_SECONDS = 2.0
"""A damaged file that stays unchanged for this long is corrupt, not still being written."""

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+(ext-.*\s+)*oid sha256:")
_LFS_POINTER_BYTES = range(100, 1024)
_NUMBER = re.compile(r"([0-9]+)")


class File(NamedTuple):
    """A file's path, size and times when it was listed. A missing file has the size -1."""

    path: str
    size: int
    modified_ns: int
    tag: str = ""
    """For an object in a bucket, its ETag, which takes the place of its time."""
    changed_ns: int = 0
    """Its `ctime`, which `cp -p` cannot set back."""

    @classmethod
    def at(cls, path: str | Path) -> "File":
        if is_url(path):
            found = Url.parse(str(path)).describe()
            return cls(str(path), found.size, 0, found.tag)
        status = os.stat(path)
        return cls(str(path), status.st_size, status.st_mtime_ns, "", status.st_ctime_ns)

    @classmethod
    def or_missing(cls, path: str | Path) -> "File":
        """Describe a file that may be absent or a broken link; its reader then reports that."""
        try:
            return cls.at(path)
        except (FileNotFoundError, NotADirectoryError):
            return cls(str(path), -1, 0)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read_bytes(self) -> bytes:
        """Read a small file whole."""
        if self.tag:
            return RemoteFile(self.pinned).fetch(0, self.size)
        return Path(self.path).read_bytes()

    @property
    def pinned(self) -> str:
        """The path to open. In a bucket, reads through it fail once the ETag has changed."""
        return Listed.of(self.path, self.size, self.tag) if self.tag else self.path

    def check_unchanged(self) -> None:
        """Raise `SourceChanged` unless the file is still as listed.

        `ctime` is ignored, so that a `chmod` or a backup's hard link does not stop a running job.
        """
        try:
            unchanged = File.at(self.path)._replace(changed_ns=self.changed_ns) == self
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise SourceChanged(
                f"{self.path}: the file changed while it was in use; it may still be recording.",
                fix="Run again once it is complete.",
            )

    def check_fetched(self, content: bytes | None = None) -> None:
        """Raise `DataError` if this is the pointer that Git LFS leaves in place of a file."""
        if self.size not in _LFS_POINTER_BYTES:
            return
        try:
            content = content or self.read_bytes()
        except OSError as error:
            raise explain_os_error(error, self.path) from error
        if _LFS_POINTER.match(content):
            raise DataError(
                f"{self.path}: this is a Git LFS pointer; `git lfs pull` fetches the file itself.",
                fix="Install Git LFS, and run `git lfs pull` in the repository.",
            ) from None

    def check_settled(self) -> None:
        """Watch a file that looks damaged, and raise `SourceChanged` if it is still growing."""
        age = time.time() - self.modified_ns / 1e9
        if abs(age) < SETTLE_SECONDS:
            time.sleep(SETTLE_SECONDS - max(age, 0))
        self.check_unchanged()


def natural_key(name: str) -> list[str | int]:
    """Sort `episode_2` before `episode_10`."""
    pieces = _NUMBER.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return [*pieces, -1, name]


class Folder:
    """A folder whose entries are listed on first use, in natural order, without hidden ones.

    Given `only`, it shows that one file, and `find` still sees the files around it.
    """

    def __init__(
        self, path: Path, *, only: File | None = None, above: frozenset[Path] = frozenset()
    ) -> None:
        self.path = path
        self.only = only
        self._above = above
        self._entries: tuple[Mapping[str, File], dict[str, Folder]] | None = None
        if only:
            self._entries = {only.name: only}, {}

    @property
    def files(self) -> Mapping[str, File]:
        return self._listed()[0]

    @property
    def folders(self) -> dict[str, "Folder"]:
        return self._listed()[1]

    def walk(self) -> Iterator["Folder"]:
        """Yield this folder and all below it."""
        yield self
        for folder in self.folders.values():
            yield from folder.walk()

    def find(self, relative: str) -> File | None:
        """Look up a file by its path from this folder."""
        head, _, rest = relative.partition("/")
        if self.only or head == "..":
            if is_url(self.path):
                return File.at(url) if (url := self.path / relative).is_file() else None
            path = os.path.normpath(self.path / relative)
            return File.at(path) if os.path.isfile(path) else None
        if not rest:
            return self.files.get(head)
        return self.folders[head].find(rest) if head in self.folders else None

    def _listed(self) -> tuple[Mapping[str, File], dict[str, "Folder"]]:
        if self._entries is None and is_url(self.path):
            self._fill(Url.parse(str(self.path)).objects())
        if self._entries is None:
            files: dict[str, File] = {}
            folders: dict[str, Folder] = {}
            try:
                with os.scandir(self.path) as listed:
                    entries = sorted(listed, key=lambda entry: natural_key(entry.name))
                for entry in entries:
                    if entry.name.startswith(".") or entry.name == "lost+found":
                        continue
                    if not entry.is_dir():
                        files[entry.name] = File.or_missing(entry.path)
                    elif not entry.is_symlink() or Path(entry.path).resolve() not in self._lineage:
                        folders[entry.name] = Folder(Path(entry.path), above=self._lineage)
            except OSError as error:
                raise explain_os_error(error) from error
            self._entries = files, folders
        return self._entries

    @cached_property
    def _lineage(self) -> frozenset[Path]:
        """This folder and its parents. A link to one of them would loop, and is not followed."""
        return self._above | {self.path.resolve()}

    def _fill(self, objects: list[Object]) -> None:
        """Build the whole tree from a bucket's one listing."""
        files: dict[str, File] = {}
        below: dict[str, list[Object]] = {}
        for found in objects:
            name, slash, rest = found.key.partition("/")
            if not name:
                raise DataError(
                    f"{self.path}/{found.key}: this key has two slashes in a row.",
                    fix="Copy it to a key with one, and delete it.",
                )
            if name.startswith("."):
                continue
            if slash:
                below.setdefault(name, []).append(found._replace(key=rest))
            else:
                files[name] = File(f"{self.path}/{name}", found.size, 0, found.tag)
        folders = {name: Folder(self.path / name) for name in sorted(below, key=natural_key)}
        for name, folder in folders.items():
            folder._fill(below[name])
        self._entries = {name: files[name] for name in sorted(files, key=natural_key)}, folders


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Turn errors in reading a file into `PassingFault` (worth a retry) or `DataError`."""
    try:
        yield
    except OSError as error:
        raise explain_os_error(error, file.path) from error
    except DataError:
        if file.size >= 0:
            file.check_fetched()
            file.check_settled()
        raise
