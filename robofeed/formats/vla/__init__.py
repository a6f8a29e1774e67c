"""Robo-DM's `.vla`: a Matroska file for each trajectory, with a track for each feature."""

from robofeed.formats.base import Contents, Entry, Part, Recording, ScanOptions, file_part
from robofeed.support.sources import Folder


class VlaFormat:
    """Files as `fog_x` and its successor `robodm` write them."""

    name = "vla"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return any(map(_is_vla, folder.files))

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        parts = []
        for inner in folder.walk() if options.nested else [folder]:
            prefix = "".join(f"{name}/" for name in inner.path.relative_to(folder.path).parts)
            parts += [
                file_part(prefix + name, file, [Entry(prefix + name)], _read)
                for name, file in inner.files.items()
                if _is_vla(name)
            ]
        return Contents(parts)


def _is_vla(name: str) -> bool:
    return name.lower().endswith(".vla")


def _read(part: Part, entry: Entry) -> Recording:
    from robofeed.formats.vla.recording import VlaRecording  # Keeps detection fast.

    return VlaRecording(part, entry)
