"""The statistics of a weighted mixture of datasets that share a space."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from robofeed.data.mixture import sample_shares
from robofeed.data.names import Names, describe_order, find_misordered
from robofeed.data.vectors import FIELDS, Field
from robofeed.profile import Profile
from robofeed.recipes.spaces import PAD
from robofeed.stats.cached import CachedSeries
from robofeed.stats.counting import counted_as, meaning
from robofeed.stats.moments import Merged
from robofeed.stats.quantiles import histogram, weighted_quantiles
from robofeed.stats.results import HISTOGRAM_BINS, Statistics, Summary
from robofeed.stats.summarise import StatsJob
from robofeed.support.files import digest

_NAME = "mixture"


def shares_of(
    profile: Profile, weights: Mapping[str, float], datasets: Mapping[str, Statistics]
) -> dict[str, float]:
    """Give each dataset's share of the training samples, from its episodes' lengths."""
    means = {}
    for name, statistics in datasets.items():
        lengths = {int(n): count for n, count in statistics.about["episode_lengths"].items()}
        used = {
            n: count for n, count in lengths.items() if n >= profile.sample.min_steps
        } or lengths
        steps = sum(min(n, profile.sample.max_steps) * count for n, count in used.items())
        means[name] = steps / sum(used.values())
    return sample_shares(profile, weights, means)


def why_not_pooled(profile: Profile, datasets: Mapping[str, Statistics]) -> str | None:
    """Give the reason why these datasets have no statistics in common, if there is one."""
    if profile.space == PAD and len(datasets) > 1:
        return "`space: pad` pools no statistics"
    for field in FIELDS:
        if lacking := [name for name, s in datasets.items() if field not in s.series]:
            return f"{lacking[0]} has no {field}"
        if len({len(s.series[field].mean) for s in datasets.values()}) > 1:
            return f"the {field}s differ in width, and the profile names no `space`"
    return next((describe_order(field, *pair) for field, pair in misordered(datasets)), None)


def misordered(
    datasets: Mapping[str, Statistics],
) -> Iterator[tuple[Field, tuple[str, Names, str, Names]]]:
    """Yield each field that two datasets have in different orders, with those two."""
    for field in FIELDS:
        names = {name: s.series[field].names for name, s in datasets.items() if field in s.series}
        if pair := find_misordered(names):
            yield field, pair


def pool(
    jobs: Sequence[StatsJob], datasets: Mapping[str, Statistics], shares: Mapping[str, float]
) -> Statistics:
    """Pool the datasets by their shares. Each dimension pools the robots that have it."""
    members = [datasets[job.table.name] for job in jobs]
    about = {"options": jobs[0].options.record(), "space": members[0].about["space"]}
    about |= meaning(counted_as(jobs[0].settings, jobs[0].options))
    if len(members) == 1:
        series: dict[str, Summary] = {field: members[0].series[field] for field in FIELDS}
        return replace(members[0], name=_NAME, series=series, about=about)
    cache, weights = jobs[0].cache, [shares[member.name] for member in members]
    key = digest([[job.key for job in jobs], weights, [member.record() for member in members]])
    if pooled := cache.recall(key, _NAME):
        return pooled
    with ExitStack() as stack:
        values = [stack.enter_context(job.gathered()) for job in jobs]
        series = {
            field: _pool_field(
                [member.series[field] for member in members],
                [gathered.series[field] for gathered in values],
                weights,
            )
            for field in FIELDS
        }
    episodes, steps = sum(m.episodes for m in members), sum(m.steps for m in members)
    pooled = Statistics(_NAME, episodes, steps, series, about)
    cache.remember(key, pooled)
    return pooled


def _pool_field(
    summaries: list[Summary], values: list[CachedSeries], weights: list[float]
) -> Summary:
    given = zip(*(summary.names for summary in summaries if summary.names), strict=True)
    distinct = [set(names) - {""} for names in given]
    agreed = tuple(names.pop() if len(names) == 1 else "" for names in distinct)
    pooled = replace(
        _pool_columns(summaries, values, weights), names=agreed if any(agreed) else None
    )
    if positions := [summary.positions for summary in summaries if summary.positions]:
        flat = [series.by_position() for series in values]
        return pooled.with_positions(_pool_columns(positions, flat, weights))
    return pooled


def _pool_columns(
    summaries: list[Summary], values: list[CachedSeries], weights: list[float]
) -> Summary:
    pooled = Summary.of_nothing(values[0].width, list(summaries[0].quantiles))
    for dimension in range(len(pooled.mean)):
        having = [i for i, summary in enumerate(summaries) if summary.count.flat[dimension]]
        if not having:
            continue
        shares = np.array([weights[i] for i in having]) / sum(weights[i] for i in having)
        means, stds, lows, highs, counts, nonzero, above_tiny = (
            np.array([getattr(summaries[i], name).flat[dimension] for i in having])
            for name in ("mean", "std", "min", "max", "count", "nonzero", "above_tiny")
        )
        mean = float(means[0] + shares @ (means - means[0]))
        std = math.sqrt(shares @ (stds**2 + (means - mean) ** 2))
        extremes, tallies = (lows.min(), highs.max()), (nonzero.sum(), above_tiny.sum())
        merged = Merged(*np.array([mean, std, *extremes, math.hypot(mean, std), *tallies])[:, None])
        places = {i: values[i].dimensions.index(dimension) for i in having}
        columns = [values[i].columns(range(at, at + 1)) for i, at in places.items()]
        bins = [histogram(own, merged.min, merged.max, HISTOGRAM_BINS)[0] for own in columns]
        density = shares / counts @ np.array(bins)
        levels = weighted_quantiles(columns, shares.tolist(), list(pooled.quantiles))
        pooled.enter([dimension], counts.sum(), merged, levels, np.rint(density * counts.sum()))
    return pooled
