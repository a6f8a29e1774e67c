"""Send a flow's batches of parts to a Dask cluster, through prefect-dask."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from robofeed import __version__
from robofeed.errors import RobofeedError, UsageError, require
from robofeed.profile import ClusterSettings, Profile
from robofeed.support.workers import Cluster, on_cluster
from robofeed.tasks.logs import is_verbose

_HUSH_SECONDS = 5
_log = logging.getLogger(__name__)


@contextmanager
def using_cluster(profile: Profile, address: str | None) -> Iterator[None]:
    """Run the block's parallel work on the cluster that `address` or the profile names, if any."""
    settings = ClusterSettings(address=address) if address else profile.cluster
    if settings is None:
        yield
        return
    if not is_verbose():  # Dask reads it on import, here and in the workers that it starts.
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "warning")
    prefect_dask = require("prefect_dask", extra="dask")
    from distributed import KilledWorker

    name = settings.address or settings.cluster_class
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        try:
            runner = prefect_dask.DaskTaskRunner(
                address=settings.address,
                cluster_class=settings.cluster_class,
                cluster_kwargs=settings.options or None,
            )
            client = stack.enter_context(runner).client
        except (AttributeError, ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise RobofeedError(
                f"The Dask cluster {name} cannot be used: {_first_cause(error)}.",
                fix="Start it, or correct `cluster` in the profile.",
            ) from None
        if not is_verbose():
            stack.callback(_hush, client, workers_too=settings.address is None)
        _log.info("Waiting for a worker of the Dask cluster %s.", name)
        _check_worker(client, Path(profile.output or Path.cwd()))
        cluster = Cluster(
            executor=lambda: client.get_executor(pure=False),
            size=lambda: sum(client.nthreads().values()),
            broken=KilledWorker,
        )
        with on_cluster(cluster):
            yield


def _first_cause(error: BaseException) -> str:
    """Dask wraps the fault in one "failed to start" for each of its layers."""
    while isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    return str(error).rstrip(".")


def _hush(client: Any, *, workers_too: bool) -> None:
    """Dask's parts close in no fixed order, and log each other's going as an error."""
    logging.disable()
    if workers_too:
        with suppress(OSError):  # A worker that does not answer is closed all the same.
            client.run(logging.disable, on_error="ignore", callback_timeout=_HUSH_SECONDS)


def _check_worker(client: Any, folder: Path) -> None:
    """Workers write their results as files, and must compute them as this process would."""

    def look(marker: str) -> tuple[str | None, bool]:
        # Nested and self-contained, so that it reaches a worker that lacks robofeed.
        import importlib.util
        import os

        found = importlib.util.find_spec("robofeed") and importlib.import_module("robofeed")
        return getattr(found, "__version__", None), os.path.exists(marker)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".cluster-") as marker:
        version, shared = client.submit(look, marker.name, pure=False).result()
    if version != __version__:
        raise UsageError(
            f"A Dask worker has robofeed {version or 'not installed'}, and this is {__version__}.",
            fix="Install the same version on every worker.",
        )
    if not shared:
        raise UsageError(
            f"{folder}: a Dask worker does not see this folder.",
            fix="Mount the recordings and `output` at the same paths on every worker.",
        )
