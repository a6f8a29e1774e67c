"""Prefect's server as a child process, on a socket that its parent has bound.

Usage: python -m robofeed.tasks.server_process DESCRIPTOR PARENT_PID {full,private}

It leaves the database alone until a line arrives on its standard input.
"""

import asyncio
import os
import signal
import socket
import sys

from robofeed.support.files import locked
from robofeed.support.workers import when_orphaned
from robofeed.tasks import prefect_internals
from robofeed.tasks.busy_database import Retrying
from robofeed.tasks.loading import kept_for_good


async def _serve(listener: socket.socket, *, private: bool) -> None:
    with kept_for_good():
        import uvicorn
        from prefect.settings import get_current_settings

        prefect_internals.import_server()
        if not sys.stdin.readline():
            return
        app = Retrying(prefect_internals.server_app(ephemeral=private))
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with locked(home / "robofeed-migration.lock"):  # Two migrations at once break a new database.
        await prefect_internals.migrate_database()
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=2)
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    descriptor, parent, kind = sys.argv[1:]
    when_orphaned(int(parent), lambda: os.kill(os.getpid(), signal.SIGTERM))
    asyncio.run(_serve(socket.socket(fileno=int(descriptor)), private=kind == "private"))
