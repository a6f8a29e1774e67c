"""Tell whether saved statistics are those of a mixture as it is now."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError
from robofeed.profile import Profile, SampleSettings
from robofeed.stats.cache import Cache
from robofeed.stats.counting import counted_as, meaning
from robofeed.stats.document import Document
from robofeed.stats.options import Options
from robofeed.stats.pooling import shares_of, why_not_pooled
from robofeed.stats.results import Statistics
from robofeed.stats.summarise import StatsJob


def why_foreign(profile: Profile, document: Document, specs: Sequence[DatasetSpec]) -> str | None:
    """Give the reason why the numbers have another meaning than the samples'."""
    if document.missing or document.datasets.keys() != {spec.name for spec in specs}:
        return "they are not of this mixture's datasets"
    for spec in specs:
        about, reading = document.datasets[spec.name].about, spec.training().options
        if reason := _other_settings(profile.sample, about):
            return reason
        expected = reading.record() | meaning(counted_as(profile.sample, Options()), reading)
        for key, what in (("recipe", "recipe"), ("space", "space"), ("sample", "recipe")):
            if about.get(key) != expected.get(key):
                return f"the {what} of {spec.name} has changed"
    if (document.mixture is None) != bool(why_not_pooled(profile, document.datasets)):
        return "the space has changed"
    return None


def why_other_actions(settings: SampleSettings, statistics: Statistics) -> str | None:
    """Give the reason why statistics cannot normalise the samples that these settings give."""
    if statistics.about["options"]["delta"]:
        return "they are of `--delta`, where samples follow `sample.action_mode`"
    return _other_settings(settings, statistics.about)


def _other_settings(settings: SampleSettings, about: Mapping[str, Any]) -> str | None:
    theirs = {"rate": about.get("rate"), **about.get("sample", {})}
    ours = {"rate": settings.rate, **meaning(counted_as(settings, Options())).get("sample", {})}
    for key in ("rate", "action_mode", "action_stride", "action_chunk", "absolute_dims"):
        if ours.get(key) != theirs.get(key):
            return f"`sample.{key}` has changed"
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
        cache = Cache.in_output(profile.stats_cache)
        job = StatsJob(table, Options.of(about["options"]), cache, settings=profile.sample)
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
    options = dict(next((statistics.about["options"] for statistics in datasets), {}))
    if profile.sample.action_mode != "absolute":  # The profile now says which actions count.
        options = {k: v for k, v in options.items() if k not in ("delta", "absolute", "horizon")}
    return options
