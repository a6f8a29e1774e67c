"""The faults that users meet, and which of them are worth another try."""

import copy
import errno
import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, TypeVar

FaultKind = Literal["unreadable", "checksum", "missing_key", "width", "undecodable"]
Fault = TypeVar("Fault", bound="RobofeedError")

_NEAR = 0.65
_FEW = 40


class RobofeedError(Exception):
    """A fault whose message names the file and the cause, and whose `fix` says what to do."""

    exit_status = 1

    def __init__(self, message: str, *, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        # What `check` sorts a reader's faults by; `marked` sets them.
        self.kind: FaultKind = "unreadable"
        self.key: str | None = None
        self.step: int | None = None

    def __str__(self) -> str:
        return f"{self.message}\nFix: {self.fix}" if self.fix else self.message


class UsageError(RobofeedError):
    """A flag, profile or recipe is wrong."""

    exit_status = 2


class DataError(RobofeedError):
    """A recording or an output is missing or damaged; trying again will not help."""


class NoRecordings(DataError):
    """A path is missing, or holds no episode. A store may still stand for it."""


class PassingFault(RobofeedError):
    """A fault that may clear by itself, such as an I/O error or a file still being written."""


class SourceChanged(PassingFault):
    """A file is no longer as it was listed, so only a new listing can help."""


_PASSING_ERRNOS = frozenset(
    {
        errno.EAGAIN,
        errno.EBUSY,
        errno.ECONNABORTED,
        errno.ECONNRESET,
        errno.EHOSTUNREACH,
        errno.EINTR,
        errno.EIO,
        errno.EMFILE,
        errno.ENETUNREACH,
        errno.ENFILE,
        errno.ENOLCK,
        errno.ESTALE,
        errno.ETIMEDOUT,
    }
)
_FIXES = {
    errno.EACCES: "Give this user access to it.",
    errno.EDQUOT: "Free some quota and run again; finished work is kept.",
    errno.ENOENT: "Check the path.",
    errno.ENOSPC: "Free some disk space and run again; finished work is kept.",
    errno.EROFS: "Choose a place that can be written.",
}


def marked(fault: Fault, kind: FaultKind, key: str | None = None, step: int | None = None) -> Fault:
    """Tag an error with its kind, key and recorded step, which `check` reports."""
    fault.kind, fault.key, fault.step = kind, key, step
    return fault


def detached(fault: Fault) -> Fault:
    """Copy a fault without its traceback, whose frames would keep their files open."""
    bare = copy.copy(fault)  # Once Dask is imported, a copy has the traceback and the causes too.
    bare.__traceback__ = bare.__cause__ = bare.__context__ = None
    return bare


def is_passing(error: BaseException) -> bool:
    """Tell whether the same work may succeed later."""
    if isinstance(error, OSError):
        return error.errno in _PASSING_ERRNOS
    return isinstance(error, PassingFault)


def explain_os_error(error: OSError, where: object = None) -> RobofeedError:
    """Restate an operating system error with its file and its fix."""
    place = where or error.filename
    message = f"{f'{place}: ' if place else ''}{error.strerror or error}."
    if is_passing(error):
        return PassingFault(message, fix="Check the disk or the network mount, and run again.")
    return DataError(message, fix=_FIXES.get(error.errno or 0, "Check the path and the disk."))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Offer the choice nearest to a misspelt word, if one is near, and all where they are few."""
    options = list(choices)
    if not options:
        return "There are none to choose from."
    listed = f"The choices are: {', '.join(options)}."
    nearest = max(options, key=lambda option: _likeness(word, option))
    if _likeness(word, nearest) >= _NEAR:
        return f"Did you mean '{nearest}'?{f' {listed}' if 1 < len(options) <= _FEW else ''}"
    if len(options) <= _FEW:
        return listed
    return f"There are {len(options):,} choices, such as {', '.join(options[:3])}."


def _likeness(word: str, option: str) -> float:
    """Compare two names from 0 to 1, leaving out the parts of a path that they share."""
    ours, theirs = (re.split("[/.]", name.casefold().lstrip("-")) for name in (word, option))
    if ours != theirs and (ours[-len(theirs) :] == theirs or theirs[-len(ours) :] == ours):
        return 0.9  # One is the other's end, as `qpos` is of `observations/qpos`.
    if option.startswith(f"{word}_"):
        return 0.9  # It lacks a suffix, as `quat` does of `quat_xyzw`.
    for end in (0, -1):
        while len(ours) > 1 and len(theirs) > 1 and ours[end] == theirs[end]:
            del ours[end], theirs[end]
    return SequenceMatcher(None, "/".join(ours), "/".join(theirs)).ratio()


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or give the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise UsageError(
            f"This needs the package '{error.name}', which is not installed.",
            fix=f'Run `pip install ".[{extra}]"` in your clone of robofeed.',
        ) from None


def combine_faults(faults: Iterable[RobofeedError], *, most: int = 5) -> RobofeedError:
    """Combine several errors into one, which is retried only if all of them would be."""
    distinct = list({fault.message: fault for fault in faults}.values())
    lines = [fault.message for fault in distinct[:most]]
    if len(distinct) > most:
        lines.append(f"… and {len(distinct) - most} more.")
    fix = " ".join(dict.fromkeys(fault.fix for fault in distinct[:most] if fault.fix))
    lasting = [fault for fault in distinct if not is_passing(fault)]
    return type((lasting or distinct)[0])("\n".join(lines), fix=fix)


class RunFailed(RobofeedError):
    """Some of a run's work failed. Each cause has been logged, and the rest was finished."""

    def __init__(self, summary: str, causes: Iterable[Any] = (), result: object = None) -> None:
        self.causes = list(causes)
        super().__init__("\n".join([summary, *map(str, self.causes)]))
        self.summary = summary
        self.result = result
