"""Normalise samples by a profile's statistics, after checking that they are of its data."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robofeed.data.mixture import Mixture
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError
from robofeed.feed.sample import Sample, Shape, deliver
from robofeed.stats.document import Document
from robofeed.stats.freshness import why_foreign, why_stale
from robofeed.stats.normalizer import Method, Normalizer
from robofeed.support.remote.paths import as_path

_FIX = "Run `robofeed stats` with this profile."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scaling:
    """For each dataset, the normalizers of its state and its action."""

    normalizers: Mapping[str, Mapping[str, Normalizer]]

    def apply(self, item: dict[str, Any]) -> dict[str, Any]:
        """Normalise a delivered sample. The dimensions that its robot lacks stay 0."""
        own = self.normalizers.get(item["dataset"])
        if own is None:  # A buffer may hold what its profile no longer names.
            raise DataError(f"There are no statistics of {item['dataset']}.", fix=_FIX)
        return item | {f: own[f].normalize(item[f], item[f"{f}_dim_mask"]) for f in FIELDS}


@dataclass(frozen=True)
class SampleDecoder:
    """Turns a sample into the trainer's dict of NumPy arrays."""

    shape: Shape
    image_size: tuple[int, int] | None
    scaling: Scaling | None = None

    def decode(self, sample: Sample, draw: int) -> dict[str, Any]:
        item = deliver(sample, self.shape, draw, self.image_size)
        return self.scaling.apply(item) if self.scaling else item


def load_scaling(mixture: Mixture, method: Method | None, shape: Shape) -> Scaling | None:
    """Take the mixture's statistics, or each dataset's own where they are not pooled.

    A job's statistics are fixed at its start, so there it is only a warning that episodes or
    weights have changed since. Everywhere else it is an error.
    """
    if method is None:
        return None
    profile, of_job = mixture.profile, os.environ.get("ROBOFEED_STATS")
    file = as_path(profile.frozen).parent / "stats.json" if profile.frozen else profile.stats_file
    file = as_path(of_job) if of_job else file
    fix = f"{_FIX} ROBOFEED_STATS names the file that is used." if of_job else _FIX
    if not file.exists():
        raise DataError(f"{file}: there are no statistics to normalise by.", fix=fix)
    document = Document.load(file)
    if any(statistics.about["options"]["delta"] for statistics in document.datasets.values()):
        raise DataError(
            f"{file}: these statistics are of delta actions, and samples hold actions as they are.",
            fix="Compute them without `--delta`, or use `robofeed.Normalizer` in a transform.",
        )
    for name, statistics in document.datasets.items():
        if statistics.about["sampled_from"] or statistics.about["skipped"]:
            _log.warning("%s: the statistics of %s are not of every episode.", file, name)
    try:
        for spec in (specs := mixture.fed):
            spec.training()
    except DataError as fault:  # A buffer's consumer need not be able to see the recordings.
        _log.warning("%s could not be checked against the data: %s", file, fault.message)
    else:
        if reason := why_foreign(profile, document, specs):
            raise DataError(f"{file}: these statistics do not fit: {reason}.", fix=fix)
        if not profile.frozen and (reason := why_stale(profile, document, specs)):
            if not of_job:
                convert = "Run `robofeed convert`. " if profile.feed == "store" else ""
                raise DataError(f"{file}: these statistics are stale: {reason}.", fix=convert + fix)
            _log.warning("%s: the job keeps these statistics, though %s.", file, reason)
    widths = {"state": shape.state_width, "action": shape.action_width}
    return Scaling(
        {
            name: {
                field: Normalizer.of((document.mixture or own).summary(field), method, width=width)
                for field, width in widths.items()
            }
            for name, own in document.datasets.items()
        }
    )
