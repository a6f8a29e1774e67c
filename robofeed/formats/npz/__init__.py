"""Episodes that NumPy saved: an `.npz` or `.npy` file each, or a folder of `.npy` arrays each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from robofeed.formats.base import Contents, Entry, Part, Recording, ScanOptions, file_part
from robofeed.formats.keys import ACTION_KEYS, STATE_KEYS, by_number, number_of
from robofeed.formats.npz.recording import NpzRecording
from robofeed.support.sources import File, Folder, natural_key


class NpzFormat:
    """docs/formats/npz.md lists the arrangements of files."""

    name = "npz"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return bool(_named(folder, ".npz", ".npy") or self.episode_folders(folder))

    def episode_folders(self, folder: Folder) -> list[Folder]:
        inner = [below for below in folder.folders.values() if not is_buffer(below)]
        if _is_folder_of_arrays(folder):
            return [below for below in inner if _named(below, ".npy")]
        return [below for below in inner if _is_folder_of_arrays(below) or _is_wrapper(below)]

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        notes: list[str] = []
        return Contents(list(self._parts(folder, "", options.nested, notes)), notes)

    def _parts(self, folder: Folder, prefix: str, nested: bool, notes: list[str]) -> Iterator[Part]:
        archives, arrays = _named(folder, ".npz"), _named(folder, ".npy")
        if _is_folder_of_arrays(folder):
            for below in self.episode_folders(folder):
                arrays |= {f"{below.path.name}/{n}": f for n, f in _named(below, ".npy").items()}
            keys = {name[:-4]: name for name in arrays}
            yield _joined(prefix[:-1] or folder.path.name, prefix, keys, arrays)
            return
        numbered = by_number(name[:-4] for name in arrays)
        if not archives and any(key in keys for keys in numbered.values() for key in ACTION_KEYS):
            for pattern in sorted(numbered, key=natural_key):
                keys = {key: f"{stem}.npy" for key, stem in numbered[pattern].items()}
                yield _joined(prefix + number_of(pattern), prefix, keys, arrays)
            taken = {f"{stem}.npy" for keys in numbered.values() for stem in keys.values()}
        else:
            for name, file in (taken_files := archives or arrays).items():
                yield file_part(prefix + name, file, [Entry(prefix + name)], FilesReader())
            taken = set(taken_files)
        if others := [name for name in arrays if name not in taken]:
            notes.append(
                f"Passed over {len(others)} file(s) of no episode, such as {prefix}{others[0]}."
            )
        for below in folder.folders.values() if nested else self.episode_folders(folder):
            if not is_buffer(below):
                yield from self._parts(below, f"{prefix}{below.path.name}/", nested, notes)


@dataclass(frozen=True)
class FilesReader:
    keys: tuple[str, ...] = ("",)
    """The key of a part's file and of each companion; empty for a file of a whole episode."""

    def __call__(self, part: Part, entry: Entry) -> Recording:
        files = dict(zip(self.keys, (part.file, *part.companions), strict=True))
        return NpzRecording(part, entry, files)


def is_buffer(folder: Folder) -> bool:
    """Tell a chunk of RDT's buffer, whose samples are `.npz` files."""
    return any(map(folder.find, ("dirty_bit", "dirty_bit.lock", "json_content_0.json")))


def _joined(id: str, prefix: str, names: Mapping[str, str], files: Mapping[str, File]) -> Part:
    first, *others = names.values()
    reader, companions = FilesReader(tuple(names)), [files[name] for name in others]
    part = file_part(prefix + first, files[first], [Entry(id)], reader, companions)
    return part._replace(episode_bytes=sum(max(files[n].size, 0) for n in names.values()))


def _named(folder: Folder, *suffixes: str) -> dict[str, File]:
    return {name: file for name, file in folder.files.items() if name.lower().endswith(suffixes)}


def _is_folder_of_arrays(folder: Folder) -> bool:
    """Tell a folder whose `.npy` files are named for keys, rather than numbered as episodes."""
    stems = [name[:-4] for name in _named(folder, ".npy")]
    if folder.only or _named(folder, ".npz"):
        return False
    if any(stem in ACTION_KEYS or stem in STATE_KEYS for stem in stems):
        return True
    return len(stems) > 1 and _has_digit(folder.path.name) and not any(map(_has_digit, stems))


def _is_wrapper(folder: Folder) -> bool:
    """Tell a folder such as `episode_3/`, which holds one file such as `trajectory.npz`."""
    names = list(_named(folder, ".npz") or _named(folder, ".npy"))
    return len(names) == 1 and _has_digit(folder.path.name) and not _has_digit(names[0])


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))
