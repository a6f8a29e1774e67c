"""Paths that may be local or in a bucket."""

import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, cast

from robofeed.errors import UsageError
from robofeed.support.remote.connections import HUB, service_for, split_url
from robofeed.support.remote.reading import RemoteFile, Stream
from robofeed.support.remote.service import Object


def is_url(path: object) -> bool:
    return "://" in str(path)


def as_path(path: str | Path, *below: str) -> Path:
    """Parse a path. A URL returns a `Url`, which has the same methods as a `Path`."""
    if is_url(path):
        return cast(Path, Url.parse(str(path)).joinpath(*below))
    return Path(path, *below)


def is_inside(path: Path, folder: Path) -> bool:
    """Whether `path` is `folder` or is inside it. Either may be local or a URL."""
    return is_url(path) == is_url(folder) and path.is_relative_to(folder)


def check_no_secret(path: object) -> None:
    """Refuse a URL that holds a password or a signature, as paths are shown and recorded."""
    if re.search(r"://[^/:]*:[^@]*@|^https?://.*\?", str(path)):
        raise UsageError(
            "A URL holds a password or a query, and paths appear in logs and manifests.",
            fix="Give credentials in the environment or in the profile's `storage_options`.",
        )


@dataclass(frozen=True, order=True)
class Url:
    """A key or a prefix, with those methods of `Path` that robofeed calls on data.

    It has no `__fspath__`, so that it can never be taken for a local folder named `s3:`.
    """

    bucket: str
    """With its scheme, as in `s3://lab`."""
    key: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        check_no_secret(text)
        return cls(*split_url(text))

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}" if self.key else self.bucket

    def __truediv__(self, name: str) -> "Url":
        return self.joinpath(name)

    def joinpath(self, *names: str) -> "Url":
        return Url(self.bucket, posixpath.normpath("/".join(("", self.key, *names))).lstrip("/"))

    @property
    def name(self) -> str:
        if self.bucket.startswith(HUB) and not self.key:  # The same at every revision.
            return self.bucket.partition("@")[0].rpartition("/")[2]
        return str(self).rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        return self / ".."

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def is_relative_to(self, other: object) -> bool:
        return f"{self}/".startswith(f"{other}/")

    def relative_to(self, other: object) -> PurePosixPath:
        if not self.is_relative_to(other):
            raise ValueError(f"{self} is not below {other}")
        return PurePosixPath(str(self).removeprefix(str(other)).lstrip("/"))

    def resolve(self) -> "Url":
        return self

    absolute = expanduser = resolve

    def describe(self) -> Object:
        return service_for(self.bucket).describe(self.key)

    def objects(self) -> list[Object]:
        """List the objects below this prefix recursively, with keys relative to it."""
        prefix = f"{self.key}/" if self.key else ""
        found = service_for(self.bucket).objects(prefix)
        # A key that ends in a slash is how consoles mark a folder.
        return [o._replace(key=o.key[len(prefix) :]) for o in found if not o.key.endswith("/")]

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self.describe().size)

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.describe())
        return False

    def is_dir(self) -> bool:
        with suppress(FileNotFoundError):
            return service_for(self.bucket).holds(f"{self.key}/" if self.key else "")
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["Url"]:
        return self.glob("*")

    def glob(self, pattern: str) -> Iterator["Url"]:
        steps = pattern.split("/")
        heads = {tuple(found.key.split("/")[: len(steps)]) for found in self.objects()}
        for head in sorted(heads):
            if len(head) == len(steps) and all(map(fnmatchcase, head, steps)):
                yield self.joinpath(*head)

    def read_bytes(self) -> bytes:
        return service_for(self.bucket).read_whole(self.key)

    def open(self, mode: str) -> IO[bytes]:
        if mode != "rb":
            raise io.UnsupportedOperation(f"{self} is written whole, through `files.staged`")
        return cast(IO[bytes], Stream(RemoteFile(str(self))))

    def upload(self, file: Path) -> None:
        """Upload a local file. The key appears only when the upload is complete."""
        service_for(self.bucket).upload(os.fspath(file), self.key)

    def unlink(self) -> None:
        service_for(self.bucket).delete(self.key)
