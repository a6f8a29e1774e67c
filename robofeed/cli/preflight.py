"""`robofeed preflight`."""

import argparse
import json
from collections.abc import Sequence

from robofeed.cli import flags, running
from robofeed.hardware.findings import Finding
from robofeed.support import console
from robofeed.training.preflight import preflight_record, preflight_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_profile(parser)
    flags.add_workers(parser)
    parser.add_argument(
        "--dry_run", action="store_true", help="say what would be done to a CAN interface"
    )
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    def show(findings: Sequence[Finding]) -> None:
        if options.json:
            print(json.dumps(preflight_record(findings), indent=1))
        else:
            console.print_table(preflight_table(findings))

    running.announce_profile(options)
    return running.run_flow("preflight", options, show)
