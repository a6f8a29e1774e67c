"""Worker processes that build batches in shared memory, ahead of the trainer.

Each worker has a few blocks, which are files in memory. It decodes frames straight into a block
and sends only their offsets. The trainer's arrays are views of the block, which is filled again
only once they are all gone.
"""

import copy
import mmap
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections import deque
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from robofeed.errors import PassingFault, RobofeedError, UsageError
from robofeed.feed.batch import map_arrays
from robofeed.feed.memory import LARGE_BYTES, Allocate, lend
from robofeed.images.frames import Array
from robofeed.support.workers import WORKER_ENVIRONMENT, start_worker

_AHEAD = 2
"""Batches that each worker is asked for in advance."""
_BLOCKS = _AHEAD + 2
_ALIGNMENT = 64
_GRACE_SECONDS = 0.5


class BatchSource(Protocol):
    """Makes a rank's batches by number. It is pickled for each worker."""

    def batch(self, number: int, allocate: Allocate) -> Any: ...

    def close(self) -> None: ...


class _Placed(NamedTuple):
    """An array in a block."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    lent: bool
    """If false it is copied out, so that to keep a batch's vectors does not keep its frames."""


class _Block:
    """A file in memory that two processes map. It grows as the worker needs."""

    def __init__(self, descriptor: int) -> None:
        self.file = os.fdopen(descriptor, "r+b", buffering=0)
        self.memory = memoryview(b"")
        self.used = 0
        self._allocated: dict[int, tuple[Array, int]] = {}

    def reach(self, size: int) -> None:
        """Map at least this much. Arrays in the earlier mapping stay valid."""
        if size > len(self.memory):
            if size > os.fstat(self.file.fileno()).st_size:
                self.file.truncate(2 * size)  # Pages that are never touched cost nothing.
            self.memory = memoryview(mmap.mmap(self.file.fileno(), 0))

    def clear(self) -> None:
        self.used = 0
        self._allocated.clear()

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        offset = self.used
        self.used += -(-int(np.prod(shape)) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
        self.reach(self.used)
        array = np.ndarray(shape, dtype, self.memory, offset)
        self._allocated[id(array)] = array, offset
        return array

    def place(self, array: Array) -> _Placed | Array:
        if array.dtype.hasobject or not array.size:
            return array
        lent = id(array) in self._allocated and array.nbytes >= LARGE_BYTES
        if id(array) not in self._allocated:
            original, array = array, self.allocate(array.shape, array.dtype)
            array[...] = original
        return _Placed(self._allocated[id(array)][1], array.shape, array.dtype, lent)


class _Worker:
    """The trainer's end of one process."""

    def __init__(self) -> None:
        from loky.backend import get_context

        self.connection, theirs = Pipe()
        self.process = get_context("loky").Process(
            target=_serve, args=(theirs, os.getpid()), daemon=True, env=WORKER_ENVIRONMENT
        )
        self.process.start()
        theirs.close()
        self._blocks = [_Block(_memory_file()) for _ in range(_BLOCKS)]
        self._free = list(range(_BLOCKS))
        self._asked: deque[int] = deque()

    def brief(self, source: bytes) -> None:
        with suppress(ConnectionError):  # `receive` says how it died.
            for block in self._blocks:
                send_handle(self.connection, block.file.fileno(), self.process.pid)
            self.connection.send_bytes(source)

    def ask(self, number: int) -> None:
        self._asked.append(self._free.pop())
        with suppress(ConnectionError):
            self.connection.send((number, self._asked[-1]))

    def receive(self) -> Any:
        """Wait for the oldest batch that was asked for, or for the error in its place."""
        try:
            if self.connection not in wait([self.connection, self.process.sentinel]):
                raise EOFError
            used, batch = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        block = self._blocks[index := self._asked.popleft()]
        block.reach(used)
        # A trainer that keeps many batches gets copies, so that the worker still has blocks.
        can_lend = len(self._free) + len(self._asked) >= _AHEAD
        whole = lend(block.memory[:used], partial(self._free.append, index))

        def view(placed: _Placed) -> Array:
            array = np.ndarray(placed.shape, placed.dtype, whole, placed.offset)
            return array if placed.lent and can_lend else array.copy()

        return map_arrays(batch, view, _Placed)

    def dismiss(self) -> None:
        with suppress(ConnectionError):
            self.connection.send(None)
        self.connection.close()

    def end(self, deadline: float) -> None:
        self.process.join(max(0.0, deadline - time.monotonic()))
        if self.process.is_alive():
            os.kill(self.process.pid, signal.SIGKILL)
            self.process.join()
        for block in self._blocks:
            block.file.close()
        self._blocks.clear()

    def _died(self) -> RobofeedError:
        self.process.join(_GRACE_SECONDS)
        if (status := self.process.exitcode or 0) == -signal.SIGKILL:
            return PassingFault(
                "A loader's worker was killed, perhaps for lack of memory.",
                fix="Lower `n_workers` or `batch_size`, and resume.",
            )
        how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        return RobofeedError(
            f"A loader's worker ended with {how}.", fix="Run with n_workers=0 to see the cause."
        )


class BatchPool:
    """Processes that take a source's batches in turn. They end with `close`, or with this one."""

    def __init__(self, source: BatchSource, n_workers: int) -> None:
        pickled = _pickled(source)
        self._owner = os.getpid()
        self._workers = [_Worker() for _ in range(n_workers)]
        self._asked: deque[int] = deque()
        for worker in self._workers:  # Only now, so that they all start at the same time.
            worker.brief(pickled)

    @property
    def is_ours(self) -> bool:
        """False after a fork, where the workers are still the parent's."""
        return os.getpid() == self._owner

    def batch(self, number: int, stop: float) -> Any:
        """Give a batch, and have those after it made, up to `stop`."""
        asked = self._asked
        while asked and asked[0] != number:  # An earlier loop was left half way.
            self._worker(asked.popleft()).receive()
        self._ask_from(number, stop)
        batch = self._worker(asked.popleft()).receive()
        if isinstance(batch, Exception):
            raise batch
        self._ask_from(number + 1, stop)
        return batch

    def close(self) -> None:
        if self.is_ours:
            for worker in self._workers:
                worker.dismiss()
            deadline = time.monotonic() + _GRACE_SECONDS
            for worker in self._workers:
                worker.end(deadline)

    def _ask_from(self, first: int, stop: float) -> None:
        last = min(stop, first + _AHEAD * len(self._workers))
        for number in range(first + len(self._asked), int(last)):
            self._worker(number).ask(number)
            self._asked.append(number)

    def _worker(self, number: int) -> _Worker:
        return self._workers[number % len(self._workers)]


def _serve(connection: Connection, parent: int) -> None:
    """Be a worker, until the trainer sends None or goes away."""
    start_worker(parent)
    source: BatchSource | None = None
    with suppress(EOFError, ConnectionError):
        blocks = [_Block(recv_handle(connection)) for _ in range(_BLOCKS)]
        try:
            source = connection.recv()
        except Exception as error:  # noqa: BLE001
            while connection.recv():
                _send_error(connection, error)
        while source is not None and (request := connection.recv()):
            _answer(connection, source, request[0], blocks[request[1]])
    if source is not None:
        source.close()
    os._exit(0)  # Unloading its modules would keep the trainer waiting.


def _answer(connection: Connection, source: BatchSource, number: int, block: _Block) -> None:
    block.clear()
    try:
        batch = map_arrays(source.batch(number, block.allocate), block.place)
        message = _pickled((block.used, batch))
    except Exception as error:  # noqa: BLE001
        _send_error(connection, error)
    else:
        connection.send_bytes(message)


def _send_error(connection: Connection, error: Exception) -> None:
    """Send an error as itself, or as our own where it would not arrive whole."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    if not isinstance(error, RobofeedError):
        error.add_note(f"In a loader's worker:\n{trace}")
    try:
        copy.copy(error)  # It is rebuilt from its arguments, as unpickling will do.
        message = _pickled((0, error))
    except Exception:  # noqa: BLE001
        message = _pickled((0, RobofeedError(f"A loader's worker failed:\n{trace}")))
    connection.send_bytes(message)


def _pickled(value: object) -> bytes:
    """Pickle with loky, which also takes lambdas and the functions of a script."""
    from loky.backend.reduction import dumps

    try:
        return bytes(dumps(value))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"The transform, or what it returns, cannot be sent between processes: {error}.",
            fix="Keep open files and locks out of it, or use n_workers=0.",
        ) from None


def _memory_file() -> int:
    """Open a file with no name. Unlike one in /dev/shm, a container does not limit its size."""
    if sys.platform == "linux":
        return os.memfd_create("robofeed-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
