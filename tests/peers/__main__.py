"""Run each check in this folder with the Python of the project that its name starts with.

LeRobot is installed from PyPI. openpi and GR00T are the user's own checkouts, each with its
environment in `.venv` and robofeed installed there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.peers import OFFLINE, lerobot_python

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]


def environment(peer, options):
    """Give the peer's interpreter and the folders that it imports from; None if it is absent."""
    if peer == "lerobot":
        return lerobot_python(options.folder.absolute()), [REPOSITORY]
    if not (checkout := getattr(options, peer)):
        return None
    if not (python := checkout.absolute() / ".venv/bin/python").exists():
        raise SystemExit(f"There is no {python}. Run `uv sync` in that checkout.")
    return python, [REPOSITORY, checkout.absolute()]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.peers", description=__doc__)
    parser.add_argument("only", nargs="?", default="*", help="a pattern for the checks' names")
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"), help="for LeRobot")
    parser.add_argument("--openpi", type=Path, help="a checkout of openpi")
    parser.add_argument("--gr00t", type=Path, help="a checkout of Isaac-GR00T")
    options, results = parser.parse_args(), {}
    for peer in ("lerobot", "openpi", "gr00t"):
        for name in sorted(file.stem for file in HERE.glob(f"{peer}_*.py")):
            if not fnmatch(name, options.only):
                continue
            if not (found := environment(peer, options)):
                results[name] = f"skipped: give your checkout as {peer.upper()}=PATH"
                continue
            with tempfile.TemporaryDirectory() as scratch:
                own = {"PYTHONPATH": os.pathsep.join(map(str, found[1]))}
                own |= dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME"), f"{scratch}/.cache")
                command = [found[0], "-m", f"tests.peers.{name}", scratch]
                done = subprocess.run(command, cwd=REPOSITORY, env=os.environ | OFFLINE | own)
            results[name] = "FAILED" if done.returncode else "passed"
    for name, result in results.items():
        print(f"{name}: {result}")
    return int(not results or "FAILED" in results.values())


if __name__ == "__main__":
    sys.exit(main())
