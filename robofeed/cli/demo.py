"""`robofeed demo`."""

import argparse
import json
import os
import shlex
from functools import partial
from pathlib import Path

from robofeed.cli import flags, running
from robofeed.cli.convert import show_conversions
from robofeed.cli.stats import show_statistics
from robofeed.support import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_profile(parser)
    flags.add_workers(parser)
    flags.add_reset(parser)
    parser.add_argument(
        "--steps",
        type=flags.at_least(10),
        default=400,
        help="training steps (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    from robofeed.demo import COMMAND, RESULT, describe_result

    profile = running.announce_profile(options)
    with running.prefect_session() as url:
        for name, show in (
            ("compute_stats", show_statistics),
            ("convert_dataset", show_conversions),
        ):
            running.show_result(partial(running.call_flow, name, options), show)
        folder = running.call_flow("train", options, command=[*COMMAND, f"--steps={options.steps}"])
    print(f"\n{describe_result(json.loads((folder / RESULT).read_text()))}\n")
    if profile.demo_data:
        _show_curation(profile.demo_data.with_name("demo-batch"), options.n_workers)
    print(f"Statistics: {profile.stats_file}")
    print(f"Stores:     {profile.store_folder('')}")
    if profile.feed == "buffer":
        print(f"Buffer:     {profile.buffer_folder}")
    print(f"Policy:     {next(f for f in folder.glob('policy.*') if f.suffix != '.json')}")
    if url:
        print(f"Each step is a run in the Prefect UI: {url.removesuffix('/api')}")
    else:
        print("Each step is a run in the Prefect UI: run `robofeed serve`, and open its address.")
    return 0


def _show_curation(batch: Path, n_workers: int | None) -> None:
    from robofeed.demo.curation import curate

    batch = Path(os.path.relpath(batch))
    findings, remains = curate(batch, file := batch.with_suffix(".yaml"), n_workers)
    console.print_table(findings)
    print(f"{remains} To watch them, and to confirm or overrule each:")
    print(f"    {shlex.join(['robofeed', 'review', str(batch), '--decisions', str(file)])}\n")
