"""`robofeed check`."""

import argparse
import json
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from robofeed.cli import flags, running

if TYPE_CHECKING:
    from robofeed.checks import CheckReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", metavar="PATH", help="recordings or a store, in place of a profile"
    )
    flags.add_profile(parser)
    flags.add_flow(parser)
    parser.add_argument(
        "--quick", action="store_true", help="skip the frames, and the checksums that cover them"
    )
    parser.add_argument(
        "--exclude-list",
        metavar="FILE",
        help="write the episodes with errors to this YAML file, for a profile's `exclude`",
    )
    parser.add_argument(
        "--propose",
        metavar="FILE",
        help="add the decisions that the findings suggest to this YAML file, overriding none",
    )
    flags.add_decisions(parser)
    parser.add_argument(
        "--cached", action="store_true", help="read only what has changed since the last check"
    )
    flags.add_reading(parser)
    flags.add_workers(parser)
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed.checks.stage import CheckRequest, run_checks
    from robofeed.data.runner import Runner

    if running.wants_flow(options, options.path):
        if options.path is None:
            running.only_with_path(options, "recipe", "format")
            running.announce_profile(options)
        return running.run_flow("check_data", options, partial(_show, options))
    given = {field.name: getattr(options, field.name, None) for field in fields(CheckRequest)}
    request = CheckRequest(**{name: value for name, value in given.items() if value is not None})
    _, reports = run_checks(request, Runner(show_progress=True))
    _show(options, reports)
    return int(any(checked.errors for checked in reports))


def _show(options: argparse.Namespace, reports: "list[CheckReport]") -> None:
    from robofeed import checks

    if options.json:
        print(json.dumps(checks.as_json(reports), indent=1))
        return
    describe = partial(checks.describe, proposed=bool(options.propose))
    print(*map(describe, reports), sep="\n\n\n")
    if len(reports) > 1:
        failed = sum(bool(checked.errors) for checked in reports)
        print(f"\n{len(reports):,} datasets checked: {failed:,} with errors.")
