"""Find the datasets under a path, and the format of each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from robofeed.errors import NoRecordings, UsageError, explain_os_error, suggest
from robofeed.formats.bags import BagFormat
from robofeed.formats.base import Contents, Format, ScanOptions
from robofeed.formats.hdf5 import Hdf5Format
from robofeed.formats.lerobot import LeRobotFormat
from robofeed.formats.npz import NpzFormat, is_buffer
from robofeed.formats.plugins import load_plugins
from robofeed.formats.rlds import RldsFormat, is_unfinished
from robofeed.formats.step_lmdb import StepLmdbFormat
from robofeed.formats.step_records import StepRecordsFormat
from robofeed.formats.store import StoreFormat
from robofeed.formats.vla import VlaFormat
from robofeed.formats.zarr import ENDS, ZarrFormat, ZippedZarrFormat
from robofeed.support.remote.connections import HUB
from robofeed.support.remote.paths import as_path, is_inside, is_url
from robofeed.support.sources import File, Folder, natural_key

if TYPE_CHECKING:
    from robofeed.formats.listing import Listing

FIRST_FORMATS: tuple[Format, ...] = (
    StoreFormat(),
    RldsFormat(),
    LeRobotFormat(),
    StepLmdbFormat(),
    Hdf5Format(),
    VlaFormat(),
    StepRecordsFormat(),
)
_LATER_RELEASES: tuple[tuple[Format, ...], ...] = (
    (NpzFormat(),),
    (ZarrFormat(), ZippedZarrFormat(), BagFormat()),
)
LATER_FORMATS = tuple(format for release in _LATER_RELEASES for format in release)
"""Added after the first release, so they must not change what a path or a name already meant.

A plug-in wins over one of these, and their datasets count only where no older format has any.
"""
FORMATS = (*FIRST_FORMATS, *LATER_FORMATS)
"""The built-in formats. Each imports its libraries only when it has a dataset to read."""

_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class DetectedDataset:
    """A dataset whose format is known and whose files are not yet scanned."""

    name: str
    path: Path
    format: Format
    folder: Folder
    nested: bool = False
    notes: tuple[str, ...] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    """The original of each file or dataset that the search reached a second time, by a link."""

    def scan(self, options: ScanOptions | None = None) -> tuple["Listing", Contents]:
        """List the episodes. `options` holds what a recipe says of where they are."""
        from robofeed.formats.listing import Listing  # pyarrow is slow to import.

        options = replace(options or ScanOptions(), nested=self.nested)
        try:
            contents = self.format.scan(self.folder, options)
            return Listing.of(contents.parts), _noting_other_split(contents, options)
        except OSError as error:
            raise explain_os_error(error) from error


def _noting_other_split(contents: Contents, options: ScanOptions) -> Contents:
    """A store's episodes were split when it was converted, whatever a recipe says now."""
    asked = {"split_on": options.split_on} if options.split_on else {"gap": options.gap}
    if not (contents.source and (options.split_on or options.gap)):
        return contents
    if (contents.recipe or {}).get("episodes") == asked:
        return contents
    note = (
        "The recipe's `episodes` is not applied, as a store keeps the episodes that it was "
        "converted into. To split them so, convert the bags again with this recipe."
    )
    return replace(contents, notes=[*contents.notes, note])


def find_datasets(
    path: str | Path,
    format: str | None = None,
    *,
    named: Collection[str | None] = (),
    outputs: Collection[Path] = (),
) -> list[DetectedDataset]:
    """Find every dataset at or below a path. Each folder of loose files is a dataset.

    Args:
        named: Datasets that count even if they are of `LATER_FORMATS` and lie beside others.
        outputs: Folders whose datasets the caller ignores, and which so displace no others.
    """
    return _find(_locate(path), _formats(format), named, outputs)[1]


def find_dataset(
    path: str | Path, format: str | None = None, *, nested: bool = True
) -> DetectedDataset:
    """Find the one dataset at or below a path. With `nested`, loose files in a tree are one."""
    top, found = _find(_locate(path), _formats(format))
    first = found[0]
    if first.format.loose_files and all(other.format is first.format for other in found):
        if first.folder.only or not nested:
            return first
        notes = tuple(note for other in found for note in other.notes)
        return replace(
            first, name=top.path.name, path=top.path, folder=top, nested=True, notes=notes
        )
    if len(found) == 1 or (not nested and first.path == top.path):
        return first
    listed = ", ".join(str(other.path) for other in found[:5]) + (", …" if found[5:] else "")
    raise UsageError(
        f"{top.path}: this folder holds {len(found)} datasets ({listed}).",
        fix="Give the path of one, or make the folder the `root` of a profile.",
    )


def _formats(name: str | None) -> tuple[Format, ...]:
    """List the formats to try, in the order of docs/formats/plugins.md."""
    if chosen := tuple(format for format in FIRST_FORMATS if format.name == name):
        return chosen
    plugins = load_plugins(tuple(format.name for format in FIRST_FORMATS))
    if name in plugins.broken:
        raise plugins.broken[name]
    known = sorted((*FIRST_FORMATS, *plugins.formats), key=lambda format: format.loose_files)
    taken = {*plugins.broken, *(format.name for format in known)}
    known += [format for format in LATER_FORMATS if format.name not in taken]
    if chosen := tuple(format for format in known if name in (None, format.name)):
        return chosen
    names = dict.fromkeys(format.name for format in known)
    raise UsageError(f"There is no format named '{name}'.", fix=suggest(str(name), names))


def _locate(path: str | Path) -> Path:
    if is_url(path):
        return as_path(path)
    located = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        located.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise NoRecordings(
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
        fix = "Check the path."
        if str(path).startswith("hf://") and not str(path).startswith(HUB):
            fix = f"For a dataset of the Hub, write {str(path).replace('hf://', HUB)}."
        raise NoRecordings(f"{path}: there is no such key, and none below it.", fix=fix)
    return Folder(path.parent, only=File.at(path))


def _find(
    path: Path,
    formats: tuple[Format, ...],
    named: Collection[str | None] = (),
    outputs: Collection[Path] = (),
) -> tuple[Folder, list[DetectedDataset]]:
    top = _top(path)
    if (not top.only or path.suffix == ".npz") and is_buffer(top):
        raise NoRecordings(
            f"{path}: this is part of a buffer, which is not a dataset.",
            fix="Give the path of the recordings that it was filled from.",
        )
    if not top.only:
        found = _without_later(_search(top, (), formats), named, outputs)
        found = _without_unfinished(found)
        links = {} if is_url(path) else _find_links(path, found)
        found = [replace(dataset, links=links) for dataset in found]
    else:
        loose = [format for format in formats if format.loose_files and format.recognises(top)]
        loose = [format for format in loose if _release(format) == min(map(_release, loose))]
        found = [DetectedDataset(path.stem, path, format, top) for format in loose]
    if not found:
        if top.only:
            cause = "this file is not a recording that opens by itself"
        else:
            cause = (
                "no recordings were found here" if any(path.iterdir()) else "the folder is empty"
            )
        if path.suffix == ".zarr":
            cause = f"this Zarr is no replay buffer, which has the group `data` and `{ENDS}`"
        names = ", ".join(dict.fromkeys(format.name for format in formats))
        raise NoRecordings(
            f"{path}: {cause}.",
            fix=f"Give the path of a dataset ({names}), or add its format as a plug-in.",
        )
    return top, found


def _release(format: Format) -> int:
    """Count the releases before a format's first. A plug-in is as old as any."""
    return next((n for n, formats in enumerate(_LATER_RELEASES, 1) if format in formats), 0)


def _without_later(
    found: list[DetectedDataset], named: Collection[str | None], outputs: Collection[Path]
) -> list[DetectedDataset]:
    """Only mention the datasets of later formats, if there are any of earlier ones."""
    own = [d for d in found if not any(is_inside(d.path, folder) for folder in outputs)]
    earlier = min(own, key=lambda dataset: _release(dataset.format), default=None)
    oldest = _release(earlier.format) if earlier else 0
    left = [d for d in own if _release(d.format) > oldest and d.name not in named]
    if not (earlier and left):
        return found
    note = (
        f"Passed over {len(left)} dataset(s) of a newer format, such as {left[0].path} "
        f"({left[0].format.name}). Give its path, or name '{left[0].name}' under `datasets`."
    )
    return _noted(found, left, earlier, note)


def _without_unfinished(found: list[DetectedDataset]) -> list[DetectedDataset]:
    """Pass over the folders that TFDS has not finished. They fail by themselves, when listed."""
    left = [d for d in found if d.format.name == "rlds" and is_unfinished(d.path)]
    other = next((d for d in found if d.format.name != "rlds" or not is_unfinished(d.path)), None)
    if not (other and left):
        return found
    paths = ", ".join(str(dataset.path) for dataset in left)
    return _noted(found, left, other, f"Passed over {paths}, which TFDS has not finished writing.")


def _noted(
    found: list[DetectedDataset], left: list[DetectedDataset], bearer: DetectedDataset, note: str
) -> list[DetectedDataset]:
    """Leave some datasets out, and have another one say so."""
    gone = set(map(id, left))
    kept = (dataset for dataset in found if id(dataset) not in gone)
    return [replace(d, notes=(*d.notes, note)) if d is bearer else d for d in kept]


def episode_folders(format: Format, folder: Folder) -> list[Folder]:
    """List the folders below that are episodes of this folder's dataset, if a format has such."""
    return list(getattr(format, "episode_folders", lambda _: ())(folder))


def _search(
    folder: Folder, below: tuple[str, ...], formats: tuple[Format, ...]
) -> list[DetectedDataset]:
    if is_buffer(folder):
        return []
    found, episodes, folders = [], set[Path](), folder.folders
    claimants = (format for format in formats if format.recognises(folder))
    if format := next(claimants, None):
        name = _name(folder.path, below)
        if not (format.loose_files or _release(format)):
            return [DetectedDataset(name, folder.path, format, folder)]
        # A later format hides none of the datasets that an earlier release found below it.
        own = getattr(format, "own_folders", ())
        folders = {name: inner for name, inner in folders.items() if name not in own}
        notes = tuple(
            f"Passed over the {other.name} files in {folder.path}; use `--format {other.name}`."
            for other in claimants
            if other.name != format.name
        )
        found = [DetectedDataset(name, folder.path, format, folder, notes=notes)]
        for episode in episode_folders(format, folder):
            episodes |= {episode.path, episode.path.parent}
    versions = []
    for name, inner in folders.items():
        inside = _search(inner, (*below, name), formats)
        inside = [d for d in inside if d.format is not format or d.path not in episodes]
        if _VERSION.fullmatch(name) and len(inside) == 1 and not inside[0].format.loose_files:
            versions += inside
        else:
            found += inside
    if versions:  # TFDS keeps NAME/VERSION, and reads the newest version.
        *older, newest = sorted(versions, key=lambda version: natural_key(version.path.name))
        notes = tuple(f"Passed over {old.path}, as {newest.path.name} is newer." for old in older)
        found.append(replace(newest, notes=notes))
    return found


def _find_links(top: Path, found: list[DetectedDataset]) -> dict[str, str]:
    """Map each path that is a symbolic or hard link to the one path under which it counts."""
    paths = [str(dataset.path) for dataset in found if not dataset.format.loose_files]
    loose = [dataset for dataset in found if dataset.format.loose_files]
    # Links to one file share its size and times, so most files need no second look.
    stamps = Counter(file[1:] for dataset in loose for file in dataset.folder.files.values())
    for dataset in loose:
        paths += [
            file.path
            for file in dataset.folder.files.values()
            if file.size >= 0 and stamps[file[1:]] > 1
            if dataset.format.recognises(Folder(dataset.path, only=file))
        ]
    by_inode = defaultdict(list)
    for path in paths:
        status = os.stat(path)
        by_inode[status.st_dev, status.st_ino or path].append(path)
    links, real_top = dict[str, str](), top.resolve()
    for same in (same for same in by_inode.values() if len(same) > 1):
        direct = (p for p in same if Path(p).resolve() == real_top / Path(p).relative_to(top))
        original = next(direct, same[0])
        links |= {path: original for path in same if path != original}
    return links


def _name(path: Path, below: tuple[str, ...]) -> str:
    if _VERSION.fullmatch(path.name):
        path, below = path.parent, below[:-1]
    return "-".join(below) or path.name
