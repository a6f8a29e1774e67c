"""HDF5 recordings, with one episode or many to a file."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from robofeed.errors import UsageError
from robofeed.formats.base import DERIVED, Contents, Entry, Part, ScanOptions, file_part
from robofeed.formats.hdf5.droid_files import episode_folders
from robofeed.formats.keys import number_of
from robofeed.support.sources import File, Folder


def is_hdf5(name: str) -> bool:
    return name.lower().endswith((".hdf5", ".h5"))


class _Candidate(NamedTuple):
    name: str
    file: File
    folder: Folder


class Hdf5Format:
    """Files of one layout. docs/formats/hdf5.md lists the layouts that are known."""

    name = "hdf5"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return any(map(is_hdf5, folder.files)) or bool(episode_folders(folder))

    def episode_folders(self, folder: Folder) -> list[Folder]:
        return episode_folders(folder)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        notes: list[str] = []
        return Contents(_parts(list(_candidates(folder, options.nested)), options, notes), notes)


def _candidates(top: Folder, nested: bool) -> Iterator[_Candidate]:
    for folder in top.walk() if nested else [top, *episode_folders(top)]:
        prefix = "".join(f"{name}/" for name in folder.path.relative_to(top.path).parts)
        for name, file in folder.files.items():
            if is_hdf5(name):
                yield _Candidate(prefix + name, file, folder)


def _parts(found: Sequence[_Candidate], options: ScanOptions, notes: list[str]) -> Iterator[Part]:
    """Yield a part for each file that has episodes, and add a note on the others."""
    # Imported here, as h5py is slow to import.
    from robofeed.formats.hdf5.layouts import Numbered
    from robofeed.formats.hdf5.probe import probe_files
    from robofeed.formats.hdf5.recording import FileReader

    pattern, empty = options.episodes, []
    files = [candidate.file for candidate in found]
    # Derived files may have another layout, so they do not vote on the dataset's.
    voters = [file for file in files if not re.search(DERIVED, file.name)] or files
    layout, probe = probe_files(voters, pattern)
    reader = FileReader(layout.name if layout else None, pattern)
    unopened = FileReader(reader.layout, pattern, opened=False)
    find = lru_cache(1)(Folder.find)  # The files of a folder often share one sidecar.
    for name, file, folder in found:
        inside = probe(file)
        episodes = inside.episodes if inside else {"": ()}
        numbered = inside is not None and isinstance(inside.layout, Numbered)
        entries = [
            Entry(f"{name}/{number_of(path) if numbered else path}" if path else name, path, splits)
            for path, splits in episodes.items()
        ]
        companions = layout.companions(folder, file.name, find) if layout else []
        if entries:
            yield file_part(name, file, entries, reader if inside else unopened, companions)
        else:
            empty.append(name)
    if isinstance(layout, Numbered):
        notes.append(
            "Took the arrays that share a number for one episode. If a file is a single episode, "
            "put `episodes: /` in a recipe."
        )
    if pattern is None:
        more = f", and {len(empty) - 1} more such file(s)" if empty[1:] else ""
        notes += [f"Passed over {name}, which holds no episodes{more}." for name in empty[:1]]
    elif len(empty) == len(found):
        raise UsageError(
            f"{files[0].path}: no group matches `episodes: {pattern}`.",
            fix="Correct the recipe; `robofeed inspect` without it shows the file's keys.",
        )
    elif empty:
        notes.append(
            f"Passed over {len(empty)} file(s) where no group matches `episodes: {pattern}`, "
            f"such as {empty[0]}."
        )
