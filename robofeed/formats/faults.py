"""Errors for damage found by parsers, which do not know the file or the episode."""

from collections.abc import Iterator
from contextlib import contextmanager

from robofeed.errors import DataError, FaultKind, marked
from robofeed.formats.base import Recording
from robofeed.support.sources import reading


class Malformed(ValueError):
    """A file's bytes violate its format. `parsing` turns this into a `DataError`."""

    def __init__(self, cause: str, kind: FaultKind = "unreadable", key: str | None = None) -> None:
        super().__init__(cause)
        self.kind: FaultKind = kind
        self.key = key


@contextmanager
def parsing(recording: Recording) -> Iterator[None]:
    """Turn `Malformed` and I/O errors into errors that name the recording."""
    with reading(recording.part.file):
        try:
            yield
        except Malformed as error:
            raise marked(recording.fault(str(error)), error.kind, error.key) from None


def undecodable(recording: Recording, key: str, row: int, cause: object) -> DataError:
    """Return the error for a frame that exists but does not decode."""
    fault = recording.fault(f"frame {row} of '{key}' does not decode: {cause}")
    return marked(fault, "undecodable", key, row)
