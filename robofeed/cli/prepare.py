"""`robofeed prepare`."""

import argparse

from robofeed.cli import flags, running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_profile(parser)
    flags.add_workers(parser)
    flags.add_reset(parser)
    flags.add_decisions(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed.support.console import print_table
    from robofeed.training.preflight import preflight_table

    running.announce_profile(options)
    return running.run_flow("prepare", options, lambda found: print_table(preflight_table(found)))
