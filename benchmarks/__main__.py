"""Run every benchmark, or those named, and print one table for each."""

import argparse
import os
import pkgutil
import platform
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Bench
from robofeed.support.console import print_table
from robofeed.support.text import Table

names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(names)}")
parser.add_argument("--folder", type=Path, default=Path("runs/bench"), help="for the workloads")
parser.add_argument("--scale", type=float, default=1, help="times the usual number of episodes")
options = parser.parse_args()
if unknown := set(options.suites) - set(names):
    parser.error(f"there is no suite {min(unknown)}")

folder = options.folder.absolute()
folder.mkdir(parents=True, exist_ok=True)
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
columns = ("job", ">robofeed", "beside", ">its figure", ">ratio", ">target", "met")
missed = []
for name in options.suites or names:
    with tempfile.TemporaryDirectory(dir=folder, prefix="scratch-") as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        bench = Bench(folder, Path(scratch), options.scale)
        rows = list(import_module(f"benchmarks.suites.{name}").run(bench))
    if rows:  # The bucket suite has none without a bucket.
        print_table(Table(name, columns, [row.cells() for row in rows]))
    missed += [row.cells() for row in rows if row.missed]
if missed:
    print_table(Table("targets that were missed", columns, missed))
else:
    print("Every target was met.")
