"""A statistics document as tables, for the terminal and for a flow's artifact."""

from collections.abc import Iterator

import numpy as np

from robofeed.stats.document import Document
from robofeed.stats.drift import Drift
from robofeed.stats.results import Statistics, Summary
from robofeed.support.text import Table, counted

_MOST_ROWS = 32
_MOST_DATASETS = 3
_MODES = {"relative": "relative to the state, ", "stepwise": "each relative to the last, "}


def tables(document: Document) -> Iterator[Table]:
    """Yield a table per dataset if they are few or unpooled, and the mixture's."""
    datasets = list(document.datasets.values())
    if len(datasets) > 1:
        rows = [
            (s.name, f"{s.episodes:,}", f"{s.steps:,}", _share(document, s.name)) for s in datasets
        ]
        yield Table("Datasets", ("name", ">episodes", ">steps", ">share of samples"), rows)
    pooled = document.mixture is not None and len(datasets) > 1
    if len(datasets) <= _MOST_DATASETS or not pooled:
        yield from map(_table, datasets)
    if document.mixture and pooled:
        yield _table(document.mixture)
    if document.drift:
        yield drift_table(document.drift)


def drift_table(drift: Drift) -> Table:
    title = f"{len(drift.changes):,} of {counted(drift.compared, 'dimension')} drifted"
    rows = [
        (
            c.dataset,
            f"{c.series}[{c.name or c.dimension}]",
            *(f"{value:.6g}" for value in (c.old_mean, c.mean, c.old_std, c.std)),
            c.change,
        )
        for c in drift.changes
    ]
    columns = ("dataset", "dimension", ">old mean", ">mean", ">old std", ">std", "change")
    return Table(f"{title} since {drift.since}", columns, rows)


def _share(document: Document, name: str) -> str:
    return f"{document.shares[name]:.1%}" if name in document.shares else ""


def describe(statistics: Statistics) -> str:
    """Return a one-line title: name, size and options."""
    title = (
        f"{statistics.name}: {counted(statistics.episodes, 'episode')}, "
        f"{counted(statistics.steps, 'step')}"
    )
    if total := statistics.about.get("sampled_from"):
        title += f" (a seeded sample of {total:,} episodes)"
    if skipped := statistics.about.get("skipped"):
        title += f" ({len(skipped):,} more left out as bad)"
    if rate := statistics.about.get("rate"):
        title += f" at {rate:g} Hz"
    options, sample = statistics.about["options"], statistics.about.get("sample", {})
    mode = "relative" if options["delta"] else sample.get("action_mode")
    length, stride = sample.get("action_chunk", options["horizon"]), sample.get("action_stride")
    if mode or length > 1:
        title += f"; actions {_MODES.get(mode, '')}in chunks of {length}"
    if stride:
        title += f"; action stride {stride}"
    return title


def _table(statistics: Statistics) -> Table:
    levels = sorted({0.01, 0.99, *statistics.about["options"]["quantiles"]})
    rows = [
        row
        for name, summary in statistics.series.items()
        for row in _rows(name.removeprefix("arrays/"), summary, levels)
    ]
    for role, image in statistics.about.get("images", {}).items():
        for channel, colour in enumerate("RGB"):
            numbers = [f"{image[key][channel]:.6g}" for key in ("mean", "std", "min", "max")]
            rows.append((f"{role}[{colour}]", *numbers, *[""] * len(levels)))
    quantiles = (f">q{level:g}" for level in levels)
    columns = ("dimension", ">mean", ">std", ">min", ">max", *quantiles)
    return Table(describe(statistics), columns, rows)


def _rows(name: str, summary: Summary, levels: list[float]) -> Iterator[tuple[str, ...]]:
    columns = [summary.mean, summary.std, summary.min, summary.max, *summary.quantile(levels)]
    real = np.flatnonzero(summary.count)
    for dimension in real[:_MOST_ROWS]:
        yield (
            f"{name}[{summary.label(dimension)}]",
            *(f"{column[dimension]:.6g}" for column in columns),
        )
    if len(real) > _MOST_ROWS:
        yield f"… {len(real) - _MOST_ROWS} more in the JSON", *[""] * len(columns)
