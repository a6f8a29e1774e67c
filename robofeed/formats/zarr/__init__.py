"""Diffusion Policy's replay buffer in Zarr: a folder, or a `.zarr.zip` file as UMI writes it.

Recognising one goes by names alone, and so needs no `zarr` extra.
"""

from robofeed.errors import DataError, UsageError, require
from robofeed.formats.base import Contents, Part, ScanOptions
from robofeed.support.sources import File, Folder

ENDS = "meta/episode_ends"
"""For each episode, the row after its last."""


class ZarrFormat:
    """A folder with the groups `data` and `meta`."""

    name = "zarr"
    loose_files = False
    own_folders = ("data", "meta")

    def recognises(self, folder: Folder) -> bool:
        meta = folder.folders.get("meta")
        return "data" in folder.folders and meta is not None and "episode_ends" in meta.folders

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        _require_zarr(folder)
        from robofeed.formats.zarr.scan import scan_folder

        return scan_folder(folder.path)


class ZippedZarrFormat:
    """Files named `.zarr.zip`. A `.zip` of another name counts only where it is the PATH."""

    name = "zarr"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return bool(_archives(folder))

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        _require_zarr(folder)
        from robofeed.formats.zarr.scan import scan_archive, unreadable

        parts: list[Part] = []
        notes: list[str] = []
        for below in folder.walk() if options.nested else [folder]:
            for name, file in _archives(below).items():
                name = (below.path.relative_to(folder.path) / name).as_posix()
                try:
                    parts.append(scan_archive(name, file, notes))
                except DataError:
                    parts.append(unreadable(name, file))
        return Contents(parts, notes)


def _archives(folder: Folder) -> dict[str, File]:
    suffix = ".zip" if folder.only else ".zarr.zip"
    return {name: file for name, file in folder.files.items() if name.lower().endswith(suffix)}


def _require_zarr(folder: Folder) -> None:
    try:
        require("zarr", extra="zarr")
    except UsageError as fault:
        raise UsageError(
            f"{folder.path}: reading it as Zarr needs the package 'zarr'.", fix=fault.fix
        ) from None
