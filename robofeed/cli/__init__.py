"""The `robofeed` command. Each subcommand is a module with `add_arguments` and `run`.

A module imports what is slow inside `run`, so that `--help` answers at once.
"""

import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from robofeed import __version__
from robofeed.cli.parser import Parser
from robofeed.errors import RobofeedError, RunFailed, explain_os_error, suggest
from robofeed.support.console import discard, log_to_terminal

COMMANDS = {
    "demo": "Run the whole pipeline on generated episodes.",
    "init": "Write editable profiles and Prefect's files into this folder.",
    "inspect": "Say what a dataset, a store or a buffer holds.",
    "episodes": "List every episode, kept or not, with the reason.",
    "check": "Find the faults in a dataset or a store.",
    "review": "Watch episodes in a browser, and keep, drop, trim or relabel them.",
    "stats": "Compute normalisation statistics.",
    "convert": "Convert datasets into the LMDB store, or into another format.",
    "refill": "Fill the shuffle buffer, then keep replacing what the trainer has drawn.",
    "ingest": "Convert the recordings that have arrived, and update the statistics.",
    "preflight": "Check CAN buses, GPUs, data and disk.",
    "prepare": "Do all that `train` does to the data, with no job.",
    "train": "Check the rig, prepare the data, and run the training command.",
    "runs": "List, show, compare and stop training runs.",
    "bench": "Compare the storage formats on your own episodes.",
    "serve": "Start the Prefect server and UI, and serve every deployment.",
}
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0] in COMMANDS:
        return run_command(words[0], words[1:], program=f"robofeed {words[0]}")
    parser = Parser(prog="robofeed", description="Get robot recordings ready for training.")
    parser.add_argument("--version", action="version", version=f"robofeed {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if words and not words[0].startswith("-"):
        parser.error(f"there is no command '{words[0]}'. {suggest(words[0], COMMANDS)}")
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    return 2


def run_script(command: str) -> int:
    """Run a script in flows/: the command's own flags, and always as a flow."""
    return run_command(command, sys.argv[1:], program=f"python {sys.argv[0]}", as_flow=True)


def run_command(name: str, words: Sequence[str], *, program: str, as_flow: bool = False) -> int:
    module = import_module(f"robofeed.cli.{name}")
    parser = Parser(prog=program, description=COMMANDS[name])
    module.add_arguments(parser)
    options = parser.parse_args(words)
    if as_flow:
        options.flow = True
    log_to_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the locale lacks is still shown.
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGINT too: a script's background job starts with it ignored, and Cancel relies on it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        status = int(module.run(options))
        sys.stdout.flush()
        return status
    except RunFailed as error:  # Each cause was named when it was met.
        print(error.summary, file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        discard(sys.stdout)  # As under `| head`.
        return 1
    except (RobofeedError, OSError) as error:
        fault = explain_os_error(error) if isinstance(error, OSError) else error
        print(f"error: {fault}", file=sys.stderr)
        return fault.exit_status
    except KeyboardInterrupt:
        print("Stopped. What was finished is kept.", file=sys.stderr)
        return _INTERRUPTED
