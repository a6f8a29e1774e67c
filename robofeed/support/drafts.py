"""A folder for one run's unfinished files, which a killed run's workers cannot reach."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robofeed.support.files import is_draft


@contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """Clear away earlier drafts, and give a hidden folder that goes when the block ends.

    The caller holds the folder's lock. Workers write only here, and the caller renames what they
    finish, so those that outlive a killed run can neither publish nor disturb anything.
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
