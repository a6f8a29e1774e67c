"""HDF5 recordings, with one episode or many to a file."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from robofeed.errors import UsageError
from robofeed.formats.base import Contents, Entry, Part, ScanOptions, file_part
from robofeed.formats.parts import Parts
from robofeed.support.sources import File, Folder

_SUFFIXES = (".hdf5", ".h5")


class _Candidate(NamedTuple):
    name: str
    file: File
    folder: Folder


class Hdf5Format:
    """Files of one layout. docs/formats/hdf5.md lists the layouts that are known."""

    name = "hdf5"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return any(name.lower().endswith(_SUFFIXES) for name in folder.files)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        derived: dict[str, None] = {}
        empty: list[Part] = []
        candidates = partial(_candidates, folder, options.nested, derived)
        parts = Parts(_parts(candidates, options.episodes, empty))
        if empty and not parts:
            raise UsageError(
                f"{empty[0].file.path}: no group matches `episodes: {options.episodes}`.",
                fix="Correct the recipe; `robofeed inspect` without it shows the file's keys.",
            )
        notes = []
        if derived:
            notes.append(
                f"Passed over {len(derived)} file(s) with 'features' or 'mirror' in the name, "
                f"such as {next(iter(derived))}."
            )
        if empty:
            notes.append(
                f"Passed over {len(empty)} file(s) where no group matches "
                f"`episodes: {options.episodes}`, such as {empty[0].name}."
            )
        return Contents(parts, notes)


def _candidates(top: Folder, nested: bool, derived: dict[str, None]) -> Iterator[_Candidate]:
    """Yield the recordings, and put aside the names of the files that were made from them."""
    for folder in top.walk() if nested else [top]:
        prefix = "".join(f"{name}/" for name in folder.path.relative_to(top.path).parts)
        for file in folder.files.values():
            if not (name := file.name).lower().endswith(_SUFFIXES):
                continue
            if not top.only and ("features" in name or "mirror" in name):
                derived[prefix + name] = None
            else:
                yield _Candidate(prefix + name, file, folder)


def _parts(
    candidates: Callable[[], Iterator[_Candidate]], pattern: str | None, empty: list[Part]
) -> Iterator[Part]:
    """Yield a part for each file, and put aside those that have no episode."""
    # Imported here, as h5py is slow to import.
    from robofeed.formats.hdf5.probe import survey
    from robofeed.formats.hdf5.recording import FileReader

    layout, insides = survey(lambda: (candidate.file for candidate in candidates()), pattern)
    reader = FileReader(layout.name if layout else None, pattern)
    unopened = FileReader(reader.layout, pattern, opened=False)
    find = lru_cache(1)(Folder.find)  # The files of a folder often share one sidecar.
    for (name, file, folder), inside in zip(candidates(), insides, strict=False):
        episodes = inside.episodes if inside else {"": ()}
        entries = [
            Entry(f"{name}/{path}" if path else name, path, splits)
            for path, splits in episodes.items()
        ]
        beside = layout and layout.sidecar(file.name)
        sidecar = find(folder, beside) if beside else None
        companions = [sidecar] if sidecar else []
        part = file_part(name, file, entries, reader if inside else unopened, companions)
        if entries:
            yield part
        else:
            empty.append(part)
