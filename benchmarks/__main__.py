"""Run every benchmark, or those named, and print their tables as Markdown."""

import argparse
import os
import pkgutil
import platform
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Bench, Row
from robofeed.bench.tables import markdown
from robofeed.support.files import staged
from robofeed.support.text import Table


def replace_tables(page: Path, suite: str, tables: str) -> None:
    """Put a suite's tables between its two comments in a page."""
    start, end = f"<!-- {suite} -->", f"<!-- /{suite} -->"
    before, _, rest = page.read_text().partition(start)
    if end not in rest:
        print(f"{page} has no {start} and {end}, so it is left as it is.", file=sys.stderr)
        return
    with staged(page) as draft:
        draft.write_text(f"{before}{start}\n\n{tables}\n{rest[rest.index(end) :]}")


names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(names)}")
parser.add_argument("--folder", type=Path, default=Path("runs/bench"), help="for the workloads")
parser.add_argument("--scale", type=float, default=1, help="times the usual number of episodes")
parser.add_argument("--update", type=Path, metavar="PAGE", help="write the tables into this page")
options = parser.parse_args()
if unknown := set(options.suites) - set(names):
    parser.error(f"there is no suite {min(unknown)}")

folder = options.folder.absolute()
folder.mkdir(parents=True, exist_ok=True)
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
columns = ("job", ">robofeed", "beside", ">its figure", ">ratio", ">target", "met")
missed = []
for name in options.suites or names:
    tables: dict[str, list[Row]] = {}
    with tempfile.TemporaryDirectory(dir=folder, prefix="scratch-") as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        title, bench = name, Bench(folder, Path(scratch), options.scale)
        for row in import_module(f"benchmarks.suites.{name}").run(bench):
            if isinstance(row, str):  # The title of the rows that follow.
                title = row
            else:
                tables.setdefault(title, []).append(row)
    cells = {title: [row.cells() for row in rows] for title, rows in tables.items()}
    text = "\n".join(markdown(Table(title, columns, rows)) for title, rows in cells.items())
    print(text, flush=True)
    if options.update and text:
        replace_tables(options.update, name, text)
    for title, rows in tables.items():
        missed += [replace(row, job=f"{title}: {row.job}").cells() for row in rows if row.missed]
print(markdown(Table("Targets missed", columns, missed)) if missed else "No target was missed.")
