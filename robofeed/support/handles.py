"""Open source files: only for reading, a bounded number at a time, and safe across a fork."""

import io
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from robofeed.errors import DataError
from robofeed.support.remote.cache import CachedFile
from robofeed.support.remote.paths import is_url
from robofeed.support.remote.reading import RemoteFile
from robofeed.support.sources import File

MAX_OPEN_FILES = 48


class _Closable(Protocol):
    def close(self) -> object: ...


Opened = TypeVar("Opened", bound=_Closable)


class Handle(Generic[Opened]):
    """A source file that opens on demand, again after a fork, and closes with its last user.

    A process keeps at most `MAX_OPEN_FILES` open, however many episodes it holds on to.
    """

    def __init__(self, file: File, opener: Callable[[str], Opened]) -> None:
        self.file = file
        self._opener = opener
        self._opened: Opened | None = None
        self._process = 0
        self._opening: dict[int, threading.Lock] = {}  # By process: a fork may copy a held one.

    @classmethod
    def shared(cls, file: File, opener: Callable[[str], Opened]) -> "Handle[Opened]":
        """Give the one handle that this process has on a file."""
        with _handles_lock:
            handle = _shared_handles.get((file, opener))
            if handle is None:
                handle = _shared_handles[file, opener] = cls(file, opener)
            return handle

    def get(self) -> Opened:
        """Return the open file. Keep it no longer than one read."""
        opened = self._opened
        if opened is not None and self._process == os.getpid():
            return opened
        if self.file.size < 0:
            raise DataError(
                f"{self.file.path}: the file is missing, or is a broken link.",
                fix="Restore it, or add it to `exclude` in the profile.",
            )
        if not self.file.tag:
            self.file.check_unchanged()
        # LMDB refuses to open a file twice, whether in two threads or after a fork.
        with self._opening.setdefault(os.getpid(), threading.Lock()):
            if self._opened is not None and self._process != os.getpid():
                self._opened.close()
                self._opened = None
            opened = self._opened = self._opened or self._opener(self.file.pinned)
            self._process = os.getpid()
            _remember(self)
        return opened

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle.shared, (self.file, self._opener)

    def __del__(self) -> None:
        if self._opened is not None:
            self._opened.close()


_open_handles: OrderedDict[int, weakref.ref[Handle[Any]]] = OrderedDict()
_shared_handles: weakref.WeakValueDictionary[object, Handle[Any]] = weakref.WeakValueDictionary()
_handles_lock = threading.RLock()
os.register_at_fork(
    before=_handles_lock.acquire,
    after_in_parent=_handles_lock.release,
    after_in_child=_handles_lock._at_fork_reinit,  # type: ignore[attr-defined]
)


def _remember(handle: Handle[Any]) -> None:
    with _handles_lock:
        _open_handles[id(handle)] = weakref.ref(handle)
        _open_handles.move_to_end(id(handle))
        if len(_open_handles) > MAX_OPEN_FILES and (oldest := _open_handles.popitem(False)[1]()):
            # Dropped rather than closed: another thread may be in the middle of a read.
            oldest._opened = None


class ByteFile:
    """Ranged reads that several threads and forked processes can share."""

    def __init__(self, path: str) -> None:
        self._descriptor = -1
        if is_url(path):
            self.read = self._remote(path)  # type: ignore[method-assign, assignment]
        else:
            self._descriptor = os.open(path, os.O_RDONLY)

    def _remote(self, url: str) -> Callable[[int, int], bytes]:
        return RemoteFile(url).read

    def read(self, offset: int, size: int) -> bytes:
        """Read `size` bytes, or fewer at the end of the file."""
        data = os.pread(self._descriptor, size, offset)
        while len(data) < size:
            if not (more := os.pread(self._descriptor, size - len(data), offset + len(data))):
                break
            data += more
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer of bytes, or its start at the end of the file."""
        done = os.preadv(self._descriptor, [buffer], offset) if self._descriptor >= 0 else 0
        if done < len(buffer):
            rest = self.read(offset + done, len(buffer) - done)
            buffer[done : done + len(rest)] = rest

    def close(self, _close: Callable[[int], None] = os.close) -> None:
        if self._descriptor >= 0:
            _close(self._descriptor)
            self._descriptor = -1

    __del__ = close


class CachedByteFile(ByteFile):
    """For a file that is read again and again: from a bucket, it goes through the local cache."""

    def _remote(self, url: str) -> Callable[[int, int], bytes]:
        return CachedFile(url).read


class SharedStream(io.RawIOBase):
    """A position of its own in a file that threads share."""

    def __init__(self, file: File) -> None:
        self._size, self._position = file.size, 0
        self._handle = Handle.shared(file, ByteFile)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = self._handle.get().read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
