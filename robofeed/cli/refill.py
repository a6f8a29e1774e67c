"""`robofeed refill`."""

import argparse

from robofeed.cli import flags, running
from robofeed.errors import UsageError
from robofeed.support import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    # Not `flags.add_profile`: beside RDT's base.yaml, --dataset_type says something more.
    add(
        "--profile",
        metavar="NAME_OR_FILE",
        help="the profile, or RDT's base.yaml (default: pretrain)",
    )
    add("--dataset_type", metavar="NAME", help="the same; with base.yaml, pretrain or finetune")
    add("--root", metavar="FOLDER", help="the data, in place of the profile's root")
    flags.add_workers(parser)
    add("--once", action="store_true", help="stop when the buffer is full")
    flags.add_reset(parser)
    flags.add_decisions(parser)
    add("--seed", type=flags.at_least(0), help="orders the episodes (default: the profile's)")
    add("--fill_up", action="store_true", help="fill what is missing first, as is always done")
    add("--clean_dirty", action="store_true", help="deliver the samples already drawn once more")


def run(options: argparse.Namespace) -> int:
    options.profile = _chosen_profile(options.profile, options.dataset_type)
    running.announce_profile(options)
    return running.run_flow("refill_buffer", options, lambda s: console.print_table(s.table()))


def _chosen_profile(profile: str | None, dataset_type: str | None) -> str | None:
    from robofeed.profile import find_profile
    from robofeed.profile.rdt import is_rdt_config, mixture_file

    if not profile or dataset_type in (None, profile):
        return profile or dataset_type
    if not is_rdt_config(file := find_profile(profile)):
        raise UsageError(
            "--profile and --dataset_type name two profiles.",
            fix="Give one of them. They go together only with RDT's base.yaml.",
        )
    return str(mixture_file(file, str(dataset_type)))
