"""`robofeed review`."""

import argparse
import signal
from contextlib import suppress
from pathlib import Path

from robofeed.cli import flags, running
from robofeed.support.console import printable
from robofeed.support.text import counted

_PORT = 4300
_DEFAULT_FILE = "decisions.yaml"
_HOW_TO_USE = (
    "Other commands obey that file once `--decisions` or a profile's `decisions` names it."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="recordings, in place of a profile")
    flags.add_profile(parser)
    flags.add_decisions(parser)
    parser.add_argument(
        "--port",
        type=flags.at_least(0),
        default=_PORT,
        help="the port on 127.0.0.1; 0 takes any free one (default: %(default)s)",
    )
    parser.add_argument("--quick", action="store_true", help="look for no faults in the frames")
    flags.add_workers(parser)
    flags.add_reading(parser)
    flags.add_exclude(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed.data.discovery import profile_for_path
    from robofeed.data.runner import Runner
    from robofeed.profile import find_profile, load_profile
    from robofeed.review.session import Review, listen
    from robofeed.support.config import SHIPPED
    from robofeed.support.remote.paths import is_url

    options.flow, runner = False, Runner(show_progress=True)
    folder = Path.cwd()
    if running.wants_flow(options, options.path):
        running.only_with_path(options, "recipe", "format", "exclude")
        profile = runner.open_profile(running.announce_profile(options))
        beside = find_profile(options.profile or running.DEFAULT_PROFILE).absolute().parent
        folder = folder if is_url(beside) or beside.resolve() == SHIPPED.resolve() else beside
    else:
        reading = options.recipe, None, None, options.format, options.exclude
        profile = profile_for_path(options.path, *reading)
        profile = load_profile(profile, decisions=options.decisions)
    with listen(options.port) as listener:
        port = listener.getsockname()[1]
        review = Review(profile, runner, folder / _DEFAULT_FILE, quick=options.quick)
        files = dict.fromkeys(str(dataset.files[-1]) for dataset in review.catalogue.datasets)
        with review.served(listener) as address, suppress(KeyboardInterrupt):
            print(f"Review {counted(len(review.catalogue), 'episode')} at {address}")
            print(f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_MACHINE")
            print(printable(f"Decisions are saved at once, in {' and '.join(files)}."))
            if review.uses_default:
                print(_HOW_TO_USE)
            print("Ctrl-C stops the server.", flush=True)
            review.check(options.n_workers)
            while True:
                signal.pause()
    return 0
