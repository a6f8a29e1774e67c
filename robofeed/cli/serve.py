"""`robofeed serve`."""

import argparse
import logging
import os
from contextlib import nullcontext
from urllib.parse import urlsplit

from robofeed.cli import flags

_DEFAULT_PORT = 4200
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        metavar="ADDRESS",
        help="the address to listen on (default: loopback; any other needs a password)",
    )
    parser.add_argument(
        "--port",
        type=flags.at_least(1),
        help=f"the port (default: that of the configured URL, or {_DEFAULT_PORT})",
    )
    parser.add_argument(
        "--profile",
        "--dataset_type",
        action="append",
        default=[],
        metavar="FILE",
        help="also deploy every flow on this profile, under the profile's name",
    )


def run(options: argparse.Namespace) -> int:
    from robofeed.profile import find_profile, load_profile
    from robofeed.tasks.launch import LOOPBACK
    from robofeed.tasks.loading import kept_for_good

    own = {load_profile(name).name: str(find_profile(name)) for name in options.profile}
    _log.info("Starting. The first time, Prefect takes about half a minute to make its database.")
    with kept_for_good():
        from robofeed.tasks import server
        from robofeed.tasks.serving import serve

    configured = server.configured_url() or ""
    url = None if options.port or options.host else server.running_server()
    port = options.port or urlsplit(configured).port or _DEFAULT_PORT
    with nullcontext(url) if url else server.full_server(options.host or LOOPBACK, port) as api:
        is_configured = url or configured.replace("localhost", LOOPBACK).rstrip("/") == api
        setting = "" if is_configured else f"PREFECT_API_URL={api} "

        def greet(names: list[str]) -> None:
            first = f"compute-stats/{next(iter(own), 'pretrain')}"
            print(f"Serving {len(names)} deployments{' on the configured server' if url else ''}.")
            print(f"The Prefect UI is at {server.ui_url() if url else api.removesuffix('/api')}")
            print(f"Next, in another terminal in {os.getcwd()}:")
            print(f"    {setting}prefect deployment run {first}")
            print("Stop with Ctrl-C.", flush=True)

        try:
            serve(own, on_ready=greet)
        except KeyboardInterrupt:
            _log.info("Stopped serving.")
    return 0
