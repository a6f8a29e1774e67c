"""Run a system program with no shell, no prompt and a time limit."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from robofeed.errors import PassingFault, explain_os_error

PATIENCE = 20.0


def run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run a program in the C locale, so that its messages can be parsed."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
            timeout=PATIENCE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise PassingFault(
            f"`{shlex.join(command)}` gave no answer in {PATIENCE:g} s.",
            fix="Run it yourself, and look in `dmesg` for a driver that hangs.",
        ) from None
    except OSError as error:
        raise explain_os_error(error, command[0]) from None


def error_text(result: subprocess.CompletedProcess[str]) -> str:
    """Return a failed program's output as one line."""
    said = " ".join((result.stderr.strip() or result.stdout).split()).rstrip(".")
    return said[:300] or f"exit status {result.returncode}"
