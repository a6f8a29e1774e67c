"""`robofeed stats`."""

import argparse
import json
from functools import partial
from typing import TYPE_CHECKING

from robofeed.cli import flags, running
from robofeed.support import console

if TYPE_CHECKING:
    from robofeed.stats.document import Document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="recordings to summarise at once, with no profile")
    flags.add_profile(parser)
    flags.add_flow(parser)
    flags.add_cluster(parser)
    flags.add_workers(parser)
    flags.add_reading(parser)
    flags.add_exclude(parser)
    flags.add_decisions(parser)
    add("--space", metavar="NAME_OR_FILE", help="the shared space to place the values of PATH in")
    add("--split", help="the split of PATH to use (default: all)")
    add("--arrays", nargs="+", metavar="KEY", help="more arrays to summarise; '*' is every one")
    add("--quantiles", nargs="+", type=float, metavar="Q", help="more quantiles, from 0 to 1")
    add("--delta", action="store_true", help="take actions relative to the current state")
    add("--absolute", nargs="+", type=int, metavar="DIM", help="dimensions that --delta spares")
    add("--horizon", type=flags.at_least(1), metavar="N", help="count chunks of N actions")
    add("--images", action="store_true", help="add channel statistics of a sample of frames")
    add("--max_episodes", type=flags.at_least(1), metavar="N", help="use a seeded sample")
    add("--seed", type=flags.at_least(0), help="chooses the samples (default: 0)")
    add("--on_error", choices=("fail", "skip"), help="what a bad episode does (default: fail)")
    add("--export", metavar="TRAINER", help="rdt, act, openpi, lerobot, openvla or octo")
    add("--out", metavar="FILE", help="save the result, or the export, there")
    add("--report", metavar="FILE", help="save an HTML report there")
    add("--compare", metavar="OLD.json", help="show the dimensions that have drifted since")
    add("--save_path", metavar="FILE", help="RDT's name for `--export rdt --out FILE`")
    add("--skip_exist", action="store_true", help="skip the datasets that the export holds")
    add("--hdf5_dataset", action="store_true", help="take HDF5 datasets, as RDT does (rdt/agilex)")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed.stats.request import StatsRequest, run_statistics

    request = StatsRequest.of(vars(options))
    show = partial(show_statistics, as_json=options.json)
    if not running.wants_flow(options, options.path):
        return running.run_at_once(partial(run_statistics, request), show)
    if options.path is None:
        running.only_with_path(options, "recipe", "format", "space", "split", "exclude")
        running.announce_profile(options)
    return running.run_flow("compute_stats", options, show)


def show_statistics(document: "Document", *, as_json: bool = False) -> None:
    from robofeed.stats.tables import tables

    if as_json:
        print(json.dumps(document.record()))
    else:
        for table in tables(document):
            if table.rows:
                console.print_table(table)
            else:
                print(console.printable(table.title))
