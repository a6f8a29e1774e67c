"""The files of a Zarr hierarchy by key: in a folder, in a bucket or in a ZIP archive."""

import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from robofeed.errors import DataError
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.zarr import ENDS
from robofeed.support.handles import ByteFile, SharedStream
from robofeed.support.remote.paths import Url, as_path, is_url
from robofeed.support.sources import File


class Container(ABC):
    """Threads may share one, and processes may not."""

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def read(self, key: str, span: slice | None = None) -> bytes | None:
        """Read a file, or a range of its bytes; None if there is no such file."""


class Directory(Container):
    def files(self) -> Iterator[tuple[str, File]]:
        """List the files below `data` and `meta`, hidden ones included, and those at the top."""
        if is_url(self.path):
            for key, size, tag in sorted(Url.parse(self.path).objects()):
                if "/" not in key or key.startswith(("data/", "meta/")):
                    yield key, File(f"{self.path}/{key}", size, 0, tag)
            return
        for folder, below, names in os.walk(self.path, onerror=_raise, followlinks=True):
            below[:] = sorted(n for n in below if folder != self.path or n in ("data", "meta"))
            for path in (f"{folder}/{name}" for name in sorted(names)):
                yield path[len(self.path) + 1 :], File.or_missing(path)

    def read(self, key: str, span: slice | None = None) -> bytes | None:
        path = as_path(self.path, key)
        try:
            if span is None:
                return path.read_bytes()
            file = File.at(path)
            start, stop, _ = span.indices(file.size)
            return ByteFile(file.pinned).read(start, stop - start)
        except (FileNotFoundError, NotADirectoryError):
            return None


class Archive(Container):
    """The hierarchy may be at the archive's top, or in one folder of it."""

    def __init__(self, file: File) -> None:
        super().__init__(file.path)
        self._file = file
        self._stream: Any = SharedStream(file)
        with self._unzipping():
            self._zip = zipfile.ZipFile(self._stream)

    @cached_property
    def members(self) -> dict[str, zipfile.ZipInfo]:
        """Of two members with one name, the later counts: that is how Zarr overwrites one."""
        found = {info.filename: info for info in self._zip.infolist() if not info.is_dir()}
        marks = (f"/{ENDS}/.zarray", f"/{ENDS}/zarr.json")
        tops = {name.rpartition(ENDS)[0] for name in found if f"/{name}".endswith(marks)}
        if len(tops) != 1:
            raise DataError(
                f"{self.path}: it holds {len(tops) or 'no'} replay buffers (Zarr with `{ENDS}`).",
                fix="Unzip it, and give the path of the dataset inside.",
            )
        top = tops.pop()
        return {name[len(top) :]: info for name, info in found.items() if name.startswith(top)}

    def read(self, key: str, span: slice | None = None) -> bytes | None:
        if (info := self.members.get(key)) is None:
            return None
        start, stop, _ = (span or slice(None)).indices(info.file_size)
        with self._unzipping(), self._zip.open(info) as member:
            member.seek(start)
            return member.read(stop - start)

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            cause = str(error).replace("File is not a zip file", "it is truncated, or is no ZIP")
            raise DataError(f"{self.path}: it does not unzip: {cause}.", fix=EXCLUDE_FIX) from None


def _raise(error: OSError) -> None:
    raise error
