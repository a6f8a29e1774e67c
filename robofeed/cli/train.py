"""`robofeed train`."""

import argparse
import os
import signal
import stat
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from robofeed.cli import flags, running
from robofeed.support import console

if TYPE_CHECKING:
    from robofeed.training.runs import Start

_PASSED_ON = ("profile", "root", "n_workers", "resume", "like", "decisions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_profile(parser)
    flags.add_workers(parser)
    flags.add_reset(parser)
    flags.add_decisions(parser)
    add = parser.add_argument
    add("--resume", metavar="RUN", help="go on in this run's folder, with its data and statistics")
    add("--like", metavar="RUN", help="start a new run on this run's data and statistics")
    add("--detach", action="store_true", help="run in the background, and return at once")
    add(
        "command",
        nargs="*",
        metavar="-- COMMAND",
        help="the program to run (default: the profile's train.command, or RUN's command)",
    )


def run(options: argparse.Namespace) -> int:
    from robofeed.training.record import RunFolder
    from robofeed.training.runs import HANDED_OVER, recording_faults

    detached = os.environ.get(HANDED_OVER)
    with recording_faults(RunFolder(Path(detached))) if detached else nullcontext():
        return _train(options)


def _train(options: argparse.Namespace) -> int:
    from robofeed.profile import load_profile
    from robofeed.training.runs import Start

    if options.resume or options.like:
        profile = load_profile(options.profile or running.DEFAULT_PROFILE)
    else:
        profile = running.announce_profile(options)
    chosen = options.root, options.resume, options.like, options.decisions
    start = Start.of(profile, options.command, *chosen)
    if options.detach:
        return _detach(start, options)
    signal.signal(signal.SIGHUP, _leave_terminal)
    with running.prefect_session():
        from robofeed.tasks.training import is_whole_command

        is_whole_command.set(True)
        folder = running.call_flow("train", options)
    with console.unless_closed(sys.stdout):
        print(f"The run is recorded in {folder}", flush=True)
    return 0


def _leave_terminal(number: int, frame: object) -> None:
    for stream in (sys.stdout, sys.stderr):
        if stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
            console.discard(stream)


def _detach(start: "Start", options: argparse.Namespace) -> int:
    """Make the run's folder, and start this command again in a session of its own."""
    from robofeed.training.record import identity
    from robofeed.training.runs import HANDED_OVER

    words = [f"--{flag}={value}" for flag in _PASSED_ON if (value := getattr(options, flag))]
    words += ["--reset"] * options.reset + ["--", *options.command] * bool(options.command)
    folder = start.folder()
    with folder.claim(), (folder.path / "robofeed.log").open("ab") as log:
        folder.begin(start.command, start.directory)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "robofeed", "train", *words],
            env={**os.environ, HANDED_OVER: str(folder.path)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        folder.note(process=identity(process.pid))
    print(f"The run is recorded in {folder.path}")
    print(f"See it with `robofeed runs show {folder.path}`; `runs stop` ends it.")
    return 0
