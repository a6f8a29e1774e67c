"""Liveness and counters of a buffer's producers and consumers.

Each process keeps a locked file of counters. The lock is released when the process dies, so
others can detect a stale claim, or that no producer is left.
"""

import errno
import fcntl
import json
import os
import re
import secrets
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import xxhash

from robofeed.errors import DataError, RobofeedError
from robofeed.support.files import is_locked, locked

FOLDER = "activity"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

Role = Literal["producer", "consumer"]

_SAVE_SECONDS = 0.5
_IDLE_SAVE_SECONDS = 5.0
_FAULTS_KEPT = 8
_RATE_SECONDS = 10.0
_RETIRE_SECONDS = 60.0
_RETIRED = "retired"
_VERSION = 1


class Activity:
    """This process's counters. `counts` has the keys that docs/buffer.md lists."""

    def __init__(self, buffer: Path, role: Role, job: str = "") -> None:
        self.counts: Counter[str] = Counter()
        self._folder = buffer / FOLDER
        self._role = role
        self._job = job
        self._faults: deque[tuple[str, str]] = deque(maxlen=_FAULTS_KEPT)
        self._marks: list[tuple[float, Counter[str]]] = []
        self._saved = 0.0
        self._saved_work = 0
        self._join()
        self.save()

    def tell(self, fault: RobofeedError) -> None:
        """Save a fault, so that other processes can report it."""
        self._faults.append((fault.message, fault.fix))
        self.save()

    def tick(self, *, idle: bool = False) -> None:
        """Save the counters if the save interval has passed."""
        slow = idle and self._work() == self._saved_work
        if time.monotonic() - self._saved >= (_IDLE_SAVE_SECONDS if slow else _SAVE_SECONDS):
            self.save()

    def save(self) -> None:
        if self not in _open:
            self._join()  # A forked child is going on with its parent's work.
        now = time.time()
        self.counts["lived_ms"] = round((now - self._started) * 1000)
        if now - self._marks[1][0] >= _RATE_SECONDS:
            self._marks = [self._marks[1], (now, self.counts.copy())]
        since, before = self._marks[0]
        recent = {"since": since, "counts": self.counts - before}
        content = {"job": self._job, "counts": self.counts, "recent": recent}
        _write(self._descriptor, {**content, "faults": list(self._faults)})
        self._saved, self._saved_work = time.monotonic(), self._work()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self in _open:
            try:
                self.save()
            finally:
                self._leave()

    def _work(self) -> int:
        return self.counts["produced"] + self.counts["repaired"] + self.counts["disk_full"]

    def _join(self) -> None:
        self.name = f"{self._role}-{secrets.token_hex(6)}"
        self._folder.mkdir(exist_ok=True)
        self._descriptor = os.open(self._folder / self.name, os.O_RDWR | os.O_CREAT, 0o666)
        _open.add(self)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self._started = time.time()
        self._marks = [(self._started, Counter[str]())] * 2

    def _leave(self) -> None:
        _open.remove(self)
        os.close(self._descriptor)
        self.counts.clear()
        self._saved = float("-inf")


def _after_fork() -> None:
    """Close inherited files, or the child would keep the parent's locks alive."""
    for inherited in list(_open):
        inherited._leave()


_open: set[Activity] = set()
os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True)
class ProcessCounters:
    """The last saved counters of a producer or consumer."""

    name: str
    alive: bool
    job: str
    counts: Counter[str]
    rates: dict[str, float]
    """Counts per second, over the last 10 to 20 seconds."""
    faults: Sequence[RobofeedError]
    """Errors of the last few skipped episodes."""

    def is_live(self, role: Role) -> bool:
        return self.alive and self.name.startswith(role)


def is_alive(buffer: Path, name: str) -> bool:
    return is_locked(buffer / FOLDER / name)


def is_own(name: str) -> bool:
    """Whether a file name in the activity folder is one of ours."""
    return re.fullmatch(rf"(producer|consumer)-[0-9a-f]{{12}}|{_RETIRED}|\.lock", name) is not None


def participants(buffer: Path, role: Role | None = None) -> list[ProcessCounters]:
    """List current and past processes. Long-dead ones are merged into one entry."""
    found = []
    for file in (buffer / FOLDER).glob(f"{role}-*" if role else "[!.]*"):
        if not is_own(file.name):
            continue
        content = _read(file)
        recent = content.get("recent", {"since": 0, "counts": {}})
        seconds = max(time.time() - recent["since"], 1e-3)
        rates = {key: count / seconds for key, count in recent["counts"].items()}
        counts = Counter(content.get("counts", {}))
        faults = [DataError(message, fix=fix) for message, fix in content.get("faults", ())]
        job = content.get("job", "")
        found.append(ProcessCounters(file.name, is_locked(file), job, counts, rates, faults))
    return found


def total(everyone: Iterable[ProcessCounters]) -> Counter[str]:
    """Sum the counters. Zeros are kept: they name datasets with no samples."""
    totals = Counter[str]()
    for participant in everyone:
        totals.update(participant.counts)
    return totals


def retire_the_dead(buffer: Path) -> None:
    """Merge the counter files of long-dead processes into one, to bound their number."""
    folder = buffer / FOLDER
    with locked(folder / ".lock"):
        files = [*folder.glob("producer-*"), *folder.glob("consumer-*")]
        old = (file for file in files if time.time() - file.stat().st_mtime > _RETIRE_SECONDS)
        if not (dead := [file for file in old if is_own(file.name) and not is_locked(file)]):
            return
        counts = Counter[str]()
        for file in (folder / _RETIRED, *dead):
            counts.update(_read(file).get("counts", {}))
        with locked(folder / _RETIRED) as descriptor:
            if _write(descriptor, {"counts": counts}):
                for file in dead:
                    file.unlink()


def _write(descriptor: int, content: dict[str, Any]) -> bool:
    """Write in place, as a rename would drop the lock. Return False on a full disk."""
    text = json.dumps({"version": _VERSION, **content}).encode()
    line = xxhash.xxh3_64_hexdigest(text).encode() + b" " + text + b"\n"
    try:
        return os.pwrite(descriptor, line + b" " * (-len(line) % 4096), 0) >= len(line)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        return False


def _read(file: Path) -> dict[str, Any]:
    for _ in range(3):  # A read can meet a write half way.
        try:
            line = file.read_bytes().partition(b"\n")[0]
        except FileNotFoundError:
            break
        checksum, text = line[:16], line[17:]
        if checksum == xxhash.xxh3_64_hexdigest(text).encode():
            return dict(json.loads(text))
    return {}
