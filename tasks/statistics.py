"""What `compute-stats` adds in the UI: a plot of the histograms, and an event for drift."""

from collections.abc import Iterator

import numpy as np

from robofeed.stats.document import Document
from robofeed.stats.results import Statistics
from robofeed.stats.tables import drift_table
from robofeed.support.pages import html_text
from robofeed.tasks import artifacts, events

_MOST_PLOTS = 96
_COLUMNS = 6
_LONGEST = 23
_WIDTH, _HEIGHT, _BARS = 150, 116, 56


def show_statistics(name: str, document: Document) -> None:
    shown = [document.mixture] if document.mixture else list(document.datasets.values())
    plots = [plot for each in shown for plot in _plots(each, named=len(shown) > 1)][:_MOST_PLOTS]
    if plots:
        artifacts.show_plot("histograms", name, _sheet(plots).encode(), "image/svg+xml")
    if document.drift and document.drift.changes:
        changed = [f"{c.dataset} {c.series}[{c.dimension}]" for c in document.drift.changes]
        message = f"{drift_table(document.drift).title}."
        events.emit("statistics.drifted", name, message, dimensions=changed[:50])


def _plots(statistics: Statistics, *, named: bool) -> Iterator[str]:
    for series, summary in statistics.series.items():
        for at in np.flatnonzero(summary.count):
            counts = summary.histogram[at]
            heights, step = counts / max(counts.max(), 1) * _BARS, (_WIDTH - 16) / len(counts)
            outline = "".join(f"V{20 + _BARS - height:.1f}h{step:.2f}" for height in heights)
            label = f"{series.removeprefix('arrays/')}[{at}]"
            label = label if len(label) <= _LONGEST else f"…{label[1 - _LONGEST :]}"
            yield (
                f'<text y="14">{html_text(label)}</text>'
                f'<text y="2" fill="#666">{html_text(statistics.name[:_LONGEST]) * named}</text>'
                f'<path fill="#4c78a8" d="M0 {21 + _BARS}{outline}V{21 + _BARS}z"/>'
                f'<text y="{_BARS + 34}" fill="#666">{summary.min[at]:.3g}</text>'
                f'<text x="{_WIDTH - 16}" y="{_BARS + 34}" fill="#666" text-anchor="end">'
                f"{summary.max[at]:.3g}</text>"
            )


def _sheet(plots: list[str]) -> str:
    width, height = _WIDTH * min(len(plots), _COLUMNS) + 8, _HEIGHT * -(-len(plots) // _COLUMNS) + 8
    placed = (
        f'<g transform="translate({12 + n % _COLUMNS * _WIDTH} {14 + n // _COLUMNS * _HEIGHT})">'
        f"{plot}</g>"
        for n, plot in enumerate(plots)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(placed)}</svg>'
    )
