"""The benchmark's CSV files. A dataset's rows are appended to each atomically."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from robofeed.bench.results import Comparison, Row, Spread
from robofeed.errors import DataError, UsageError
from robofeed.support.console import printable
from robofeed.support.files import staged

SUMMARY = "format_comparison_results.csv"
MEASURES = "format_comparison_measures.csv"
COLUMNS = (
    "Dataset",
    "Format",
    "AverageTrajectorySize(MB)",
    "LoadingTime(s)",
    "AverageLoadingTime(s)",
    "Index",
    "BatchSize",
)
_VERSION = 1
_SPREADS = ("WriteTime(s)", "BatchTime(s)", "ColdBatchTime(s)", "WindowsPerSecond")
_MEASURE_COLUMNS = (
    *("Version", "Date", "Dataset", "Format", "Reader", "Reason", "ReaderVersion"),
    *("Trajectories", "AverageTrajectorySize(MB)", "BatchSize", "Repeats"),
    *(f"{end}{name}" for name in _SPREADS for end in ("", "Min", "Max")),
    *("WaitingShare", "Evicted", "PeakMemory(MB)", "Pixels", "PSNR(dB)", "FramesCompared"),
)

Cells = Sequence[str | float | None]


def check_sheets(out: Path, dataset: str) -> None:
    """Check, before benchmarking, that existing CSV files have our columns."""
    for file, columns in _sheets(out, dataset):
        _existing_content(file, columns)


def add_to_sheets(out: Path, comparison: Comparison) -> None:
    """Append a dataset's rows. The caller holds the folder's lock."""
    contents = (_summary(comparison), _batches(comparison), _measures(comparison))
    with ExitStack() as drafts:  # All are written before any is renamed.
        for (file, columns), rows in zip(_sheets(out, comparison.dataset), contents, strict=True):
            drafts.enter_context(staged(file)).write_bytes(
                _existing_content(file, columns) + _encoded(rows)
            )


def _sheets(out: Path, dataset: str) -> list[tuple[Path, Sequence[str]]]:
    own = f"{dataset}_results.csv"
    if own == SUMMARY:
        raise UsageError(
            f"The batches of a dataset named '{dataset}' would go in {SUMMARY}.",
            fix="Give the dataset another name.",
        )
    return [(out / SUMMARY, COLUMNS), (out / own, COLUMNS), (out / MEASURES, _MEASURE_COLUMNS)]


def _existing_content(file: Path, columns: Sequence[str]) -> bytes:
    held = file.read_bytes() if file.exists() else b""
    if not held.strip():
        return _encoded([columns])
    head = held.splitlines()[0].decode("utf-8-sig", errors="replace")
    if [name.strip(' "') for name in head.split(",")] != list(columns):
        raise DataError(
            f"{file}: its columns are not those that the benchmark writes.",
            fix="Move it away, or choose another folder with --out.",
        )
    return held if held.endswith(b"\n") else held + b"\n"


def _encoded(rows: Iterable[Cells]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: str | float | None) -> str | int | None:
    if isinstance(value, str):  # A spreadsheet would run text that starts like a formula.
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return f"{value:.9g}" if isinstance(value, float) else value


def _summary(comparison: Comparison) -> Iterator[Cells]:
    for row in comparison.measured:
        batches = row.middle_trial.batches
        total, count = sum(batch.seconds for batch in batches), len(batches)
        start = comparison.dataset, row.csv_label, row.megabytes
        yield *start, total, total / count, count, batches[0].trajectories


def _batches(comparison: Comparison) -> Iterator[Cells]:
    for row in comparison.measured:
        start, total = (comparison.dataset, row.csv_label, row.megabytes), 0.0
        for index, batch in enumerate(row.middle_trial.batches):
            total += batch.seconds
            yield *start, batch.seconds, total / (index + 1), index, batch.trajectories


def _measures(comparison: Comparison) -> Iterator[Cells]:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    for row in comparison.rows:
        start = (_VERSION, date, comparison.dataset, row.contender.csv_name, row.reader, row.reason)
        blank = [None] * (len(_MEASURE_COLUMNS) - len(start))
        yield *start, *(blank if row.reason else _figures(comparison, row))


def _figures(comparison: Comparison, row: Row) -> Cells:
    written = Spread.of(row.write_seconds)[:3] if row.write_seconds else (None,) * 3
    return (
        *(row.trials[0].version, row.episodes, row.megabytes),
        *(comparison.batch_size, len(row.trials)),
        *written,
        *comparison.load(row)[:3],
        *comparison.cold(row)[:3],
        *row.windows[:3],
        row.waiting,
        {True: "yes", False: "no", None: "unknown"}[row.evicted],
        *(row.peak_megabytes, row.loss.verdict, row.loss.psnr, row.loss.frames),
    )
