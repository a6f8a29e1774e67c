"""Tell whether saved statistics are those of a mixture as it is now."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError
from robofeed.profile import Profile
from robofeed.stats.cache import Cache
from robofeed.stats.document import Document
from robofeed.stats.options import Options
from robofeed.stats.pooling import shares_of, why_not_pooled
from robofeed.stats.summarise import StatsJob


def why_foreign(profile: Profile, document: Document, specs: Sequence[DatasetSpec]) -> str | None:
    """Give the reason why the numbers have another meaning than the samples'."""
    if document.missing or document.datasets.keys() != {spec.name for spec in specs}:
        return "they are not of this mixture's datasets"
    for spec in specs:
        about, options = document.datasets[spec.name].about, spec.table.options.record()
        for key in ("recipe", "space"):
            if about[key] != options[key]:
                return f"the {key} of {spec.name} has changed"
    if (document.mixture is None) != bool(why_not_pooled(profile, document.datasets)):
        return "the space has changed"
    return None


def why_stale(
    profile: Profile, document: Document, specs: Sequence[DatasetSpec], *, by_content: bool = True
) -> str | None:
    """Give the reason why statistics of the right meaning are out of date.

    Without `by_content`, any change to a file's size or times is one, and nothing is read.
    """
    for spec in specs:
        statistics, table = document.datasets[spec.name], spec.training()
        about = statistics.about
        if (about["fingerprint"], about["path"]) == (table.hint, str(table.path)):
            continue
        job = StatsJob(table, Options.of(about["options"]), Cache.in_output(profile.stats_cache))
        try:
            if by_content and job.agrees_with(statistics):
                continue
        except DataError as fault:
            return f"the episodes of {spec.name} have changed: {fault.message.removesuffix('.')}"
        return f"the episodes of {spec.name} have changed"
    shares = shares_of(profile, {s.name: s.settings.weight for s in specs}, document.datasets)
    if document.mixture and not all(math.isclose(shares[n], document.shares[n]) for n in shares):
        return "the weights have changed"
    return None


def why_outdated(profile: Profile, specs: Sequence[DatasetSpec], *, by_content: bool) -> str | None:
    """Give the reason why the profile's own statistics have to be computed again."""
    if not profile.stats_file.exists():
        return "there are none yet"
    document = Document.load(profile.stats_file)
    foreign = why_foreign(profile, document, specs)
    return foreign or why_stale(profile, document, specs, by_content=by_content)


def last_options(profile: Profile) -> Mapping[str, Any]:
    """Give the options of the statistics that are there, so that newer ones mean the same."""
    if not profile.stats_file.exists():
        return {}
    datasets = Document.load(profile.stats_file).datasets.values()
    return dict(next((statistics.about["options"] for statistics in datasets), {}))
