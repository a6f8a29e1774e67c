"""Load the formats that other packages register under the entry point `robofeed.formats`."""

import logging
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from robofeed.errors import UsageError
from robofeed.formats.base import Format

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "robofeed.formats"

_MEMBERS = ("name", "loose_files", "recognises", "scan")
_log = logging.getLogger(__name__)


class Plugins(NamedTuple):
    formats: list[Format]
    broken: dict[str, UsageError]
    """The error of each plug-in that failed to load, by name."""


@cache
def load_plugins(taken: tuple[str, ...]) -> Plugins:
    """Load each plug-in once. A broken one is logged as a warning and skipped."""
    from importlib.metadata import entry_points

    plugins, names = Plugins([], {}), set(taken)
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        if entry.name in names:
            _log.warning("%s", _unusable(entry, "another format has that name"))
            continue
        names.add(entry.name)
        try:
            plugins.formats.append(_load(entry))
        except UsageError as fault:
            _log.warning("%s", fault)
            plugins.broken[entry.name] = fault
    return plugins


def _load(entry: "EntryPoint") -> Format:
    try:
        format: Format = entry.load()()
    except Exception as error:  # Another package's code, which may raise anything.
        raise _unusable(entry, f"{type(error).__name__}: {error}") from error
    if missing := [member for member in _MEMBERS if not hasattr(format, member)]:
        raise _unusable(entry, f"it has no `{missing[0]}`")
    if format.name != entry.name:
        raise _unusable(entry, f"its `name` is '{format.name}'")
    return format


def _unusable(entry: "EntryPoint", cause: str) -> UsageError:
    package = entry.dist.name if entry.dist else entry.module
    return UsageError(
        f"The format '{entry.name}' ({entry.value}) cannot be used: {cause}.",
        fix=f"Repair or uninstall the package '{package}'.",
    )
