"""Generate labs with planted faults, check each, and print the recall and the false alarms."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.curation.labs import write_lab
from benchmarks.curation.scoring import Tally
from robofeed.checks import check_datasets
from robofeed.support.console import print_table
from robofeed.support.text import Table

parser = argparse.ArgumentParser(prog="python -m benchmarks.curation", description=__doc__)
parser.add_argument("--first", type=int, default=5000, help="seed; those below 3000 were tuned on")
parser.add_argument("--labs", type=int, default=120)
parser.add_argument("--verbose", action="store_true", help="list each miss and false alarm")
options = parser.parse_args()

tally, episodes = Tally(), 0
for seed in range(options.first, options.first + options.labs):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        planted = write_lab(Path(folder, "lab"), seed)
        [report] = check_datasets(Path(folder, "lab"), n_workers=1)
    episodes += report.episodes
    for mistake in tally.add(planted, report):
        if options.verbose:
            print(f"lab {seed}, of {report.episodes}: {mistake}", flush=True)
title = f"{options.labs} labs, {episodes:,} episodes, {tally.sound:,} of them sound"
print_table(Table(title, ("kind", ">found", ">recall", ">sound ones flagged"), [*tally.rows()]))
