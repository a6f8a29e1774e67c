"""Find the Prefect server to report to, or point Prefect at one of our own."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from robofeed.errors import RobofeedError, UsageError
from robofeed.tasks import prefect_internals
from robofeed.tasks.launch import Launch, bypass_proxies, is_loopback, is_vacant, launched
from robofeed.tasks.policy import started_task_runs

_START_SECONDS = 300.0
_STALL_SECONDS = 60.0
_log = logging.getLogger(__name__)


def configured_url() -> str | None:
    return get_current_settings().api.url or None


def ui_url() -> str:
    return get_current_settings().ui_url or str(configured_url()).removesuffix("/api")


def running_server() -> str | None:
    """Give the configured server's URL. A loopback URL at which nothing listens counts as none."""
    url = configured_url()
    if url is None or is_vacant(url):
        return None
    parts = urlsplit(url)
    if is_loopback(parts.hostname):
        bypass_proxies()
    with get_client(sync_client=True) as client:
        try:
            client.api_version()
        except (httpx.HTTPError, ValueError) as error:
            raise RobofeedError(
                f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}: the configured "
                f"Prefect server does not answer as one ({type(error).__name__}).",
                fix="Start it, or correct PREFECT_API_URL or the `url` in prefect.toml.",
            ) from None
    return url


@contextmanager
def full_server(host: str, port: int) -> Iterator[str]:
    """Run a server with its UI and scheduler for the length of the block. Gives its API's URL."""
    if not is_loopback(host) and not _password():
        raise UsageError(
            f"Whoever reaches the server on {host} could run any command on this machine.",
            fix="Set PREFECT_SERVER_API_AUTH_STRING=user:password, or stay on loopback and use "
            "an SSH tunnel.",
        )
    with launched(host, port, private=False) as launch, using(launch):
        yield launch.url


@contextmanager
def using(launch: Launch) -> Iterator[None]:
    """Wait until a server of our own is up, and point Prefect at it."""
    launch.proceed()
    try:  # The socket is listening already, so one request waits for the server or fails with it.
        httpx.get(
            f"{launch.url}/health", timeout=_START_SECONDS, trust_env=False
        ).raise_for_status()
    except httpx.HTTPError:
        raise RobofeedError(
            f"The Prefect server did not start: {launch.last_words()}",
            fix=f"Check {get_current_settings().home}, or set PREFECT_HOME to another folder.",
        ) from None
    with _pointed_at(launch.url):
        yield


def _password() -> str:
    secret = get_current_settings().server.api.auth_string
    return secret.get_secret_value() if secret else ""


@contextmanager
def _pointed_at(url: str) -> Iterator[None]:
    """Use this server here, and in the processes that we start."""
    values: dict[Any, str] = {PREFECT_API_URL: url}
    if password := _password():
        values[PREFECT_API_AUTH_STRING] = password
    before = {setting.name: os.environ.get(setting.name) for setting in values}
    os.environ.update({setting.name: value for setting, value in values.items()})
    try:
        with temporary_settings(values):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def wait_until_recorded() -> None:
    """Wait for the server to have every task run's end, for as long as it makes progress."""
    prefect_internals.flush_events_and_logs(_STALL_SECONDS)
    awaited, progressed = started_task_runs, time.monotonic()
    with get_client(sync_client=True) as client:
        while awaited and time.monotonic() - progressed < _STALL_SECONDS:
            chosen = TaskRunFilter(id=TaskRunFilterId(any_=list(islice(awaited, 200))))
            runs = client.read_task_runs(task_run_filter=chosen)
            if ended := {run.id for run in runs if run.state and run.state.is_final()}:
                awaited -= ended
                progressed = time.monotonic()
            time.sleep(0.05 if awaited else 0)
    if awaited:
        _log.warning("%d task run(s) were not recorded, and will not show in the UI.", len(awaited))
