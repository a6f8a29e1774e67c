"""The LMDB store: a manifest, an index of episodes, and shards that never change."""

from robofeed.formats.base import Contents, ScanOptions
from robofeed.formats.store.manifest import MANIFEST, SCHEMA
from robofeed.support.sources import Folder


class StoreFormat:
    """Reads what `robofeed convert` writes."""

    name = "store"
    loose_files = False

    def recognises(self, folder: Folder) -> bool:
        if MANIFEST not in folder.files:
            return False
        if "shards" in folder.folders and "index" in folder.folders:
            return True
        with (folder.path / MANIFEST).open("rb") as manifest:
            return SCHEMA.encode() in manifest.read(100)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        from robofeed.formats.store.scan import scan  # pyarrow is slow to import.

        return scan(folder.path.resolve())  # One spelling of the path, so one handle a process.
