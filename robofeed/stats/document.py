"""The statistics JSON document, from which every trainer's file is exported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from robofeed.errors import DataError, UsageError, explain_os_error, suggest
from robofeed.stats.drift import Drift
from robofeed.stats.hazards import Hazard, find_hazards
from robofeed.stats.results import Statistics
from robofeed.support.files import read_document, write_json

SCHEMA = "robofeed-stats"
VERSION = 1
LEFT_ALONE = "It was left as it is. Choose another file, or move this one away."


@dataclass(frozen=True)
class Document:
    """The statistics of some datasets, and of their mixture where they share a space."""

    datasets: Mapping[str, Statistics]
    mixture: Statistics | None = None
    shares: Mapping[str, float] = field(default_factory=dict)
    """Each dataset's share of the training samples."""
    missing: Mapping[str, str] = field(default_factory=dict)
    """Datasets whose statistics are missing, with the reason."""
    drift: Drift | None = None
    """Set by `--compare`; not loaded from a file."""

    @cached_property
    def hazards(self) -> list[Hazard]:
        """Normalisation warnings of each dataset and of the mixture."""
        pooled = [self.mixture] if self.mixture and len(self.datasets) > 1 else []
        return [found for s in (*self.datasets.values(), *pooled) for found in find_hazards(s)]

    def record(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "missing": dict(self.missing),
            "shares": dict(self.shares),
            "warnings": [hazard.record() for hazard in self.hazards],
            "drift": self.drift.record() if self.drift else None,
            "datasets": {name: statistics.record() for name, statistics in self.datasets.items()},
            "mixture": self.mixture.record() if self.mixture else None,
        }

    def choose(self, dataset: str | None, where: str) -> Statistics:
        """Return a dataset's statistics. None means the only dataset, or the mixture."""
        if dataset in self.datasets:
            return self.datasets[str(dataset)]
        if absent := [name for name in self.missing if dataset in (name, None)]:
            raise DataError(
                f"{where}: the statistics of {', '.join(absent)} are missing.",
                fix="Run `robofeed stats` again, to its end.",
            )
        if dataset is not None:
            raise UsageError(
                f"{where}: there is no dataset '{dataset}'.", fix=suggest(dataset, self.datasets)
            )
        if len(self.datasets) == 1:
            return next(iter(self.datasets.values()))
        if self.mixture is None:
            raise UsageError(
                f"{where}: the datasets share no space, so there are no statistics of the mixture.",
                fix=f"Name a `space` in the profile, or take one of: {', '.join(self.datasets)}.",
            )
        return self.mixture

    def save(self, file: Path) -> None:
        check_replaceable(file)
        write_json(file, self.record(), indent=None)

    @classmethod
    def load(cls, file: Path) -> "Document":
        fix = "Give a file that `robofeed stats` wrote."
        try:
            content = read_document(file, schema=SCHEMA, version=VERSION, fix=fix)
            datasets = {n: Statistics.from_record(n, r) for n, r in content["datasets"].items()}
            mixture = content["mixture"] and Statistics.from_record("mixture", content["mixture"])
            return cls(datasets, mixture, content["shares"], content["missing"])
        except OSError as error:
            raise explain_os_error(error) from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{file}: it is damaged ({error!r}).", fix=fix) from None


def check_replaceable(file: Path) -> None:
    """Refuse to overwrite anything but a statistics document."""
    if file.exists() and file.stat().st_size:
        read_document(file, schema=SCHEMA, version=VERSION, fix=LEFT_ALONE)


def is_complete(file: Path) -> bool:
    """Whether a statistics file exists and has no missing dataset."""
    if not (file.exists() and file.stat().st_size):
        return False
    return not read_document(file, schema=SCHEMA, version=VERSION, fix=LEFT_ALONE).get("missing")
