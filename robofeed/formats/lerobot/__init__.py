"""LeRobot v2.0, v2.1 and v3.0: rows in Parquet, and frames in videos or in the rows."""

from robofeed.formats.base import Contents, ScanOptions
from robofeed.support.sources import Folder

_LISTS = ("episodes.jsonl", "tasks.jsonl", "tasks.parquet")


class LeRobotFormat:
    """A folder with `meta/info.json`, and `data` or a list of episodes or tasks."""

    name = "lerobot"
    loose_files = False

    def recognises(self, folder: Folder) -> bool:
        if "meta" not in folder.folders:
            return False
        meta = folder.folders["meta"].files
        rows = "data" in folder.folders or "frames.lance" in folder.folders
        signs = ("info.json" in meta, rows, any(name in meta for name in _LISTS))
        return sum(signs) >= 2

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        from robofeed.formats.lerobot.scan import Scanner  # pyarrow is slow to import.

        return Scanner(folder).contents()
