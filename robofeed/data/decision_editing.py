"""Change a file of decisions, keeping its comments and whatever others have changed meanwhile."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from robofeed.data.decisions import VERSION, Decision, parse_decisions
from robofeed.errors import UsageError
from robofeed.support.files import digest, locked, staged, user_cache
from robofeed.support.remote.paths import is_url
from robofeed.support.yaml_editing import rewrite

Change = tuple[Decision | None, Decision | None]
"""An entry as its editor last saw it, and as it is to be. None is no entry."""


class EditConflict(UsageError):
    """Entries of the file are no longer as their editor saw them. Nothing was written."""

    names: tuple[str, ...] = ()


def edit_decisions(file: Path, changes: Mapping[str, Change]) -> dict[str, Decision]:
    """Make all of these changes or none, and give the file's decisions. The file may be new."""
    if is_url(file):
        raise UsageError(
            f"{file}: decisions in a bucket cannot be edited.", fix="Keep the file on a disk."
        )
    file = file.resolve()
    user_cache("locks").mkdir(parents=True, exist_ok=True)
    with locked(user_cache("locks") / digest(str(file))):
        data = _read(file)
        before = parse_decisions(file, data)
        if stale := [name for name, (old, _) in changes.items() if before.get(name) != old]:
            raise _conflict(file, stale)
        merged = {**before, **{name: new for name, (_, new) in changes.items()}}
        after = {name: decision for name, decision in merged.items() if decision is not None}
        if after == before and file.exists():
            return after
        with staged(file) as draft:
            draft.write_bytes(_rewritten(file, data, before, after))
            if file.exists():
                shutil.copymode(file, draft)
            if _read(file) != data:  # An editor takes no lock.
                raise _conflict(file, list(changes))
    return after


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _rewritten(
    file: Path, data: bytes, before: Mapping[str, Decision], after: Mapping[str, Decision]
) -> bytes:
    text = data.decode(str(yaml.reader.Reader(data).encoding)).removeprefix("\ufeff")
    new = {"version": VERSION, **_content(after)}
    old = {"version": VERSION, **_content(before)} if before else {}
    edited = rewrite(text.replace("\r\n", "\n"), old, new, depth=2)
    result = edited.replace("\n", "\r\n" if "\r\n" in text else "\n").encode()
    try:
        if parse_decisions(file, result) == after:
            return result
        cause = "it would change other entries too"
    except UsageError as error:
        cause = error.message.rstrip(".")
    raise UsageError(
        f"{file}: this change cannot be written ({cause}).",
        fix="Make it by hand, or spell out the file's anchors and aliases (& and *).",
    )


def _content(decisions: Mapping[str, Decision]) -> dict[str, Any]:
    return {"episodes": {name: decision.content() for name, decision in decisions.items()}}


def _conflict(file: Path, names: list[str]) -> EditConflict:
    conflict = EditConflict(
        f"{file}: the decision on '{names[0]}' was changed elsewhere meanwhile.",
        fix="Look at it again, and then decide.",
    )
    conflict.names = tuple(names)
    return conflict
