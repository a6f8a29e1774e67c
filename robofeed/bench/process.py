"""Run a benchmark trial in a subprocess and collect its result."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robofeed.bench.trial import Batch, Trial, TrialSpec

_PACKAGE = Path(__file__).parents[1]
# Makes robofeed importable in another environment, without our other site-packages.
_BOOTSTRAP = (
    "import runpy, sys, types; del sys.path[0]; "
    "package = sys.modules['robofeed'] = types.ModuleType('robofeed'); "
    "package.__path__ = sys.argv[1:]; "
    "runpy.run_module('robofeed.bench.trial', run_name='__main__')"
)
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_GCE_CHECK": "true",
}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_LONGEST_REASON = 300


class CannotRun(Exception):
    """A trial failed. The message is shown in its result row."""


class NotInstalled(CannotRun):
    """The reader's library is not installed."""


def run_trial(
    order: TrialSpec, python: str | None, scratch: Path, progress: Callable[[int, float], None]
) -> Trial:
    """Run a trial under the interpreter `python`, by default the current one."""
    ours = [sys.executable, "-P", "-m", "robofeed.bench.trial"]
    command = [python, "-c", _BOOTSTRAP, str(_PACKAGE)] if python else ours
    caches = {"HF_DATASETS_CACHE": str(scratch / "datasets-cache")}
    last: dict[str, Any] = {}
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
        given.write(json.dumps(order).encode())
        given.seek(0)
        env = {**os.environ, **_OFFLINE, **_ONE_THREAD, **caches}
        with subprocess.Popen(
            command, stdin=given, stdout=subprocess.PIPE, stderr=said, env=env
        ) as process:
            try:
                for line in process.stdout or ():
                    last = json.loads(line) if line.startswith(b'{"') else last
                    if "progress" in last:
                        progress(*last["progress"])
            except BaseException:
                process.kill()
                raise
        said.seek(0)
        words = said.read().decode(errors="replace").strip().rpartition("\n")[2]
    if "trial" in last:
        trial = Trial(*last["trial"])
        return trial._replace(batches=[Batch(*b) for b in trial.batches], cold=Batch(*trial.cold))
    if "absent" in last:
        raise NotInstalled("not installed")
    if process.returncode == -signal.SIGKILL:
        words = "It was killed, perhaps for lack of memory."
    reason = last.get("fault") or f"It ended with status {process.returncode}. {words}"
    raise CannotRun(" ".join(reason.split())[:_LONGEST_REASON])
