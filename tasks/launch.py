"""Start a server's process with no Prefect imported, so that it can load while this one does."""

import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from robofeed.errors import UsageError

LOOPBACK = "127.0.0.1"

private_urls: set[str] = set()
"""Of the servers that last only as long as this process."""

_EVERY_ADDRESS = "0.0.0.0"
_STOP_SECONDS = 10
_PRIVATE_SETTINGS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # To learn that it has no blocks to register, it would import every Prefect integration.
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    # How soon a task run is written again after another server had the database locked.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
_FULL_SETTINGS = {"PREFECT_SERVER_UI_API_URL": "/api"}


@dataclass
class Launch:
    """A server's process, which loads Prefect and then touches nothing until it may `proceed`."""

    url: str
    _process: subprocess.Popen[bytes]
    _output: IO[bytes]
    _proceeded: bool = False

    def proceed(self) -> None:
        assert self._process.stdin is not None
        self._proceeded = True
        with suppress(BrokenPipeError):  # It has died, which the first request to it finds.
            self._process.stdin.write(b"\n")

    def last_words(self) -> str:
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "no answer"

    def stop(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS if self._proceeded else 0)
        self._process.kill()


@contextmanager
def launched(host: str = LOOPBACK, port: int = 0, *, private: bool) -> Iterator[Launch]:
    """Keep a server's process for the length of the block. Its port listens from the start."""
    bypass_proxies()
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile())
        with _listen(host, port) as listener:
            address, port = listener.getsockname()
            url = f"http://{LOOPBACK if address == _EVERY_ADDRESS else address}:{port}/api"
            private_urls.update([url] * private)
            arguments = [str(listener.fileno()), str(os.getpid()), "private" if private else "full"]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "robofeed.tasks.server_process", *arguments],
                env={
                    **os.environ,
                    **(_PRIVATE_SETTINGS if private else _FULL_SETTINGS),
                    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
                    "PREFECT_API_URL": url,
                },
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C must leave it up, to record how the run ended.
            )
        launch = Launch(url, stack.enter_context(process), output)
        stack.callback(launch.stop)
        yield launch


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=512)
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (")[0].rpartition("] ")[2]
        raise UsageError(
            f"The Prefect server cannot listen on {host}:{port}: {cause}.",
            fix="Stop what uses that port, or choose another with --port.",
        ) from None


def seems_serverless() -> bool:
    """Guess what Prefect will find, from its two usual settings. A wrong guess costs only CPU."""
    url = os.environ.get("PREFECT_API_URL")
    with suppress(OSError, ValueError, KeyError, TypeError):  # Prefect reports a faulty file.
        url = url or str(tomllib.loads(Path("prefect.toml").read_text())["api"]["url"])
    return not url or is_vacant(url)


def is_vacant(url: str) -> bool:
    """Tell whether this is a loopback URL at which nothing listens."""
    parts = urlsplit(url)
    if not is_loopback(parts.hostname):
        return False
    try:
        socket.create_connection((parts.hostname, parts.port or 80), timeout=5).close()
    except OSError:
        return True
    return False


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def bypass_proxies() -> None:
    """Have this process, and those that it starts, reach loopback directly."""
    for name in ("no_proxy", "NO_PROXY"):
        hosts = (os.environ.get(name) or os.environ.get(name.swapcase(), "")).split(",")
        os.environ[name] = ",".join(filter(None, dict.fromkeys([*hosts, LOOPBACK, "localhost"])))
