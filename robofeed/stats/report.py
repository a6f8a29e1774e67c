"""The statistics report: one self-contained HTML page with no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from robofeed import __version__
from robofeed.errors import DataError
from robofeed.images.frames import Array
from robofeed.stats.document import LEFT_ALONE, Document
from robofeed.stats.hazards import CAUSES, hazard_kinds
from robofeed.stats.results import HISTOGRAM_BINS, Statistics, Summary
from robofeed.stats.tables import describe, drift_table
from robofeed.support.files import staged
from robofeed.support.pages import STYLE, html_list, html_table, html_text
from robofeed.support.text import Table, counted

_MOST_DIMENSIONS = 128
_MOST_OPEN = 8
_START = '<!doctype html>\n<html lang="en" data-robofeed-stats="1">'
_LABELS = {"small_std": "std near 0", "small_range": "q99 ≈ q01"}


def check_replaceable(file: Path) -> None:
    """Refuse to overwrite anything but a statistics report."""
    if file.exists():
        with file.open("rb") as opened:
            if opened.read(len(_START)) not in (b"", _START.encode()):
                raise DataError(f"{file}: this is not a report of statistics.", fix=LEFT_ALONE)


def write_report(file: Path, name: str, document: Document) -> None:
    check_replaceable(file)
    with staged(file) as draft:
        draft.write_text("\n".join(_page(name, document)), encoding="utf-8")


def _page(name: str, document: Document) -> Iterator[str]:
    title = html_text(f"Statistics of {name}")
    yield f'{_START}<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    yield f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
    yield (
        f"<p>robofeed {__version__}. Each histogram runs from the minimum to the maximum, and is "
        "shaded from q01 to q99.</p>"
    )
    missing = [f"{dataset} is missing: {reason}" for dataset, reason in document.missing.items()]
    yield "<h2>Warnings</h2>"
    yield html_list([*missing, *map(str, document.hazards)]) or "<p>None.</p>"
    if document.drift:
        table = drift_table(document.drift)
        yield f"<h2>Drift</h2><p>{html_text(table.title)}</p>{html_list(document.drift.notes)}"
        yield html_table(table) if table.rows else ""
    yield f"<h2>Datasets</h2>{_shares(document)}"
    several = len(document.datasets) > 1
    if document.mixture and several:
        yield from _section(document.mixture, shown=True)
    for statistics in document.datasets.values():
        yield from _section(statistics, shown=len(document.datasets) <= _MOST_OPEN)
    yield "</html>\n"


def _shares(document: Document) -> str:
    rows, bars = [], []
    for name, statistics in document.datasets.items():
        share = document.shares.get(name)
        sizes = f"{statistics.episodes:,}", f"{statistics.steps:,}"
        rows.append((name, statistics.about["format"], *sizes, f"{share:.1%}" if share else ""))
        bars.append(f'<td><span class="share" style="width:{14 * (share or 0):.2f}rem"></span>')
    columns = ("name", "format", ">episodes", ">steps", ">share of samples")
    return html_table(Table("", columns, rows), bars)


def _section(statistics: Statistics, *, shown: bool) -> Iterator[str]:
    about = statistics.about
    yield f"<details{' open' * shown}><summary>{html_text(describe(statistics))}</summary>"
    if "path" in about:
        yield f"<p>{html_text(about['path'])}</p>{html_list(list(about['skipped'].values()))}"
        yield f'<h3>Episode lengths</h3><div class="grid">{_lengths(statistics)}</div>'
    for name, summary in statistics.series.items():
        label, real = name.removeprefix("arrays/"), np.flatnonzero(summary.count)
        kinds = hazard_kinds(summary)
        yield f'<h3>{html_text(label)}</h3><div class="grid">'
        yield from (_dimension(summary, d, str(kinds[d])) for d in real[:_MOST_DIMENSIONS])
        yield "</div>"
        if len(real) > _MOST_DIMENSIONS:
            yield f"<p>{len(real) - _MOST_DIMENSIONS:,} more are in the JSON.</p>"
    if images := about.get("images"):
        rows = [
            (
                role,
                f"{i['frames']:,}",
                *(" ".join(f"{v:.4f}" for v in i[k]) for k in ("mean", "std")),
            )
            for role, i in images.items()
        ]
        columns = ("camera", ">frames", "mean R G B", "std R G B")
        yield f"<h3>Images</h3>{html_table(Table('', columns, rows))}"
    yield "</details>"


def _dimension(summary: Summary, d: int, kind: str) -> str:
    low, high, band = summary.min[d], summary.max[d], ""
    q01, q99 = summary.quantile([0.01, 0.99])[:, d]
    counts = summary.histogram[d] if high > low else _one_bar()
    if high > low:
        start, width = np.array([q01 - low, q99 - q01]) / (high - low) * len(counts)
        band = f'<rect x="{start:.2f}" width="{width:.2f}" height="100"/>'
    flag = f'<em title="{CAUSES[kind]}">{_LABELS.get(kind, kind)}</em>' if kind else ""
    digits = _digits(low, high)
    lines = (
        (f"{low:.{digits}g}", f"{high:.{digits}g}"),
        (f"mean {summary.mean[d]:.{digits}g}", f"std {summary.std[d]:.3g}"),
        (f"q01 {q01:.{digits}g}", f"q99 {q99:.{digits}g}"),
    )
    name = f" {html_text(summary.names[d])}" if summary.names else ""
    return _figure(f"<span>[{d}]{name}</span>{flag}", counts, lines, band, warn=bool(kind))


def _lengths(statistics: Statistics) -> str:
    tally = statistics.about["episode_lengths"]
    lengths = np.array(list(map(int, tally)))
    low, high = lengths.min(), lengths.max()
    step = -(-(high - low + 1) // HISTOGRAM_BINS)
    counts = (
        np.bincount((lengths - low) // step, list(tally.values())) if high > low else _one_bar()
    )
    mean = f"mean {statistics.steps / statistics.episodes:,.1f}"
    lines = ((f"{low:,}", f"{high:,}"), (mean, counted(statistics.episodes, "episode")))
    return _figure("steps", counts, lines)


def _figure(
    caption: str,
    counts: Array,
    lines: Sequence[tuple[str, str]],
    band: str = "",
    *,
    warn: bool = False,
) -> str:
    heights = np.maximum(np.rint(100 * counts / max(counts.max(), 1)), 3)  # A lone outlier shows.
    bars = "".join(f"M{x} 100v-{heights[x]:.0f}h.9V100z" for x in np.flatnonzero(counts))
    words = "".join(f"<div><span>{left}</span><span>{right}</span></div>" for left, right in lines)
    return (
        f'<figure class="{"warn" * warn}"><figcaption>{caption}</figcaption>'
        f'<svg viewBox="0 0 {len(counts)} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="histogram">{band}<path d="{bars}"/></svg>{words}</figure>'
    )


def _one_bar() -> Array:
    return np.bincount([HISTOGRAM_BINS // 2], minlength=HISTOGRAM_BINS + 1)


def _digits(low: float, high: float) -> int:
    """Give enough digits to tell the ends of a narrow range apart."""
    return next((n + 1 for n in range(3, 12) if f"{low:.{n}g}" != f"{high:.{n}g}"), 6)
