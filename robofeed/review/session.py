"""Run a review: list a profile's episodes, serve the page, and check them meanwhile."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from robofeed.data.decision_editing import edit_decisions
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Runner
from robofeed.data.spec import DatasetSpec
from robofeed.errors import UsageError
from robofeed.profile import Profile
from robofeed.review.app import build_app
from robofeed.review.catalogue import Catalogue, ReviewedDataset
from robofeed.review.ledger import Ledger
from robofeed.support.remote.paths import as_path, is_inside, is_url

_LOOPBACK = "127.0.0.1"
_STOP_SECONDS = 10
_KEEP_ALIVE_SECONDS = 120
"""A new connection through a tunnel costs a round trip."""


class Review:
    """A profile's episodes and decisions, ready to be served."""

    def __init__(self, profile: Profile, runner: Runner, default: Path, *, quick: bool) -> None:
        """`default` takes the decisions on datasets for which the profile names no file."""
        for file in filter(None, (profile.decisions, *(d.decisions for d in profile.datasets))):
            if not is_url(file) and not Path(file).exists():
                edit_decisions(Path(file), {})
        specs = Mixture(profile).datasets
        unnamed = [spec for spec in specs if not spec.decision_files]
        if not default.exists() and any(is_inside(default, spec.path) for spec in unnamed):
            raise UsageError(
                f"{default} would lie among the recordings, which are only read.",
                fix="Name a file for the decisions with --decisions, or work in another folder.",
            )

        def listed(spec: DatasetSpec, _: object) -> ReviewedDataset:
            files = [as_path(file) for file in spec.decision_files] or [default]
            return ReviewedDataset(spec.everything(), files)

        outcomes = runner.for_each_dataset("list", specs, listed)
        if not outcomes.done:
            outcomes.raise_if_failed()
        title = as_path(profile.root or "").name if profile.stands_for_path else profile.name
        self.catalogue = Catalogue(title, list(outcomes.done.values()), quick=quick)
        self.ledger = Ledger(self.catalogue)
        self.uses_default = bool(unnamed)
        self._runner = runner

    def check(self, n_workers: int | None = None) -> None:
        """Find the faults, and the decisions whose recordings have changed."""
        for dataset in self.catalogue.unchecked:
            with self._runner.progress(f"check {dataset.table.name}", "episodes") as progress:
                self.catalogue.check(dataset, n_workers, progress)
        self.ledger.find_stale(n_workers)

    @contextmanager
    def served(self, listener: socket.socket) -> Iterator[str]:
        """Answer requests, in a thread, for the length of the block. Gives the page's address."""
        config = uvicorn.Config(
            build_app(self.catalogue, self.ledger),
            lifespan="off",
            ws="none",
            log_level="warning",
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        server = uvicorn.Server(config)
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()  # An edit that is under way is still saved.


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (")[0].rpartition("] ")[2]
        raise UsageError(
            f"The review page cannot listen on {_LOOPBACK}:{port}: {cause}.",
            fix="Stop what uses that port, or choose another with --port; 0 takes any free one.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Connections inherit it.
    return listener
