"""Conversions that are killed. Run as a program, so that it can fork before it has threads."""

import os
import random
import signal
import sys
from pathlib import Path

from robofeed import open_dataset
from robofeed.convert import pipeline
from robofeed.convert.export import export
from robofeed.convert.store import convert_table

pipeline.SHARD_BYTES = pipeline.SMALLEST_SHARD_BYTES = 1  # A batch for every episode.


def run(source, destination, to, progress=None):
    listing = open_dataset(source)._table
    if to == "store":
        convert_table(listing, destination, prune=True, n_workers=1, progress=progress)
    else:
        export([listing], destination, to, n_workers=1, progress=progress)


def run_until(moment, *arguments):
    """Kill a conversion at its nth call of built-in code, and give how many it made if it ended.

    The moment None is when it first reports some of its episodes done.
    """
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        calls = 0

        def count(frame, event, function):
            nonlocal calls
            if event == "c_call" and (calls := calls + 1) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        def progress(done, total):
            if moment is None and 0 < done < total:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(count)
        run(*arguments, progress)
        os.write(write, str(calls).encode())
        os._exit(0)
    os.close(write)
    with os.fdopen(read) as pipe:
        made = pipe.read()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
    return int(made or 0)


if __name__ == "__main__":
    source, folder, to, count = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    run(source, folder / "warm", to)
    calls, rng = run_until(0, source, folder / "whole", to), random.Random(0)
    for number in range(count):
        run_until(rng.randrange(1, calls) if number else None, source, folder / str(number), to)
