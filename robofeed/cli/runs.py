"""`robofeed runs`."""

import argparse
import json
import logging
import shlex
from typing import TYPE_CHECKING, Any

from robofeed.cli import flags, running
from robofeed.errors import RobofeedError, UsageError
from robofeed.support.console import print_table
from robofeed.support.text import Table

if TYPE_CHECKING:
    from robofeed.training.record import RunFolder

_TAKES = {None: 0, "show": 1, "diff": 2, "stop": 1}
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=["show", "diff", "stop"], help="(default: list the runs)")
    add("runs", nargs="*", metavar="RUN", help="a run's folder or its name; two for diff")
    add("--profile", metavar="NAME_OR_FILE", help="whose runs (default: all below ./runs)")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    from robofeed.profile import load_profile
    from robofeed.training import runs

    if len(options.runs) != (count := _TAKES[options.action]):
        usage = f"robofeed runs {options.action}{' RUN' * count}"
        raise UsageError(f"{len(options.runs)} run(s) were given.", fix=f"Use `{usage}`.")
    profile = load_profile(options.profile or running.DEFAULT_PROFILE)
    folders = [runs.find_run(name, profile) for name in options.runs]
    if options.action is None:
        _list(runs.list_runs(profile, alone=bool(options.profile)), options.json)
    elif options.action == "diff":
        _diff(folders, options.json)
    else:
        if options.action == "stop" and not runs.stop_run(folders[0]):
            _log.info("This run had ended already.")
        _show(folders[0], options.json)
    return 0


def _list(folders: "list[RunFolder]", as_json: bool) -> None:
    from robofeed.training.runs import summary

    found = []
    for folder in folders:
        try:
            found.append(summary(folder))
        except (OSError, RobofeedError) as fault:
            _log.warning("Passed over a run: %s", fault)
    if as_json:
        _print_json("robofeed-runs", runs=found)
    elif not found:
        print("There are no runs here. For a profile with its own `output`, give --profile.")
    else:
        rows = [
            (
                *(run[key] for key in ("name", "profile", "state")),
                "" if run["status"] is None else str(run["status"]),
                f"{run['seconds']:,.0f}" if "seconds" in run else "",
                shlex.join(run.get("command", ()))[:100],
            )
            for run in found
        ]
        print_table(Table("", ("run", "profile", "state", ">exit", ">seconds", "command"), rows))


def _show(folder: "RunFolder", as_json: bool) -> None:
    from robofeed.training.comparing import datasets_table
    from robofeed.training.runs import summary

    if as_json:
        return _print_json("robofeed-run", **summary(folder))
    print_table(folder.table())
    if folder.episodes_file.exists():
        print_table(datasets_table(folder))
    return None


def _diff(folders: "list[RunFolder]", as_json: bool) -> None:
    from robofeed.training.comparing import compare_runs, difference_tables

    found = compare_runs(*folders)
    if as_json:
        return _print_json("robofeed-run-diff", runs=[str(f.path) for f in folders], **found)
    for table in difference_tables(found, [folder.path.name for folder in folders]):
        print_table(table)
    for note in found["notes"]:
        print(f"Not all could be compared: {note['what']}.")
    if same := [kind for kind, changes in found.items() if not changes and kind != "notes"]:
        print(f"No difference was found in: {', '.join(same)}.")
    return None


def _print_json(schema: str, **content: Any) -> None:
    print(json.dumps({"schema": schema, "version": 1, **content}, indent=1))
