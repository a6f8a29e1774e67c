"""What every kind of bag file gives: its channels, and where each message is.

The libraries' own readers only iterate, hold a Python object for each message, and refuse a file
that has no index. Training needs any frame at once, so the files are indexed here, and the
libraries decode the messages.
"""

import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Protocol

import numpy as np
import zstandard

from robofeed.formats.faults import Malformed
from robofeed.images.frames import Array

Payload = bytes | memoryview
Read = Callable[[int, int], bytes]

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CUT_OFF = "it was cut off, as by a crash while recording or an unfinished copy"

LOCATION = np.dtype(
    [("time", "i8"), ("file", "i4"), ("block", "i4"), ("offset", "i8"), ("size", "u4")]
)
"""A message's log time and place. `size` may be more than the message's own."""

_COPY_BYTES = 1 << 20


class Channel(NamedTuple):
    """A topic as one publisher wrote it into one file."""

    topic: str
    type: str
    encoding: str
    """Of the messages: `ros1`, `cdr`, `json` or `protobuf`."""
    definition_encoding: str
    definition: bytes


class Storage(Protocol):
    """One file of a bag. Its methods raise `Malformed`."""

    layout: str
    channels: dict[int, Channel]
    damage: str | None
    """Why the file does not end as it should."""

    @property
    def chunks_are_compressed(self) -> bool: ...

    def locate(self) -> tuple[Array, Array]:
        """Give the channel and the `LOCATION` of each whole message, in the order of the file."""

    def read(self, rows: Array, head: bool = False) -> Iterator[Payload]:
        """Read messages by `LOCATION`. With `head`, the first few hundred bytes are enough."""

    def verify(self) -> None:
        """Check the file's checksums."""


class _Source:
    """Just what `zstandard` needs of a file."""

    def __init__(self, read: Read) -> None:
        self._read, self._offset = read, 0

    def read(self, size: int) -> bytes:
        data = self._read(self._offset, size)
        self._offset += len(data)
        return data


def local_copy(read: Read) -> IO[bytes]:
    """Copy a file into a temporary one, and decompress it if it is compressed as a whole."""
    copy = tempfile.NamedTemporaryFile(prefix="robofeed-bag-")  # noqa: SIM115
    source: _Source | zstandard.ZstdDecompressionReader = _Source(read)
    if read(0, len(ZSTD_MAGIC)) == ZSTD_MAGIC:
        source = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)  # type: ignore[arg-type]
    try:
        while data := source.read(_COPY_BYTES):
            copy.write(data)
    except zstandard.ZstdError as error:
        raise Malformed(f"it does not decompress ({error})") from None
    copy.flush()
    return copy
