"""`robofeed episodes`."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from robofeed.cli import flags, running
from robofeed.support import console
from robofeed.support.text import Table, counted

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="recordings, in place of a profile")
    flags.add_profile(parser)
    flags.add_workers(parser)
    flags.add_reading(parser)
    flags.add_exclude(parser)
    flags.add_decisions(parser)
    parser.add_argument("--split", help="the split of PATH to keep (default: all)")
    flags.add_json(parser)
    parser.add_argument(
        "--openpi-ranges",
        metavar="FILE",
        help="also write the kept steps as the `filter_dict_path` of openpi's DROID loader",
    )


def run(options: argparse.Namespace) -> int:
    from robofeed.data.discovery import profile_for_path
    from robofeed.data.report import explain_episodes
    from robofeed.data.runner import Runner
    from robofeed.profile import load_profile

    options.flow, runner = False, Runner(show_progress=True)
    if running.wants_flow(options, options.path):
        running.only_with_path(options, "recipe", "format", "split", "exclude")
        profile = runner.open_profile(running.announce_profile(options))
    else:
        reading = options.recipe, None, options.split, options.format, options.exclude
        profile = load_profile(
            profile_for_path(options.path, *reading), decisions=options.decisions
        )
    outcomes = explain_episodes(profile, runner, options.n_workers)
    if options.json:
        episodes = [row for rows in outcomes.done.values() for row in rows]
        print(json.dumps({"schema": "robofeed-episodes", "version": 1, "episodes": episodes}))
    else:
        for name, rows in outcomes.done.items():
            if rows:  # A store may have been emptied by a rename.
                console.print_table(_table(name, rows))
    outcomes.raise_if_failed()
    if options.openpi_ranges:
        from robofeed.data.mixture import Mixture
        from robofeed.data.ranges import write_openpi_ranges

        specs, file = Mixture(profile).datasets, Path(options.openpi_ranges)
        count = write_openpi_ranges(specs, file, options.n_workers)
        _log.info("Wrote the kept steps of %s to %s.", counted(count, "episode"), file)
    return 0


def _table(name: str, rows: list[dict[str, Any]]) -> Table:
    kept = sum(row["kept"] for row in rows)
    cells = [
        (
            row["id"],
            "" if row["steps"] is None else f"{row['steps']:,}",
            "yes" if row["kept"] else "no",
            row["reason"] or "",
        )
        for row in rows
    ]
    return Table(
        f"{name}: {kept:,} of {len(rows):,} kept", ("id", ">steps", "kept", "reason"), cells
    )
