"""The folder that records one training run."""

import itertools
import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import psutil

from robofeed import __version__
from robofeed.errors import PassingFault, UsageError
from robofeed.support.files import is_locked, locked, read_document, write_json
from robofeed.support.text import Table
from robofeed.training.process import is_running

DECISIONS = "decisions*.yaml"
RECORD = "run.json"
LIVING = ("preparing", "running")
_SCHEMA = "robofeed-run"
_OF_A_START = (
    *("state", "started", "ended", "status", "seconds", "error", "command", "git", "host"),
    *("gpus", "feed", "starved", "lost_log_lines", "last_lines", "flow_run", "job", "tries"),
)
"""What `--resume` moves to `earlier`."""
_CLAIM_TRIES = 20


class RunFolder:
    """What a job was given and what came of it. docs/training.md lists the files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.profile_file = path / "profile.yaml"
        self.stats_file = path / "stats.json"
        self.episodes_file = path / "episodes.parquet"
        self.log_file = path / "log.txt"

    @classmethod
    def create(cls, output: str, profile: str) -> Self:
        parent, stamp = Path(output, "training"), time.strftime("%Y%m%d-%H%M%S")
        parent.mkdir(parents=True, exist_ok=True)
        for count in itertools.count(1):
            with suppress(FileExistsError):
                (path := parent / (stamp if count == 1 else f"{stamp}-{count}")).mkdir()
                break
        write_json(path / RECORD, {"schema": _SCHEMA, "version": 1, "profile": profile})
        return cls(path)

    @property
    def environment(self) -> Mapping[str, str]:
        """How the job finds its profile, its statistics and this folder."""
        return {
            "ROBOFEED_PROFILE": str(self.profile_file),
            "ROBOFEED_STATS": str(self.stats_file),
            "ROBOFEED_RUN_DIR": str(self.path),
        }

    def read(self) -> dict[str, Any]:
        fix = "Give a folder that `robofeed train` made."
        return read_document(self.path / RECORD, schema=_SCHEMA, version=1, fix=fix)

    def note(self, **facts: Any) -> None:
        write_json(self.path / RECORD, self.read() | facts)

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Lock the run, and give the descriptor. The lock lasts until every copy is closed."""
        refusal = UsageError(
            f"{self.path}: this run is still going.",
            fix=f"Wait for it, or end it with `robofeed runs stop {self.path.name}`.",
        )
        with ExitStack() as held:
            for _ in range(_CLAIM_TRIES):  # `robofeed runs` holds the lock for a moment.
                with suppress(PassingFault):
                    descriptor = held.enter_context(locked(self.path / ".lock", busy="busy"))
                    break
                time.sleep(0.1)
            else:
                raise refusal
            if self.state() in LIVING and any(p.pid != os.getpid() for p in self.processes()):
                raise refusal
            yield descriptor

    def begin(self, command: Sequence[str], directory: Path) -> None:
        """Record a start of the run, and keep what is known of the one before."""
        record = self.read()
        if before := {key: record.pop(key) for key in _OF_A_START if key in record}:
            before["state"] = "lost" if before.get("state") in LIVING else before.get("state")
            record["earlier"] = [*record.get("earlier", ()), before]
        record |= {
            "robofeed": __version__,
            "state": "preparing",
            "started": now(),
            "command": list(command),
            "working_directory": str(directory),
            "git": _git_state(command, directory),
            "host": socket.gethostname(),
            "process": identity(os.getpid()),
        }
        write_json(self.path / RECORD, record)

    def processes(self) -> list[psutil.Process]:
        """Give the process that runs or supervises the run, and the job's, if they live here."""
        record, found = self.read(), []
        here = record.get("host") == socket.gethostname()
        for known in filter(None, (record.get("process"), record.get("job"))) if here else ():
            with suppress(psutil.NoSuchProcess):
                if identity(known["pid"]) == known:
                    found.append(psutil.Process(known["pid"]))
        return list(filter(is_running, found))

    def is_claimed(self) -> bool:
        """Tell whether the run's flow or its supervisor is there, on any host."""
        return is_locked(self.path / ".lock")

    def state(self) -> str:
        """Give one of the states that docs/training.md lists."""
        alive = self.is_claimed() or self.processes()
        record = self.read()  # Second, as a run records its end and only then lets go.
        if "state" not in record:  # The first release recorded only an exit status.
            if "status" not in record:
                return "unknown"
            return "failed" if record["status"] else "completed"
        return "lost" if record["state"] in LIVING and not alive else str(record["state"])

    def table(self) -> Table:
        record, git = self.read(), self.read().get("git")
        revisions = record.get("revisions", {})
        facts = {
            "folder": self.path,
            "state": self.state(),
            "error": record.get("error"),
            "command": shlex.join(record.get("command", ())),
            "trainer's commit": git and describe_commit(git),
            "host": record.get("host"),
            "started": record.get("started"),
            "resumed": len(record.get("earlier", ())) or None,
            "like": record.get("like"),
            "Hub commits": ", ".join(f"{url} at {at}" for url, at in revisions.items()) or None,
            "exit status": record.get("status"),
            "seconds": f"{record['seconds']:,}" if "seconds" in record else None,
            "GPUs": ", ".join(record.get("gpus", ())) or None,
            "feed": record.get("feed"),
            "log lines lost": record.get("lost_log_lines") or None,
        }
        rows = [(name, str(value)) for name, value in facts.items() if value is not None]
        return Table("Training run", ("", ""), rows)


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def identity(pid: int) -> dict[str, Any]:
    """Name a process so that a later one with its number is not taken for it."""
    since_boot = psutil.Process(pid).create_time() - psutil.boot_time()
    return {"pid": pid, "since_boot": round(since_boot, 2)}


def describe_commit(git: Mapping[str, Any] | None) -> str:
    if not git:
        return "not known"
    return f"{git['commit']}{' with uncommitted changes' if git['changed'] else ''}"


def _git_state(command: Sequence[str], directory: Path) -> dict[str, Any] | None:
    """Ask about the repository of the command's script, or else of the working directory."""
    scripts = (directory / word for word in command if word.endswith((".py", ".sh")))
    place = next((script.parent for script in scripts if os.path.isfile(script)), directory)
    ask = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        done = subprocess.run(ask, cwd=place, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):  # There is no git, or no repository.
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid"))
    return {"commit": commit, "changed": any(not line.startswith("#") for line in lines)}
