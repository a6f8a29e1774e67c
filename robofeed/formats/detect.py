"""Find the datasets under a path, and the format of each."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from robofeed.errors import DataError, UsageError, explain_os_error, suggest
from robofeed.formats.base import Contents, Format, ScanOptions
from robofeed.formats.hdf5 import Hdf5Format
from robofeed.formats.lerobot import LeRobotFormat
from robofeed.formats.plugins import load_plugins
from robofeed.formats.rlds import RldsFormat
from robofeed.formats.step_lmdb import StepLmdbFormat
from robofeed.formats.step_records import StepRecordsFormat
from robofeed.formats.store import StoreFormat
from robofeed.formats.vla import VlaFormat
from robofeed.support.remote.paths import as_path, is_url
from robofeed.support.sources import File, Folder, natural_key

FORMATS: tuple[Format, ...] = (
    StoreFormat(),
    RldsFormat(),
    LeRobotFormat(),
    StepLmdbFormat(),
    Hdf5Format(),
    VlaFormat(),
    StepRecordsFormat(),
)
"""The built-in formats. Each imports its libraries only when it has a dataset to read."""

_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Found:
    """A dataset whose format is known and whose files are not yet scanned."""

    name: str
    path: Path
    format: Format
    folder: Folder
    nested: bool = False
    notes: tuple[str, ...] = ()

    def scan(self, episodes: str | None = None) -> Contents:
        try:
            return self.format.scan(self.folder, ScanOptions(self.nested, episodes))
        except OSError as error:
            raise explain_os_error(error) from error


def find_datasets(path: str | Path, format: str | None = None) -> list[Found]:
    """Find every dataset at or below a path. Each folder of loose files is a dataset."""
    return _find(_locate(path), _formats(format))[1]


def find_dataset(path: str | Path, format: str | None = None, *, nested: bool = True) -> Found:
    """Find the one dataset at or below a path. With `nested`, loose files in a tree are one."""
    top, found = _find(_locate(path), _formats(format))
    first = found[0]
    if first.format.loose_files and all(other.format is first.format for other in found):
        if first.folder.only or not nested:
            return first
        notes = tuple(note for other in found for note in other.notes)
        return Found(top.path.name, top.path, first.format, top, nested=True, notes=notes)
    if len(found) == 1 or (not nested and first.path == top.path):
        return first
    listed = ", ".join(str(other.path) for other in found[:5]) + (", …" if found[5:] else "")
    raise UsageError(
        f"{top.path}: this folder holds {len(found)} datasets ({listed}).",
        fix="Give the path of one, or make the folder the `root` of a profile.",
    )


def _formats(name: str | None) -> tuple[Format, ...]:
    """Give the formats to try. Those of whole folders come first, and then ours before others."""
    if chosen := tuple(format for format in FORMATS if format.name == name):
        return chosen
    plugins = load_plugins(tuple(format.name for format in FORMATS))
    if name in plugins.broken:
        raise plugins.broken[name]
    known = sorted((*FORMATS, *plugins.formats), key=lambda format: format.loose_files)
    if chosen := tuple(format for format in known if name in (None, format.name)):
        return chosen
    names = (format.name for format in known)
    raise UsageError(f"There is no format named '{name}'.", fix=suggest(str(name), names))


def _locate(path: str | Path) -> Path:
    if is_url(path):
        return as_path(path)
    located = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        located.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(
            f"{located}: there is no such file or folder.", fix="Check the path."
        ) from None
    except OSError as error:
        raise explain_os_error(error) from error
    return located


def _top(path: Path) -> Folder:
    """Give the folder at a path, or one that shows just the file there."""
    folder = Folder(path)
    if (folder.files or folder.folders) if is_url(path) else path.is_dir():
        return folder
    if is_url(path) and not path.is_file():
        raise DataError(f"{path}: there is no such key, and none below it.", fix="Check the path.")
    return Folder(path.parent, only=File.at(path))


def _find(path: Path, formats: tuple[Format, ...]) -> tuple[Folder, list[Found]]:
    top = _top(path)
    if not top.only:
        found = _search(top, (), formats)
    else:
        loose = (format for format in formats if format.loose_files and format.recognises(top))
        found = [Found(path.stem, path, format, top) for format in loose]
    if not found:
        if top.only:
            cause = "this file is not a recording that opens by itself"
        else:
            cause = (
                "no recordings were found here" if any(path.iterdir()) else "the folder is empty"
            )
        names = ", ".join(format.name for format in formats)
        raise DataError(
            f"{path}: {cause}.",
            fix=f"Give the path of a dataset ({names}), or add its format as a plug-in.",
        )
    return top, found


def _search(folder: Folder, below: tuple[str, ...], formats: tuple[Format, ...]) -> list[Found]:
    found = []
    claimants = (format for format in formats if format.recognises(folder))
    if format := next(claimants, None):
        name = _name(folder.path, below)
        if not format.loose_files:
            return [Found(name, folder.path, format, folder)]
        notes = tuple(
            f"Passed over the {other.name} files in {folder.path}; use `--format {other.name}`."
            for other in claimants
        )
        found = [Found(name, folder.path, format, folder, notes=notes)]
    versions = []
    for name, inner in folder.folders.items():
        inside = _search(inner, (*below, name), formats)
        if _VERSION.fullmatch(name) and len(inside) == 1 and not inside[0].format.loose_files:
            versions += inside
        else:
            found += inside
    if versions:  # TFDS keeps NAME/VERSION, and reads the newest version.
        *older, newest = sorted(versions, key=lambda version: natural_key(version.path.name))
        notes = tuple(f"Passed over {old.path}, as {newest.path.name} is newer." for old in older)
        found.append(Found(newest.name, newest.path, newest.format, newest.folder, notes=notes))
    return found


def _name(path: Path, below: tuple[str, ...]) -> str:
    if _VERSION.fullmatch(path.name):
        path, below = path.parent, below[:-1]
    return "-".join(below) or path.name
