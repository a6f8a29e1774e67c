"""The interface to a bucket, with its retries and errors."""

import errno
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from robofeed.errors import DataError, PassingFault, RobofeedError, SourceChanged

DELAYS = (0.05, 0.2, 0.5, 1.0, 2.0)
"""Seconds between retries of a request, before jitter."""

Result = TypeVar("Result")


class Object(NamedTuple):
    key: str
    size: int
    tag: str
    """Changes with the content: the ETag, where there is one."""


class Service(ABC):
    """One bucket. A key that is not there raises `FileNotFoundError`."""

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    @abstractmethod
    def describe(self, key: str) -> Object: ...

    @abstractmethod
    def objects(self, prefix: str) -> list[Object]: ...

    def holds(self, prefix: str) -> bool:
        return bool(self.objects(prefix))

    @abstractmethod
    def read(self, listed: Object, start: int, end: int) -> bytes:
        """Read a range within an object, or raise `SourceChanged` if it has been replaced."""

    @abstractmethod
    def read_whole(self, key: str) -> bytes: ...

    @abstractmethod
    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        """Write a small object. Without `replace`, one that is there raises `FileExistsError`."""

    @abstractmethod
    def upload(self, file: str, key: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def explain(self, error: Exception, url: str) -> Exception:
        """Translate a library's error into one whose message contains no credentials."""

    def request(self, key: str, work: Callable[[], Result]) -> Result:
        """Make a request, and retry after throttling or a lost connection."""
        delays = iter(DELAYS)
        while True:
            try:
                return work()
            except RobofeedError as error:
                fault: Exception = error
            except Exception as error:  # noqa: BLE001  Each library has errors of its own.
                fault = self.explain(error, self.url(key))
            if type(fault) is not PassingFault or (delay := next(delays, None)) is None:
                raise fault
            time.sleep(delay * _jitter.uniform(0.5, 1.5))

    def url(self, key: str) -> str:
        return f"{self.bucket}/{key}".rstrip("/")


_jitter = random.SystemRandom()  # Leaves the trainer's seeded generator alone.


def missing(url: str, what: str = "key") -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"there is no such {what}", url)


def denied(url: str, code: str) -> DataError:
    return DataError(
        f"{url}: access is denied ({code}).",
        fix="Check the credentials, and that they may list this bucket and use this key.",
    )


def passing(url: str, cause: str) -> PassingFault:
    return PassingFault(f"{url}: {cause}.", fix="Check the network and the service, and run again.")


def replaced(url: str) -> SourceChanged:
    return SourceChanged(
        f"{url}: the object was replaced or deleted while it was in use.",
        fix="Run again once the upload is complete.",
    )
