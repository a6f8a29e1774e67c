"""Find, begin and stop the runs of `robofeed train`."""

import os
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from robofeed.errors import RobofeedError, UsageError, suggest
from robofeed.profile import Profile, load_profile
from robofeed.training.process import ProcessTree, resolve_command
from robofeed.training.record import LIVING, RECORD, RunFolder, now

HANDED_OVER = "ROBOFEED_DETACHED_RUN"
"""The variable that gives a detached `train` the folder that was made for it."""


def list_runs(profile: Profile, *, alone: bool) -> list[RunFolder]:
    """Give a profile's runs, oldest first. Unless `alone`, also all those below ./runs."""
    files = {*Path(profile.output).glob(f"training/*/{RECORD}")}
    files |= set() if alone else {*Path.cwd().glob(f"runs/*/training/*/{RECORD}")}
    return [RunFolder(path) for path in sorted((f.parent for f in files), key=_by_start)]


def _by_start(path: Path) -> tuple[str, int, str]:
    return path.name[:15], len(path.name), str(path)


def find_run(run: str, profile: Profile) -> RunFolder:
    """Find a run by its folder, or by its name: among the profile's first, then below ./runs."""
    if ((path := Path(run).expanduser()) / RECORD).is_file():
        return RunFolder(Path(os.path.abspath(path)))
    for alone in (True, False):
        known = list_runs(profile, alone=alone)
        if len(found := [folder for folder in known if folder.path.name == run]) == 1:
            return found[0]
    if found:
        folders = " and ".join(str(folder.path) for folder in found)
        raise UsageError(f"{folders} are both named '{run}'.", fix="Give the folder.")
    near = f"{suggest(run, (folder.path.name for folder in known))} " if known else ""
    fix = f"{near}Give a run's folder, or its name and its --profile."
    raise UsageError(f"There is no run '{run}'.", fix=fix)


class Start(NamedTuple):
    """What `train` has been asked to do, checked before anything is written."""

    profile: Profile
    command: list[str]
    directory: Path
    earlier: RunFolder | None
    """The run to resume or to repeat."""
    resumes: bool

    @classmethod
    def of(
        cls,
        profile: Profile,
        command: Sequence[str] | None,
        root: str | None,
        resume: str | None,
        like: str | None,
        decisions: str | None = None,
    ) -> "Start":
        if profile.frozen and not (resume or like):  # A run's own profile stands for the run.
            like = os.path.dirname(profile.frozen)
        if not (run := resume or like):
            words = resolve_command(command or profile.train.command, Path.cwd())
            return cls(profile, words, Path.cwd(), None, False)
        if root or (resume and like):
            raise UsageError(
                "`resume`, `like` and `root` each say which data to use.", fix="Give one of them."
            )
        if decisions:
            raise UsageError(
                "A run that is resumed or repeated keeps the decisions that it had.",
                fix="Leave `decisions` out, or start a new run.",
            )
        earlier = find_run(run, profile)
        frozen = load_profile(earlier.profile_file) if earlier.profile_file.exists() else None
        if frozen is None or not frozen.frozen:
            raise UsageError(
                f"{earlier.path}: this run has no list of its episodes. It did not reach its "
                "job, or an earlier robofeed made it.",
                fix=f"Start a new run, as with `robofeed train --profile {earlier.profile_file}`.",
            )
        record = earlier.read()
        directory = Path.cwd() if command else Path(record["working_directory"])
        if not directory.is_dir():
            raise UsageError(
                f"{directory}: the run's working directory is gone.",
                fix="Give the command after `--`, which then runs in the present one.",
            )
        words = resolve_command(command or record["command"], directory)
        return cls(frozen, words, directory, earlier, bool(resume))

    def folder(self) -> RunFolder:
        if self.earlier and self.resumes:
            return self.earlier
        return RunFolder.create(self.profile.output, self.profile.name)

    @contextmanager
    def running(self) -> Iterator[tuple[RunFolder, int]]:
        """Claim the run's folder, and give its lock."""
        handed = os.environ.pop(HANDED_OVER, None)
        folder = RunFolder(Path(handed)) if handed else self.folder()
        with folder.claim() as lock:
            if not handed:
                folder.begin(self.command, self.directory)
            with recording_faults(folder):
                yield folder, lock


@contextmanager
def recording_faults(folder: RunFolder) -> Iterator[None]:
    """Record what ends a run before its job has started."""
    try:
        yield
    except (KeyboardInterrupt, OSError, RobofeedError) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        ending = {"state": "stopped"} if stopped else {"state": "failed", "error": str(error)}
        with suppress(OSError):  # The fault itself is the one to report.
            if folder.read()["state"] == "preparing":
                folder.note(**ending, ended=now())
        raise


def summary(folder: RunFolder) -> dict[str, Any]:
    """Give what `robofeed runs --json` prints of a run."""
    record = {k: v for k, v in folder.read().items() if k not in ("schema", "version")}
    known = {"name": folder.path.name, "folder": str(folder.path), "state": folder.state()}
    return {"profile": folder.path.parents[1].name, "status": None, **record, **known}


def stop_run(folder: RunFolder) -> bool:
    """Stop a run and wait for its end. False if it had ended already."""
    if folder.state() not in LIVING:
        return False
    if (host := folder.read()["host"]) != socket.gethostname():
        raise UsageError(f"{folder.path}: this run is on {host}.", fix="Stop it from there.")
    asked = set[psutil.Process]()
    while folder.state() in LIVING:
        for process in set(folder.processes()[:1]) - asked:
            asked.add(process)
            try:
                _stop(folder, process)
            except psutil.AccessDenied:
                raise UsageError(
                    f"{folder.path}: this run is another user's.", fix="Ask them to stop it."
                ) from None
        time.sleep(0.1)
    if folder.state() == "lost":
        folder.note(state="stopped", ended=now())
    return True


def _stop(folder: RunFolder, process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGTERM)
        if process.pid != folder.read()["process"]["pid"]:  # The job has lost its supervisor.
            ProcessTree(process.pid).end(lambda: time.sleep(0.1))
