"""Step-keyed LMDB: one database of pickles, under keys such as `rgb_17` and `inst_2`."""

from robofeed.formats.base import Contents, ScanOptions
from robofeed.support.sources import File, Folder

DATA_FILE = "data.mdb"


class StepLmdbFormat:
    """A folder whose `data.mdb` has the key `cur_step`."""

    name = "step-lmdb"
    loose_files = False

    def recognises(self, folder: Folder) -> bool:
        if DATA_FILE not in folder.files:
            return False
        from robofeed.formats.step_lmdb.index import may_be_step_keyed

        return may_be_step_keyed(_data_file(folder))

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        from robofeed.formats.step_lmdb.recording import list_episodes

        return list_episodes(DATA_FILE, _data_file(folder))


def _data_file(folder: Folder) -> File:
    """Spell the path one way, so that a process has one handle on the file."""
    listed = folder.files[DATA_FILE]
    return listed._replace(path=str((folder.path / DATA_FILE).resolve()))
