"""The benchmark report: one self-contained HTML page with no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from robofeed import __version__
from robofeed.bench import tables
from robofeed.bench.results import Comparison, figure
from robofeed.errors import DataError
from robofeed.support.files import staged
from robofeed.support.pages import STYLE, html_list, html_table, html_text

_START = '<!doctype html>\n<html lang="en" data-robofeed-bench="1">'
_CHART_STYLE = """
td:not(:last-child), th { white-space: nowrap }
.wide { overflow-x: auto } li::marker { color: var(--soft) }
.grid { grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)) }
figcaption { margin-bottom: .4rem }
figure div { align-items: center; color: var(--ink); line-height: 1.7 }
figure span { flex: 0 0 8.5rem } figure span:last-child { flex-basis: 3.4rem; text-align: right }
figure svg { flex: 1; min-width: 0; height: 12px; margin: 0; border: 0 }
rect { opacity: 1 } .lossy { fill: var(--warn) } line { stroke: var(--ink); stroke-width: 1.5 }
"""


def check_replaceable(file: Path) -> None:
    if file.exists():
        with file.open("rb") as opened:
            if opened.read(len(_START)) not in (b"", _START.encode()):
                raise DataError(
                    f"{file}: this is not a page of robofeed's benchmark.",
                    fix="Move it away, or choose another folder with --out.",
                )


def write_page(file: Path, comparisons: Sequence[Comparison]) -> None:
    check_replaceable(file)
    with staged(file) as draft:
        draft.write_text("\n".join(_page(comparisons)), encoding="utf-8")


def _page(comparisons: Sequence[Comparison]) -> Iterator[str]:
    yield f'{_START}<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    yield f"<title>Formats compared</title><style>{STYLE}{_CHART_STYLE}</style>"
    yield (
        f"<h1>Formats compared</h1><p>robofeed {__version__}. A bar is <em>orange</em> where the "
        "pixels were not found exact, and its line runs from the lowest repeat to the highest.</p>"
    )
    for comparison in comparisons:
        yield f"<h2>{html_text(comparison.dataset)}</h2><p>{html_text(comparison.about)}</p>"
        yield f"<h3>Recommendation</h3>{html_table(tables.advice(comparison))}"
        panels = (_panel(comparison, panel) for panel in tables.panels(comparison))
        yield f'<h3>Chart</h3><div class="grid">{"".join(panels)}</div>'
        yield f'<h3>Measures</h3><div class="wide">{html_table(tables.measures(comparison))}</div>'
        yield f"<h3>What to know</h3>{html_list(tables.notes(comparison))}"
    yield "</html>\n"


def _panel(comparison: Comparison, panel: tables.Panel) -> str:
    spreads = [(row, panel.value(row)) for row in comparison.measured]
    scale = 100 / max(spread.high for _, spread in spreads)
    bars = (
        f'<div><span>{html_text(row.label)}</span><svg aria-hidden="true">'
        f'<rect class="{"lossy" * (not row.loss.exact)}" height="100%" '
        f'width="{max(scale * spread.median, 0.5):.1f}%"/>'
        f'<line x1="{scale * spread.low:.1f}%" x2="{scale * spread.high:.1f}%" y1="6" y2="6"/>'
        f"</svg><span>{figure(spread.median)}</span></div>"
        for row, spread in spreads
    )
    return f"<figure><figcaption>{html_text(panel.title)}</figcaption>{''.join(bars)}</figure>"
