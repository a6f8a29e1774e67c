"""Bytes that must be measured before they are written, kept on the disk if they are many."""

from pathlib import Path
from tempfile import SpooledTemporaryFile

_IN_MEMORY_BYTES = 64 << 20


class Spool(SpooledTemporaryFile[bytes]):
    """Is written once, and then read from its start."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(_IN_MEMORY_BYTES, dir=str(scratch))
