"""ROS 1 bags, ROS 2 bags and MCAP files. Finding them needs none of the `bags` extra."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import yaml

from robofeed.errors import DataError, UsageError, require
from robofeed.formats.base import Contents, Entry, Part, Recording, ScanOptions
from robofeed.support.files import digest
from robofeed.support.handles import ByteFile
from robofeed.support.sources import File, Folder, natural_key

MCAP_MAGIC = b"\x89MCAP0\r\n"

_METADATA, _TOP_KEY = "metadata.yaml", "rosbag2_bagfile_information"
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
        for id, files, unfinished in self._bags(folder, "", options.nested):
            name = files[0].path.removeprefix(f"{folder.path}/")
            size = sum(max(file.size, 0) for file in files)
            own = digest(settings) if any(settings) else ""
            read = replace(reader, unfinished=True) if unfinished else reader
            part = Part(name, files[0], (Entry(id),), read, size, files[1:], own)
            if options.split_on or options.gap:
                from robofeed.formats.bags.splitting import split

                part = split(part, options, notes)
            parts.append(part)
        return Contents(parts, notes)

    def _bags(self, folder: Folder, prefix: str, nested: bool) -> Iterator["_Found"]:
        if _is_ros2_bag(folder):
            listed = _listed(folder)
            yield _Found(prefix[:-1] or folder.path.name, _ros2_files(folder, listed), not listed)
            return
        found = [_Found(prefix + n, (f,)) for n, f in folder.files.items() if _is_recording(n)]
        for below in folder.folders.values() if nested else self.episode_folders(folder):
            found += self._bags(below, f"{prefix}{below.path.name}/", nested)
        yield from sorted(found, key=lambda bag: natural_key(bag.id))


class _Found(NamedTuple):
    id: str
    files: tuple[File, ...]
    unfinished: bool = False


@dataclass(frozen=True)
class BagReader:
    definitions: tuple[tuple[str, str], ...]
    """The path and the text of each `.msg` file that the recipe points to."""
    recover: bool
    unfinished: bool = False
    """The recorder of a ROS 2 bag did not write its `metadata.yaml`."""

    def __call__(self, part: Part, entry: Entry) -> Recording:
        from robofeed.formats.bags.recording import BagRecording

        return BagRecording(part, entry, self)


def _is_recording(name: str) -> bool:
    return bool(_ROS1.fullmatch(name) or _STORAGE.fullmatch(name))


def _is_ros2_bag(folder: Folder) -> bool:
    """Tell a folder that `ros2 bag record` made. After a crash it has no `metadata.yaml`."""
    files = {f["stem"]: folder.files[f.string] for f in map(_STORAGE.fullmatch, folder.files) if f}
    if folder.only or not files:
        return False
    if metadata := folder.files.get(_METADATA):
        text = metadata.read_bytes() if metadata.size > 0 else b""
        return _TOP_KEY.encode() in text or _TOP_KEY.encode().startswith(text)
    stems = [f"{folder.path.name}_{number}" for number in range(len(files))]
    if set(stems) != set(files):
        return False
    # Whole MCAP files that a person numbered are episodes.
    last = files[stems[-1]]
    return not last.name.lower().endswith(".mcap") or not _ends_as_mcap(last)


def _ends_as_mcap(file: File) -> bool:
    if file.size < 2 * len(MCAP_MAGIC):
        return False
    with closing(ByteFile(file.pinned)) as opened:
        return opened.read(file.size - len(MCAP_MAGIC), len(MCAP_MAGIC)) == MCAP_MAGIC


def _listed(folder: Folder) -> list[str]:
    """Give the files that `metadata.yaml` names, or none if it is absent or not whole."""
    try:
        text = folder.files[_METADATA].read_bytes()
        content = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))  # noqa: S506
        paths = content[_TOP_KEY]["relative_file_paths"]
        return [path.rpartition("/")[2] for path in paths]
    except (yaml.YAMLError, FileNotFoundError, AttributeError, LookupError, TypeError):
        return []


def _ros2_files(folder: Folder, listed: list[str]) -> tuple[File, ...]:
    """List a bag's files. One that its metadata names and that is gone fails when it is read."""
    own = {f["stem"]: f.string for f in map(_STORAGE.fullmatch, reversed([*folder.files])) if f}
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
