"""Normalise samples by a profile's statistics, after checking that they are of its data."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from robofeed.data.mixture import Mixture
from robofeed.data.vectors import Field
from robofeed.errors import DataError
from robofeed.feed.sample import Shape
from robofeed.images.frames import Array
from robofeed.stats.document import Document
from robofeed.stats.freshness import why_foreign, why_other_actions, why_stale
from robofeed.stats.normalizer import Method, Normalizer
from robofeed.support.remote.paths import as_path

Normalize = Method | Literal[False] | None
"""A method; None for the profile's `sample.normalize`; or False for none, whatever that is."""

_FIX = "Run `robofeed stats` with this profile."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scaling:
    """For each dataset, the normalizers of its state and its action."""

    normalizers: Mapping[str, Mapping[str, Normalizer]]

    def apply(self, dataset: str, field: Field, values: Array, mask: Array) -> Array:
        """Normalise one dataset's values. The dimensions that its robot lacks stay 0."""
        if dataset not in self.normalizers:  # A buffer may hold what its profile no longer names.
            raise DataError(f"There are no statistics of {dataset}.", fix=_FIX)
        return self.normalizers[dataset][field].normalize(values, mask)


def load_scaling(mixture: Mixture, method: Normalize, shape: Shape) -> Scaling | None:
    """Take the mixture's statistics, or each dataset's own where they are not pooled.

    A job's statistics are fixed at its start, so there it is only a warning that episodes or
    weights have changed since. Everywhere else it is an error.
    """
    method = mixture.profile.sample.normalize if method is None else method
    if not method:
        return None
    profile, of_job = mixture.profile, os.environ.get("ROBOFEED_STATS")
    file = as_path(profile.frozen).parent / "stats.json" if profile.frozen else profile.stats_file
    file = as_path(of_job) if of_job else file
    fix = f"{_FIX} ROBOFEED_STATS names the file that is used." if of_job else _FIX
    if not file.exists():
        raise DataError(f"{file}: there are no statistics to normalise by.", fix=fix)
    document = Document.load(file)
    for name, statistics in document.datasets.items():
        if reason := why_other_actions(profile.sample, statistics):
            raise DataError(f"{file}: these statistics do not fit: {reason}.", fix=fix)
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
