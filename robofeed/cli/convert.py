"""`robofeed convert`."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from robofeed.cli import flags, running
from robofeed.formats.writing import STORE, TARGETS
from robofeed.support import console

if TYPE_CHECKING:
    from robofeed.convert import Conversion, Job, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="SRC DST",
        help="recordings to convert at once, with no profile, and then the folder to write",
    )
    add(
        "--to",
        default=STORE,
        metavar="FORMAT",
        help=f"{STORE} (the default), {', '.join(TARGETS)}; several sources merge into one",
    )
    add(
        "--frames",
        metavar="HOW",
        help="keep (the default: exact), lossless (also unpacks video) or jpeg; "
        "for a store, link (leave them in the source); for lerobot and vla, av1 or h264",
    )
    add("--quality", type=flags.at_least(1), metavar="1-100", help="of jpeg (95), av1 or h264")
    add("--resize", metavar="HEIGHTxWIDTH", help="the size to store every frame at")
    add("--verify", action="store_true", help="then compare every value with the source")
    add("--prune", action="store_true", help="then free the space of a store's replaced episodes")
    flags.add_profile(parser)
    flags.add_flow(parser)
    flags.add_cluster(parser)
    flags.add_workers(parser)
    flags.add_reading(parser)
    flags.add_exclude(parser)
    add("--only", nargs="+", metavar="NAME", help="convert only these datasets")


def run(options: argparse.Namespace) -> int:
    from robofeed.convert import Frames, Options

    frames = Frames.asked(options.frames, options.quality, options.resize)
    how = Options(options.to, frames, options.verify, options.prune, options.n_workers)
    options.destination = options.paths.pop() if len(options.paths) > 1 else None
    options.source, *options.merge = options.paths or [None]
    if not running.wants_flow(options, options.source):
        return running.show_result(partial(_at_once, options, how), show_conversions)
    if options.source is None:
        running.only_with_path(options, "recipe", "format", "exclude")
        running.announce_profile(options)
    return running.run_flow("convert_dataset", options, show_conversions)


def _at_once(options: argparse.Namespace, how: "Options") -> "list[Conversion]":
    from robofeed.convert import for_each_job, path_jobs, run_job
    from robofeed.data.mixture import find_at_path
    from robofeed.support.workers import retry_dataset

    def convert_one(job: "Job") -> "Conversion":
        with console.progress(job.name, "episodes") as progress:
            return retry_dataset(partial(run_job, job, how, progress))

    find = partial(
        find_at_path, recipe=options.recipe, format=options.format, exclude=options.exclude
    )
    sources = [(path, find(path)[1]) for path in options.paths]
    outcomes = for_each_job(path_jobs(sources, options.destination, how, options.only), convert_one)
    outcomes.raise_if_failed(list(outcomes.done.values()))
    return list(outcomes.done.values())


def show_conversions(conversions: "Sequence[Conversion]") -> None:
    from robofeed.convert import conversion_table

    console.print_table(conversion_table(conversions))
