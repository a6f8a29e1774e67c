"""CSS and escaped HTML helpers for the reports."""

from collections.abc import Sequence
from html import escape

from robofeed.support.console import printable
from robofeed.support.text import Table

STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#1c2330, #e4e8ef);
  --soft: light-dark(#5b6575, #9aa5b5); --line: light-dark(#dde1e8, #343b47);
  --bar: light-dark(#3569b5, #79a8ec); --warn: light-dark(#a8480a, #f0a35e) }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); max-width: 76rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2, summary { font-size: 1.25rem; font-weight: 600; margin-top: 2rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .4rem } p, small { color: var(--soft) }
summary { cursor: pointer; border-bottom: 1px solid var(--line) }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid var(--line) }
.right { text-align: right } .share { display: inline-block; height: .7em; background: var(--bar) }
.grid { display: grid; gap: .6rem; grid-template-columns: repeat(auto-fill, minmax(13rem, 1fr)) }
figure { margin: 0; padding: .5rem .6rem; border: 1px solid var(--line); border-radius: 6px;
  font-size: 12px; font-variant-numeric: tabular-nums }
figure div, figcaption { display: flex; justify-content: space-between; gap: .5rem }
figure div { color: var(--soft) } figcaption { font-weight: 600; font-size: 13px }
svg { display: block; width: 100%; height: 60px; margin-top: .3rem; fill: var(--bar);
  border-bottom: 1px solid var(--line) }
rect { opacity: .13 } .warn { border-color: var(--warn) } .warn svg { fill: var(--warn) }
em, li::marker { color: var(--warn); font-style: normal }
"""


def html_table(table: Table, row_ends: Sequence[str] = ()) -> str:
    def cells(tag: str, texts: Sequence[str]) -> str:
        sides = (' class="right"' * name.startswith(">") for name in table.columns)
        return "".join(f"<{tag}{side}>{html_text(t)}" for side, t in zip(sides, texts, strict=True))

    ends = row_ends or [""] * len(table.rows)
    rows = (f"<tr>{cells('td', row)}{end}" for row, end in zip(table.rows, ends, strict=True))
    head = cells("th", [name.lstrip(">") for name in table.columns])
    return f"<table><tr>{head}{''.join(rows)}</table>"


def html_list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{html_text(item)}' for item in items)}</ul>" if items else ""


def html_text(words: str) -> str:
    return escape(printable(words))
