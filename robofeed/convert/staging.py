"""Where an export gathers until it is whole, and from where a killed one goes on."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.convert import pipeline
from robofeed.convert.batches import Batch, read_takes
from robofeed.data.listing import Progress
from robofeed.errors import RobofeedError
from robofeed.formats.writing.base import REPORT, Finished, Plan, Slot, Target
from robofeed.support.drafts import drafts_in
from robofeed.support.files import sync
from robofeed.support.workers import retry_part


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
        missing = [batch for batch in batches if not self._kept(batch.slot).exists()]
        with drafts_in(self._folder) as drafts:
            work = partial(_write_batch, target, plan, drafts)
            pipeline.run_batches(work, missing, workers, self._keep, progress)
        finished = [Finished(batch.slot, self._kept(batch.slot)) for batch in batches]
        target.finish(finished, self.out, plan)
        for path in self.out.rglob("*"):
            sync(path)
        return sum(map(len, missing))

    def _kept(self, slot: Slot) -> Path:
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


def _write_batch(
    target: Target, plan: Plan, drafts: Path, batch: Batch
) -> tuple[Path | None, list[RobofeedError]]:
    draft = drafts / str(batch.slot.number)

    def attempt() -> Any:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        (draft / "out").mkdir()
        return target.write(read_takes(target, plan, batch.items), draft / "out", batch.slot, plan)

    try:
        (draft / REPORT).write_text(json.dumps(retry_part(attempt)))
    except RobofeedError as fault:
        return None, [fault]
    for file in draft.rglob("*"):
        sync(file)
    return draft, []
