"""A per-run temporary folder for unfinished files."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robofeed.support.files import is_draft


@contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """Delete earlier drafts, and yield a hidden temporary folder.

    The caller holds the folder's lock and renames finished files out. Workers write only here, so
    those that outlive a killed run cannot publish or damage anything.
    """
    for left in filter(is_draft, list(folder.iterdir())):
        if left.is_dir():
            # Such a worker may be adding a file just now. The next run removes what remains.
            shutil.rmtree(left, ignore_errors=True)
        else:
            left.unlink(missing_ok=True)
    drafts = folder / f".{secrets.token_hex(4)}.partial"
    drafts.mkdir()
    try:
        yield drafts
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
