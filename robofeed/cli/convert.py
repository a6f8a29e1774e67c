"""`robofeed convert`."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from robofeed.cli import flags, running
from robofeed.formats.writing import STORE, TARGETS
from robofeed.support import console

if TYPE_CHECKING:
    from robofeed.convert.pipeline import Conversion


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
        help="keep (the default: exact, and copies video), lossless (also unpacks video) or jpeg; "
        "for a store, raw (plain pixels) or link (leave them in the source); for lerobot and vla, "
        "av1 or h264",
    )
    add("--quality", type=flags.at_least(1), metavar="1-100", help="of jpeg (95), av1 or h264")
    add("--resize", metavar="HEIGHTxWIDTH", help="the size to store every frame at")
    add("--verify", action="store_true", help="then compare every value with the source")
    add("--prune", action="store_true", help="then free the space of a store's replaced episodes")
    add(
        "--replace",
        action="store_true",
        help="let new recordings replace stored ones of their name",
    )
    add("--append", action="store_true", help="add the new episodes to a LeRobot export")
    flags.add_profile(parser)
    flags.add_flow(parser)
    flags.add_cluster(parser)
    flags.add_workers(parser)
    add(
        "--recipe",
        action="append",
        metavar="NAME_OR_FILE",
        help="the recipe to read it through; or one for each source, in order (`none` for none)",
    )
    add("--format", help="the format to look for (default: detected)")
    flags.add_exclude(parser)
    flags.add_decisions(parser)
    add("--only", nargs="+", metavar="NAME", help="convert only these datasets")


def run(options: argparse.Namespace) -> int:
    from robofeed.convert.run import ConvertRequest, run_conversion

    options.destination = options.paths.pop() if len(options.paths) > 1 else None
    options.source, *options.merge = options.paths or [None]
    if options.recipe and not options.recipe[1:]:
        options.recipe = options.recipe[0]
    request = ConvertRequest.of(vars(options))
    if not running.wants_flow(options, options.source):
        return running.run_at_once(partial(run_conversion, request), show_conversions)
    if options.source is None:
        running.only_with_path(options, "recipe", "format", "exclude")
        running.announce_profile(options)
    return running.run_flow("convert_dataset", options, show_conversions)


def show_conversions(conversions: "Sequence[Conversion]") -> None:
    from robofeed.convert.pipeline import conversion_table

    console.print_table(conversion_table(conversions))
