"""The flags that several commands share."""

import argparse
from collections.abc import Callable


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of {least} or more")
        return int(text)

    return whole_number


def add_profile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        "--dataset_type",
        metavar="NAME_OR_FILE",
        help="the profile to use (default: pretrain)",
    )
    parser.add_argument("--root", metavar="FOLDER", help="the data, in place of the profile's root")


def add_flow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flow", action="store_true", help="run as a Prefect flow even on a path")


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to do the work")


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--n_workers", type=at_least(1), metavar="N", help="processes to use (default: every core)"
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a PATH."""
    parser.add_argument("--recipe", metavar="NAME_OR_FILE", help="the recipe to read it through")
    parser.add_argument("--format", help="the format to look for (default: detected)")


def add_exclude(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exclude",
        action="append",
        metavar="PATTERN_OR_FILE",
        help="episodes of the path to leave out, or a file from `check --exclude-list`; may repeat",
    )


def add_decisions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--decisions", metavar="FILE", help="a file of decisions, in place of the profile's"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def add_reset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reset", action="store_true", help="rebuild the buffer from nothing")
