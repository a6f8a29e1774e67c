"""LeRobot, installed from PyPI into an environment of its own, and a process that runs there."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.rates import Meter
from robofeed.bench.cost import Cost

REPOSITORY = Path(__file__).resolve().parents[1]
OFFLINE = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"),
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "SVT_LOG": "1",
}
"""Keeps a peer quiet, and off the network."""

_REQUIREMENTS = ("lerobot[training]==0.7.1", "--editable", f"{REPOSITORY}[bags]")
_PYTHON = "python3.12"


def lerobot_python(folder: Path) -> str:
    """Give the interpreter in `LEROBOT_PYTHON`, or one below the folder, installed on first use."""
    if given := os.environ.get("LEROBOT_PYTHON"):
        return os.path.abspath(given)
    home, wanted = folder / "peers" / "lerobot", " ".join(_REQUIREMENTS)
    python, installed, log = home / "bin" / "python", home / "installed", home / "install.log"
    if not installed.exists() or installed.read_text() != wanted:
        create = [_PYTHON, "-m", "venv", "--clear", str(home)]
        # pyenv puts every version's name on the PATH, also where that version is not switched on.
        if not shutil.which(_PYTHON) or subprocess.run(create).returncode:
            raise SystemExit(
                f"LeRobot needs a working {_PYTHON} with `venv`. Put one first on the PATH, or "
                "set LEROBOT_PYTHON to the interpreter of an environment that has LeRobot."
            )
        print(f"Installing LeRobot into {home} …", file=sys.stderr)
        with log.open("wb") as output:
            command = [str(python), "-m", "pip", "install", *_REQUIREMENTS]
            if subprocess.run(command, stdout=output, stderr=output).returncode:
                raise SystemExit(f"LeRobot did not install; {log} says why.")
        installed.write_text(wanted)
    return str(python)


def in_lerobot(folder: Path, program: str, *arguments: object) -> dict[str, Any]:
    """Give `subprocess` the arguments that run a module of `benchmarks.in_lerobot`."""
    module = f"benchmarks.in_lerobot.{program}"
    command = [lerobot_python(folder), "-m", module, *map(str, arguments)]
    return {"args": command, "cwd": REPOSITORY, "env": os.environ | OFFLINE}


class LeRobotLoaders:
    """Measures the loaders of `in_lerobot/load.py`, in a process that waits between its turns."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.versions: dict[str, str] = self._answer()

    def meter(self, way: str, *arguments: object) -> Meter:
        def measure(seconds: float) -> Cost:
            request = json.dumps([seconds, way, *arguments], default=str)
            print(request, file=self._process.stdin, flush=True)
            return Cost(*self._answer())

        return measure

    def _answer(self) -> Any:
        if not (line := next(iter(self._process.stdout or ()), "")):
            raise SystemExit("LeRobot's process ended early; its error is above.")
        return json.loads(line)


@contextmanager
def lerobot_loaders(folder: Path) -> Iterator[LeRobotLoaders]:
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(**(in_lerobot(folder, "load") | pipes), text=True) as process:
        yield LeRobotLoaders(process)
