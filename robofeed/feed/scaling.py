"""Normalise samples by a profile's statistics, once those are seen to be of its data."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robofeed.data.listing import Listing
from robofeed.data.mixture import DatasetSpec, find_mixture, find_stores
from robofeed.errors import DataError
from robofeed.feed.sample import Shape
from robofeed.profile import Profile
from robofeed.recipes.vectors import FIELDS
from robofeed.stats.document import Document
from robofeed.stats.normalizer import Method, Normalizer
from robofeed.stats.pooling import shares_of, why_not_pooled
from robofeed.support.remote.paths import as_path
from robofeed.training.readiness import stores_behind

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


def load_scaling(profile: Profile, method: Method | None, shape: Shape) -> Scaling | None:
    """Take the mixture's statistics, or each dataset's own where they are not pooled.

    A job's statistics are fixed at its start, so there it is only a warning that episodes or
    weights have changed since. Everywhere else it is an error.
    """
    if method is None:
        return None
    of_job = os.environ.get("ROBOFEED_STATS")
    file = as_path(of_job) if of_job else profile.stats_file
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
        specs = find_stores(profile) if profile.feed == "store" else find_mixture(profile)
        listings = [spec.training() for spec in specs]
    except DataError as fault:  # A buffer's consumer need not be able to see the recordings.
        _log.warning("%s could not be checked against the data: %s", file, fault.message)
    else:
        if reason := _why_foreign(profile, document, listings):
            raise DataError(f"{file}: these statistics do not fit: {reason}.", fix=fix)
        if reason := _why_stale(profile, document, specs, listings):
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


def _why_foreign(profile: Profile, document: Document, listings: Sequence[Listing]) -> str | None:
    """Give the reason why the numbers mean something else than the samples' do."""
    if document.missing or document.datasets.keys() != {listing.name for listing in listings}:
        return "they are not of this mixture's datasets"
    for listing in listings:
        about, view = document.datasets[listing.name].about, listing.view.record()
        for key in ("recipe", "space"):
            if about[key] != view[key]:
                return f"the {key} of {listing.name} has changed"
    if (document.mixture is None) != bool(why_not_pooled(profile, document.datasets)):
        return "the space has changed"
    return None


def _why_stale(
    profile: Profile, document: Document, specs: Sequence[DatasetSpec], listings: Sequence[Listing]
) -> str | None:
    for listing in listings:
        then = document.datasets[listing.name].about["fingerprint"]
        if then != listing.fingerprint() and not _converted_since(profile, listing, then):
            return f"the episodes of {listing.name} have changed"
    shares = shares_of(profile, {s.name: s.settings.weight for s in specs}, document.datasets)
    if document.mixture and not all(math.isclose(shares[n], document.shares[n]) for n in shares):
        return "the weights have changed"
    return None


def _converted_since(profile: Profile, stored: Listing, fingerprint: str) -> bool:
    """Tell whether a store holds just the recordings that had this fingerprint."""
    if profile.feed != "store" or stores_behind(profile):
        return False
    try:
        sources = [spec.training() for spec in find_mixture(profile) if spec.name == stored.name]
    except DataError:  # They were deleted to free disk, so nothing vouches for the statistics.
        return False
    return any(s.fingerprint() == fingerprint and s.episodes == stored.episodes for s in sources)
