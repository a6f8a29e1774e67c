"""The arrays of `.npy` and `.npz` files: described by their headers, and read when asked for."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from robofeed.errors import DataError
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.images.frames import Array
from robofeed.support import pickles
from robofeed.support.handles import SharedStream
from robofeed.support.sources import File, reading

_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member of a ZIP file, up to the lengths of its name and its extra field."""
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, TokenError, pickles.BadPickle),
    *(EOFError, NotImplementedError, RuntimeError, SyntaxError, ValueError),
)


class Member(NamedTuple):
    """One saved array."""

    file: File
    name: str
    """Within an `.npz` file; empty for an `.npy` file."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool
    header_bytes: int
    offset: int | None
    """Where its values start in the file, unless they are compressed."""

    def read(self) -> Array:
        """Read it whole. Objects go through the restricted unpickler."""
        with _opened(self.file) as whole:
            stream = zipfile.ZipFile(whole).open(self.name) if self.name else whole  # noqa: SIM115
            stream.read(self.header_bytes)
            if self.dtype.hasobject:
                data = stream.read(pickles.MAX_BYTES + 1)
                if not isinstance(loaded := pickles.loads(data, containers=True), np.ndarray):
                    raise ValueError("its pickle is not an array")
                return loaded
            values = np.frombuffer(stream.read(), self.dtype, math.prod(self.shape))
        return _native(values.reshape(self.shape, order="F" if self.fortran else "C"))

    def row(self, row: int) -> Array:
        if self.offset is None or self.fortran:
            return np.array(_whole(self)[row])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with _opened(self.file) as stream:
            stream.seek(self.offset + range(self.shape[0])[row] * size)
            return _native(np.frombuffer(stream.read(size), self.dtype).reshape(self.shape[1:]))


def members(file: File) -> dict[str, Member]:
    """List a file's arrays by key. That of an `.npy` file has the empty key."""
    with _opened(file) as stream:
        if not file.size:
            raise ValueError("it is empty")
        if not file.name.lower().endswith(".npz"):
            return {"": _member(file, "", stream, file.size, 0)}
        archive, found = zipfile.ZipFile(stream), {}
        for info in archive.infolist():
            if info.filename.endswith(".npy"):
                start = None
                if info.compress_type == zipfile.ZIP_STORED:
                    stream.seek(info.header_offset)
                    lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
                    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
                member = _member(file, info.filename, archive.open(info), info.file_size, start)
                found[info.filename[:-4]] = member
        return found


def verify(file: File) -> None:
    """Check the CRC of each member of an `.npz` file."""
    if file.name.lower().endswith(".npz"):
        with _opened(file) as stream:
            if damaged := zipfile.ZipFile(stream).testzip():
                raise ValueError(f"'{damaged}' does not match its checksum")


def _member(file: File, name: str, stream: IO[bytes], size: int, start: int | None) -> Member:
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    header = stream.tell()
    needed = 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
    if header + needed > size or min(shape, default=0) < 0:
        raise ValueError(f"it is truncated: {name or 'the array'} lacks some of its {list(shape)}")
    offset = None if start is None else start + header
    return Member(file, name, shape, dtype, fortran, header, offset)


@lru_cache(maxsize=8)
def _whole(member: Member) -> Array:
    return member.read()


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), order="C")


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with reading(file):
        try:
            yield SharedStream(file)
        except _DAMAGE as error:
            cause = str(error).rstrip(".")
            if cause == "File is not a zip file":
                cause = "it is truncated, or is no ZIP file"
            raise DataError(f"{file.path}: it does not load: {cause}.", fix=EXCLUDE_FIX) from None
