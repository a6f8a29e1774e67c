"""`robofeed check PATH`."""

import argparse
import json
import logging
from pathlib import Path

from robofeed.cli import flags
from robofeed.support import console
from robofeed.support.text import counted

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a file, a dataset, a store, or a folder of datasets"
    )
    parser.add_argument(
        "--quick", action="store_true", help="skip the frames, and the checksums that cover them"
    )
    parser.add_argument(
        "--exclude-list",
        type=Path,
        metavar="FILE",
        help="write the episodes with errors to this YAML file, for a profile's `exclude`",
    )
    flags.add_reading(parser)
    flags.add_workers(parser)
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed import checks

    exclude_list = options.exclude_list and options.exclude_list.expanduser()
    if exclude_list:
        checks.check_exclude_list_name(exclude_list)
    with console.progress("Checking", "episodes") as progress:
        datasets = list(
            checks.check_datasets(
                options.path,
                recipe=options.recipe,
                format=options.format,
                quick=options.quick,
                n_workers=options.n_workers,
                progress=progress,
            )
        )
    if exclude_list:  # Before the report, which a pipe may cut short.
        count, new = checks.write_exclude_list(datasets, exclude_list)
        _log.info(
            "Wrote %s, which excludes %s, %d new.", exclude_list, counted(count, "episode"), new
        )
    failed = sum(bool(checked.errors) for checked in datasets)
    if options.json:
        print(json.dumps(checks.as_json(datasets), indent=1))
    else:
        print(*map(checks.describe, datasets), sep="\n\n\n")
        if len(datasets) > 1:
            print(f"\n{len(datasets):,} datasets checked: {failed:,} with errors.")
    return int(failed > 0)
