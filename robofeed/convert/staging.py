"""The hidden folder in which an export is built, and from which a killed one resumes."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert.batches import read_outputs, slot_of
from robofeed.data.loop import Batch, Faults, raise_faults, run_batches
from robofeed.errors import RobofeedError, detached
from robofeed.formats.writing.base import REPORT, BatchPosition, Finished, Plan, Target
from robofeed.support.drafts import drafts_in
from robofeed.support.files import sync
from robofeed.support.workers import Progress, retry_part


class Staging:
    """The hidden folder beside a destination, in which its batches gather."""

    def __init__(self, folder: Path, identity: str) -> None:
        self._folder = folder
        self._done = folder / identity / "done"
        self.out = folder / identity / "out"
        for other in list(folder.iterdir()):  # Other episodes or settings number all anew.
            if other.name != identity and not other.name.startswith("."):
                shutil.rmtree(other)
        if not self.out.exists():
            shutil.rmtree(self._done, ignore_errors=True)
        self.out.mkdir(parents=True, exist_ok=True)
        self._done.mkdir(exist_ok=True)

    def write(
        self,
        target: Target,
        plan: Plan,
        batches: Sequence[Batch],
        workers: int,
        progress: Progress | None,
    ) -> int:
        """Write what is missing of the dataset, and give the number of episodes that were."""
        missing = [batch for batch in batches if not self._kept(slot_of(batch)).exists()]
        total, faults = sum(len(batch.refs) for batch in missing), Faults()
        with drafts_in(self._folder) as drafts:
            work = partial(_write_batch, target, plan, drafts)
            for _, result in run_batches(work, missing, total, workers, progress):
                faults |= result.faults
                if result.value:
                    self._keep(result.value)
        raise_faults(faults)
        finished = [Finished(slot, self._kept(slot)) for slot in map(slot_of, batches)]
        target.finish(finished, self.out, plan)
        for path in self.out.rglob("*"):
            sync(path)
        return total

    def _kept(self, slot: BatchPosition) -> Path:
        return self._done / str(slot.number)

    def _keep(self, draft: Path) -> None:
        """Move a batch's files into the dataset. Its folder then marks it as done."""
        folders = set()
        for file in [file for file in (draft / "out").rglob("*") if file.is_file()]:
            moved = self.out / file.relative_to(draft / "out")
            moved.parent.mkdir(parents=True, exist_ok=True)
            file.replace(moved)
            folders.add(moved.parent)
        for folder in folders:  # After a power cut, the mark must not be there without the files.
            sync(folder)
        draft.rename(self._done / draft.name)


def _write_batch(target: Target, plan: Plan, drafts: Path, batch: Batch) -> Path | None:
    """Write a batch's files. Its episodes share them, so it succeeds or fails as a whole."""
    draft = drafts / str((slot := slot_of(batch)).number)

    def attempt() -> Any:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        (draft / "out").mkdir()
        return target.write(read_outputs(target, plan, batch.refs), draft / "out", slot, plan)

    try:
        (draft / REPORT).write_text(json.dumps(retry_part(attempt)))
    except RobofeedError as fault:
        batch.faults[batch.refs[0].row] = detached(fault)
        return None
    for file in draft.rglob("*"):
        sync(file)
    return draft
