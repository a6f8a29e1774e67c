"""Benchmark results as tables, for the terminal, the HTML page and Prefect artifacts."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from robofeed.bench.readers import WINDOW_STEPS
from robofeed.bench.results import Comparison, Row, Spread, figure
from robofeed.support.console import printable
from robofeed.support.text import Table

_BAR_CELLS = 10
_MOST_WAITING = 0.15
_EIGHTHS = " ▏▎▍▌▋▊▉"


class Panel(NamedTuple):
    """One metric's bar chart."""

    title: str
    value: Callable[[Row], Spread]


def panels(comparison: Comparison) -> list[Panel]:
    return [
        Panel("MB a trajectory (less is better)", lambda row: Spread.of([row.megabytes])),
        Panel("s a batch (less is better)", comparison.load),
        Panel("windows/s (more is better)", lambda row: row.windows),
    ]


def tables(comparison: Comparison, *, narrow: bool = False) -> list[Table]:
    """Build all tables. `narrow` splits the measures in two, to fit 80 columns."""
    said = Table("What to know", ("note",), [[note] for note in notes(comparison)])
    whole = measures(comparison)
    halves = [
        _part(whole, whole.title, (0, 1, 2, 3, 7, 8)),
        _part(whole, "Loading", (0, 1, 4, 5, 6)),
    ]
    return [*(halves if narrow else [whole]), chart(comparison), advice(comparison), said]


def _part(table: Table, title: str, columns: tuple[int, ...]) -> Table:
    rows = [[row[column] for column in columns] for row in table.rows]
    return Table(title, [table.columns[column] for column in columns], rows)


def measures(comparison: Comparison) -> Table:
    times = (">write s", ">s/batch", ">cold s/batch", ">windows/s")
    columns = ("format", "reader", ">MB/traj.", *times, ">peak MB", "pixels")
    rows = [[row.contender.name, row.reader, *_cells(comparison, row)] for row in comparison.rows]
    return Table(f"{comparison.dataset}: {comparison.about}", columns, rows)


def _cells(comparison: Comparison, row: Row) -> list[str]:
    if row.reason:
        return [*["–"] * 6, row.reason]
    return [
        figure(row.megabytes),
        _spread(Spread.of(row.write_seconds)) if row.write_seconds else "–",
        _spread(comparison.load(row)),
        _spread(comparison.cold(row)) + ("" if row.evicted else " ?"),
        _spread(row.windows),
        f"{row.peak_megabytes:,.0f}",
        row.loss.verdict,
    ]


def _spread(spread: Spread) -> str:
    half = (spread.high - spread.low) / 2 / spread.median
    return figure(spread.median) + (f" ±{half:.0%}" if spread.repeats > 1 else "")


def chart(comparison: Comparison) -> Table:
    rows, columns = comparison.measured, []
    for panel in panels(comparison):
        values = [panel.value(row).median for row in rows]
        columns.append([f"{_bar(value / max(values))} {figure(value)}" for value in values])
    cells = [[row.label, *bars] for row, *bars in zip(rows, *columns, strict=True)]
    return Table("Chart", ("", *(panel.title for panel in panels(comparison))), cells)


def _bar(share: float) -> str:
    whole, eighths = divmod(max(1, round(share * _BAR_CELLS * 8)), 8)
    return "█" * whole + _EIGHTHS[eighths].strip()


def advice(comparison: Comparison) -> Table:
    rows = [
        (what, row.label if row else "–", why) for what, row, why in comparison.recommendation()
    ]
    return Table("Recommendation", ("for", "choose", "because"), rows)


def notes(comparison: Comparison) -> list[str]:
    rows = comparison.measured
    said = [
        f"A batch is {comparison.batch_size} whole trajectories. A window is {WINDOW_STEPS} rows "
        "of each array and one frame of each camera. Each reader has one core."
    ]
    if len(rows[0].trials) > 1:
        said.append(f"Times are medians of {len(rows[0].trials)} runs, ± half of their range.")
    if (worst := max(rows, key=lambda row: row.waiting)).waiting > _MOST_WAITING:
        said.append(
            f"These times are in doubt: {worst.label} spent {worst.waiting:.0%} of its warm runs "
            "waiting for a core or the disk. Run again on a quiet machine."
        )
    if all(row.evicted for row in rows):
        said.append("Eviction worked: each cold run began with its files out of the page cache.")
    if stayed := [f"{r.label} {r.left_in_cache:.0%}" for r in rows if r.evicted is False]:
        said.append(f"Eviction failed (?), and left this much in memory: {', '.join(stayed)}.")
    if unknown := [row.label for row in rows if row.evicted is None]:
        said.append(f"The kernel does not say whether eviction worked (?): {', '.join(unknown)}.")
    return [*said, *comparison.notes]


def markdown(table: Table) -> str:
    def plain(text: str) -> str:
        # An underscore inside a word starts no emphasis.
        special = r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(special, r"\\\g<0>", printable(text).replace("\n", " "))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    head = line(plain(name.lstrip(">")) for name in table.columns)
    rule = line("--:" if name.startswith(">") else "---" for name in table.columns)
    rows = (line(map(plain, row)) for row in table.rows)
    return "\n".join([f"**{plain(table.title)}**", "", head, rule, *rows, ""])
