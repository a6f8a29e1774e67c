"""Write a trainer's file, never over a file of another kind."""

import json
import logging
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robofeed.errors import DataError
from robofeed.images.frames import Array
from robofeed.stats.document import LEFT_ALONE
from robofeed.stats.options import EVERY_ARRAY, Options
from robofeed.stats.results import Statistics
from robofeed.stats.summarise import StatsJob
from robofeed.stats.trainers import Source, Trainer
from robofeed.support import pickles
from robofeed.support.files import staged

RDT_WIDTH = 128
_ALOHA_WIDTH = 14

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    """Where one trainer's statistics go.

    Where the trainer's file has no place for a dataset's name, each of `several` datasets gets a
    file in a folder of its name, and `file` itself is the mixture's.
    """

    trainer: Trainer
    file: Path
    several: bool = False
    absolute: tuple[int, ...] = ()

    def named(self) -> dict[str, Any]:
        """Give the datasets' entries that the file holds, and refuse a file of another kind."""
        content = self._existing(self.file)
        return {} if self.trainer.is_entry(content) else content

    def options_for(self, format: str, options: Options) -> Options:
        """Add what the trainer cannot do without."""
        if self.trainer.name != "lerobot":
            return options
        arrays = (*options.arrays, EVERY_ARRAY) if format == "lerobot" else options.arrays
        return replace(options, images=True, arrays=arrays)

    def add(self, statistics: Statistics, job: StatsJob) -> None:
        """Save one dataset's statistics, beside those of others that the file holds."""
        trainer, name = self.trainer, statistics.name
        entry = trainer.entry(Source(statistics, job, self.absolute))
        if trainer.name == "rdt" and len(statistics.state.mean) != RDT_WIDTH:
            _log.warning(
                "%s: its state has %d dimensions, where RDT's has %d. To place them, give a "
                "recipe, such as rdt/agilex, and the space rdt128.",
                *(name, len(statistics.state.mean), RDT_WIDTH),
            )
        as_recorded = not (job.table.options.recipe.state or job.table.options.recipe.action)
        if trainer.name == "openpi" and as_recorded and len(statistics.state.mean) == _ALOHA_WIDTH:
            _log.warning(
                "%s: these statistics are of the values as recorded, which for an ALOHA config "
                "is right only with adapt_to_pi=False. docs/openpi.md has a recipe for True, "
                "which is openpi's default.",
                name,
            )
        if trainer.name == "openvla" and not self.absolute:
            _log.warning(
                "%s: these statistics have no `action.mask`, so OpenVLA will normalise the "
                "gripper, which its own statistics leave out. Name its dimension, as in "
                "`--absolute %d`.",
                *(name, len(statistics.action.mean) - 1),
            )
        if not trainer.by_name:
            file = self.file.parent / name / self.file.name if self.several else self.file
            self._write(file, entry, name)
        elif (others := self.named()) or self.several or not trainer.alone:
            self._write(self.file, {**others, name: entry}, name)
        else:
            self._write(self.file, entry, name)

    def add_mixture(self, mixture: Statistics | None, job: StatsJob) -> None:
        if self.trainer.by_name or not self.several:
            return
        if mixture:
            self._write(self.file, self.trainer.entry(Source(mixture, job)), "the mixture")
        else:
            _log.warning("%s was not written, as the datasets share no space.", self.file)

    def _write(self, file: Path, content: dict[str, Any], name: str) -> None:
        self._existing(file)
        with staged(file) as draft:
            if self.trainer.name == "act":
                draft.write_bytes(_pickled(content))
            else:  # Not `write_json`: the entries of others that are kept may hold NaN.
                draft.write_text(json.dumps(content, indent=2) + "\n")
        _log.info("Saved %s's statistics of %s in %s.", self.trainer.name, name, file)

    def _existing(self, file: Path) -> dict[str, Any]:
        data, trainer = file.read_bytes() if file.exists() else b"", self.trainer
        if not data:
            return {}
        refusal = DataError(f"{file}: this is not {trainer.name}'s {trainer.file}.", fix=LEFT_ALONE)
        try:
            content = pickles.loads(data) if trainer.name == "act" else json.loads(data)
        except (pickles.BadPickle, ValueError):
            raise refusal from None
        if not isinstance(content, dict):
            raise refusal
        named = trainer.by_name and all(map(trainer.is_entry, content.values()))
        if content and not named and not trainer.is_entry(content):
            raise refusal
        return content


def _pickled(arrays: dict[str, Array]) -> bytes:
    """Pickle under the module name that both NumPy 2 and NumPy 1, which ACT pins, can import."""
    return pickle.dumps(arrays, protocol=3).replace(b"cnumpy._core.", b"cnumpy.core.", 1)
