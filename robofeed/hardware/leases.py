"""Wait for idle GPUs, and reserve them for the life of a job."""

import logging
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from robofeed.errors import PassingFault, RobofeedError
from robofeed.hardware.driver import Reader, open_driver
from robofeed.hardware.idle import GpuState, shortage, watch
from robofeed.hardware.locks import take_lock
from robofeed.hardware.settings import Gpus

# Mean seconds between polls, with jitter so that two jobs do not stay in lockstep.
PAUSE = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lease:
    """GPUs that stay leased until the block has ended and every copy of a descriptor is closed."""

    uuids: list[str]
    descriptors: list[int]
    """Pass these to the job as `pass_fds`, so that the lease survives this process."""


@contextmanager
def lease_gpus(settings: Gpus, *, stop: threading.Event | None = None) -> Iterator[Lease]:
    """Wait for `count` idle GPUs and lease them, all or none. Setting `stop` ends the wait."""
    with ExitStack() as held:
        locks: dict[str, socket.socket] = {}
        if settings.count:
            with open_driver() as read:
                locks = _wait(read, settings, stop or threading.Event())
                for lock in locks.values():
                    held.enter_context(lock)
        yield Lease(list(locks), [lock.fileno() for lock in locks.values()])


def _wait(read: Reader, settings: Gpus, stop: threading.Event) -> dict[str, socket.socket]:
    deadline = time.monotonic() + settings.timeout
    wanted = f"{settings.count} idle GPU{'s' * (settings.count > 1)}"
    announced = False
    while True:
        try:
            verdicts = watch(read, settings, stop=stop)
        except PassingFault as fault:
            seen = fault.message
        else:
            if lack := shortage(verdicts, settings.count):
                raise lack
            if locks := _take(verdicts, settings.count):
                return locks
            seen = "\n".join(map(str, verdicts))
            if sum(verdict.state == "idle" for verdict in verdicts) >= settings.count:
                seen += "\nAnother job took its lease first."
        left = deadline - time.monotonic()
        if left <= 0:
            raise RobofeedError(
                f"Waited {settings.timeout:g} s in vain for {wanted}.\n{seen}",
                fix="Stop the other job, or raise `preflight.gpus.timeout`. "
                "`ss -xap | grep robofeed/gpu` shows who holds each lease.",
            )
        if not announced:
            _log.warning("Waiting up to %g s for %s.\n%s", settings.timeout, wanted, seen)
            announced = True
        # Not the shared generator, which two jobs may have given the same seed.
        stop.wait(min(left, PAUSE * random.SystemRandom().uniform(0.5, 1.5)))


def _take(verdicts: list[GpuState], count: int) -> dict[str, socket.socket]:
    """Lock `count` idle GPUs or none, as partial leases could deadlock two jobs."""
    idle = [v.gpu.uuid for v in verdicts if v.state == "idle" and v.gpu.uuid]
    if len(idle) < count:
        return {}
    locks = {}
    with ExitStack() as taken:
        for uuid in idle:
            if lock := take_lock(uuid):
                locks[uuid] = taken.enter_context(lock)
            if len(locks) == count:
                taken.pop_all()
                return locks
    return {}
