"""A single-writer lease for buckets, which have no locks that end with their process."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from robofeed.errors import PassingFault, RobofeedError
from robofeed.support.remote.connections import service_for
from robofeed.support.remote.paths import Url

BEAT_SECONDS = 3.0
"""How often the holder rewrites its lease."""

_SILENT_BEATS = 5
_log = logging.getLogger(__name__)


class Lease:
    """An object that its holder rewrites as a heartbeat. No clocks are compared."""

    def __init__(self, url: Url, busy: str) -> None:
        self._url = url
        self._busy = PassingFault(busy, fix="Wait for it to end, or stop it.")
        self._owner = f"robofeed-lease 1 {secrets.token_hex(8)} ".encode()

    def confirm(self) -> None:
        """Raise if another writer took over while this one was stalled or cut off."""
        if not self._read().startswith(self._owner):
            raise self._busy

    def take(self) -> None:
        try:
            self._write(replace=False)
        except FileExistsError:
            seen = self._read()
            if seen.startswith(self._owner):  # The write arrived, and its answer was lost.
                return
            _log.info("%s: Watching whether its holder is still running.", self._url)
            for _ in range(_SILENT_BEATS):
                time.sleep(BEAT_SECONDS)
                if self._read() != seen:
                    raise self._busy from None
            self._write()
            time.sleep(BEAT_SECONDS)  # Of two that take over at once, the last to write wins.
            self.confirm()

    def hold_until(self, done: threading.Event) -> None:
        """Renew it until the work is done, and then give it up."""
        ended = False
        while not ended:
            ended = done.wait(BEAT_SECONDS)
            try:
                if not self._read().startswith(self._owner):
                    return
                if ended:
                    self._url.unlink()
                else:
                    self._write()
            except (OSError, RobofeedError) as error:
                _log.warning("The lease was not updated: %s", getattr(error, "message", error))

    def _read(self) -> bytes:
        try:
            return self._url.read_bytes()
        except FileNotFoundError:
            return b""

    def _write(self, *, replace: bool = True) -> None:
        content = self._owner + secrets.token_hex(8).encode()
        service_for(self._url.bucket).write(self._url.key, content, replace=replace)


@contextmanager
def leased(url: Url, *, busy: str) -> Iterator[Lease]:
    """Hold a lease. Raises `PassingFault` with the message `busy` if its holder is alive."""
    lease, done = Lease(url, busy), threading.Event()
    lease.take()
    holder = threading.Thread(target=lease.hold_until, args=(done,), daemon=True)
    holder.start()
    try:
        yield lease
    finally:
        done.set()
        holder.join()
