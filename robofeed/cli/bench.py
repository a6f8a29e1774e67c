"""`robofeed bench`."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from robofeed.bench import settings
from robofeed.bench.formats import BENCH_FORMATS
from robofeed.cli import flags, running
from robofeed.errors import UsageError
from robofeed.support import console
from robofeed.support.text import Table

if TYPE_CHECKING:
    from robofeed.bench.results import Comparison

_WHOLE_TABLE_COLUMNS = 120
_ONLY_FOR_FORMATS = (
    *("exp_dir", "formats", "readers", "reader_python"),
    *("max_steps", "num_batches", "log_frequency", "flow"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count = partial(add, type=flags.at_least(1), metavar="N")
    folders = [contender.folder for contender in BENCH_FORMATS]
    add("path", nargs="?", metavar="PATH", help="recordings to measure at once, with no profile")
    add(
        "--loading",
        action="store_true",
        help="compare the feeds in place of the formats: what each delivers, and costs to prepare",
    )
    add("--exp_dir", help=f"measure the folders EXP_DIR/{{{','.join(folders)}}}/NAME as they are")
    add("--dataset_names", nargs="+", metavar="NAME", help="the datasets to measure (default: all)")
    flags.add_profile(parser)
    flags.add_flow(parser)
    flags.add_workers(parser)
    flags.add_reading(parser)
    add("--formats", nargs="+", metavar="FORMAT", help=f"of {', '.join(folders)} (default: all)")
    add("--readers", choices=settings.READERS, help="robofeed leaves out each format's own library")
    add(
        "--reader_python",
        nargs="+",
        metavar="PYTHON",
        help="the Python of other environments, in which to look for LeRobot, Robo-DM and TFDS",
    )
    count("--episodes", help=f"to sample (default: {settings.EPISODES}, or about 1 GB of pixels)")
    count("--max_steps", help="take only the first N steps of each sampled episode")
    count("--num_batches", help=f"batches to load (default: {settings.NUM_BATCHES})")
    count(
        "--batch_size",
        help=f"trajectories a batch, or with --loading samples (default: {settings.BATCH_SIZE})",
    )
    count("--log_frequency", help=f"batches between log lines (default: {settings.LOG_FREQUENCY})")
    add(
        "--max_seconds",
        type=float,
        metavar="S",
        help=f"end each measure after this long (default: {settings.MAX_SECONDS:g}, "
        "but every batch is loaded with --num_batches or --exp_dir)",
    )
    count("--repeats", help=f"fresh processes for each reader (default: {settings.REPEATS})")
    add("--seed", type=flags.at_least(0), help="chooses the sample and the draws (default: 0)")
    add(
        "--out",
        metavar="FOLDER",
        help="for the results, and on the disk to test (default: here, or a profile's reports/)",
    )
    add("--markdown", action="store_true", help="print the tables as Markdown")


def run(options: argparse.Namespace) -> int:
    from robofeed.bench.run import run_benchmark

    settings.Settings.of(vars(options))  # Refuses wrong flags before a server starts.
    show = partial(show_comparisons, as_markdown=options.markdown)
    place = options.exp_dir if options.path is None else options.path
    if options.path is None:
        running.only_with_path(options, "recipe", "format")
    as_flow = running.wants_flow(options, place)
    if options.loading:
        return _run_loading(options)
    if not as_flow:
        return running.run_at_once(partial(run_benchmark, vars(options)), show)
    if place is None:
        running.announce_profile(options)
    return running.run_flow("benchmark_formats", options, show)


def _run_loading(options: argparse.Namespace) -> int:
    """It saves nothing, and a server would take from the cores under test, so it is no flow."""
    from robofeed.bench.feed_results import feed_tables
    from robofeed.bench.feeds import compare_feeds

    if given := [flag for flag in _ONLY_FOR_FORMATS if getattr(options, flag)]:
        raise UsageError(f"--{given[0]} does not go with --loading.", fix="Leave it out.")
    if options.path is None:
        running.announce_profile(options)
    asked = {**vars(options), "profile": options.profile or running.DEFAULT_PROFILE}
    return running.run_at_once(
        partial(compare_feeds, asked), lambda found: _show(feed_tables(found), options.markdown)
    )


def show_comparisons(comparisons: "Sequence[Comparison]", *, as_markdown: bool = False) -> None:
    from robofeed.bench.tables import tables

    narrow = sys.stdout.isatty() and shutil.get_terminal_size().columns < _WHOLE_TABLE_COLUMNS
    for comparison in comparisons:
        _show(tables(comparison, narrow=narrow and not as_markdown), as_markdown)


def _show(tables: Sequence[Table], as_markdown: bool) -> None:
    from robofeed.bench.tables import markdown

    for table in tables:
        if as_markdown:
            print(markdown(table))
        else:
            console.print_table(table)
