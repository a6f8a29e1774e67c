"""ROS 1 bags, ROS 2 bags and MCAP files. Finding them needs none of the `bags` extra."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from robofeed.errors import DataError, UsageError, require
from robofeed.formats.base import Contents, Entry, Part, Recording, ScanOptions
from robofeed.support.files import digest
from robofeed.support.sources import File, Folder, natural_key

_ROS1 = re.compile(r".+(?<!\.orig)\.bag(\.active)?", re.I)
"""`rosbag reindex` and `rosbag compress` keep the file that they replace as NAME.orig.bag."""
_STORAGE = re.compile(r"(?P<stem>.+)\.(db3|mcap)(?P<packed>\.zstd)?", re.I)
_MODULES = ("rosbags", "mcap", "lz4", "zstandard")


class BagFormat:
    """docs/formats/bags.md lists what is read."""

    name = "bag"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return any(map(_is_recording, folder.files)) or bool(self.episode_folders(folder))

    def episode_folders(self, folder: Folder) -> list[Folder]:
        return [below for below in folder.folders.values() if _is_ros2_bag(below)]

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        for module in _MODULES:
            require(module, extra="bags")
        reader = BagReader(_definitions(options.messages), options.recover)
        settings = (reader.definitions, options.recover, options.split_on, options.gap)
        notes: list[str] = []
        parts = []
        for id, files in self._bags(folder, "", options.nested):
            name = files[0].path.removeprefix(f"{folder.path}/")
            size = sum(max(file.size, 0) for file in files)
            own = digest(settings) if any(settings) else ""
            part = Part(name, files[0], (Entry(id),), reader, size, files[1:], own)
            if options.split_on or options.gap:
                from robofeed.formats.bags.splitting import split

                part = split(part, options, notes)
            parts.append(part)
        return Contents(parts, notes)

    def _bags(self, folder: Folder, prefix: str, nested: bool) -> Iterator["_Found"]:
        if _is_ros2_bag(folder):
            yield _Found(prefix[:-1] or folder.path.name, _ros2_files(folder))
            return
        found = [_Found(prefix + n, (f,)) for n, f in folder.files.items() if _is_recording(n)]
        for below in folder.folders.values() if nested else self.episode_folders(folder):
            found += self._bags(below, f"{prefix}{below.path.name}/", nested)
        yield from sorted(found, key=lambda bag: natural_key(bag.id))


class _Found(NamedTuple):
    id: str
    files: tuple[File, ...]


@dataclass(frozen=True)
class BagReader:
    definitions: tuple[tuple[str, str], ...]
    """The path and the text of each `.msg` file that the recipe points to."""
    recover: bool

    def __call__(self, part: Part, entry: Entry) -> Recording:
        from robofeed.formats.bags.recording import BagRecording

        return BagRecording(part, entry, self.definitions, self.recover)


def _is_recording(name: str) -> bool:
    return bool(_ROS1.fullmatch(name) or _STORAGE.fullmatch(name))


def _is_ros2_bag(folder: Folder) -> bool:
    """Tell a folder that `ros2 bag record` made. After a crash it has no `metadata.yaml`."""
    stems = [found["stem"] for found in map(_STORAGE.fullmatch, folder.files) if found]
    if folder.only or not stems:
        return False
    if "metadata.yaml" in folder.files:
        return _listed(folder) is not None or _are_splits(folder, stems)
    return _are_splits(folder, stems)


def _are_splits(folder: Folder, stems: list[str]) -> bool:
    # MCAP files that a person numbered are episodes, so only the recorder's count from 0 passes.
    return set(stems) == {f"{folder.path.name}_{n}" for n in range(len(set(stems)))}


def _listed(folder: Folder) -> list[str] | None:
    """Give the files that `metadata.yaml` names, or None unless it is a whole one of a bag."""
    try:
        text = folder.files["metadata.yaml"].read_bytes()
        content = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))  # noqa: S506
        paths = content["rosbag2_bagfile_information"]["relative_file_paths"]
        return [path.rpartition("/")[2] for path in paths] or None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError):
        return None


def _ros2_files(folder: Folder) -> tuple[File, ...]:
    """List a bag's files. One that its metadata names and that is gone fails when it is read."""
    own = {f["stem"]: f.string for f in map(_STORAGE.fullmatch, reversed([*folder.files])) if f}
    listed = _listed(folder) or []
    if len(listed) > len(own):  # Fewer or as many may just have been renamed.
        named = {found["stem"]: found.string for found in map(_STORAGE.fullmatch, listed) if found}
        own = named | own
    names = sorted(own.values(), key=natural_key)
    return tuple(folder.files.get(name) or File(f"{folder.path}/{name}", -1, 0) for name in names)


def _definitions(folder: str | None) -> tuple[tuple[str, str], ...]:
    if folder is None:
        return ()
    top = Path(folder).expanduser().absolute()
    if not (files := sorted(top.rglob("*.msg"))):
        raise UsageError(
            f"{top}: there are no .msg files here.",
            fix="Set `messages` in the recipe to the folder of the package that defines them.",
        )
    try:
        return tuple(
            (f.relative_to(top.parent).as_posix(), f.read_text("utf-8-sig", "replace"))
            for f in files
        )
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}.", fix="Check `messages`.") from None
