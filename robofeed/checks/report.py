"""The text report of `robofeed check`: errors first, grouped by kind and key, worst first."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from robofeed.checks.findings import CheckReport, Finding
from robofeed.checks.streams import describe_clocks
from robofeed.formats.zarr import ENDS
from robofeed.inspection.report import one_line
from robofeed.support.remote.paths import as_path, is_inside
from robofeed.support.text import counted

_MOST_ERRORS, _MOST_WARNINGS = 10, 3


def describe(checked: CheckReport, *, proposed: bool = False) -> str:
    """Format one dataset's findings. With `proposed`, their proposals have been written."""
    errors, warnings = checked.errors, checked.warnings
    lines = [f"{checked.name}  {checked.path}", *describe_clocks(checked.clocks.values())]
    for title, findings, most in (
        ("Errors", errors, _MOST_ERRORS),
        ("Warnings", warnings, _MOST_WARNINGS),
    ):
        if findings:
            lines += ["", title, *_groups(findings, most, checked.path)]
    spoilt = len({finding.episode for finding in errors} - {None})
    summary = (
        f"{counted(checked.episodes, 'episode')} checked: {counted(len(errors), 'error')}"
        f"{f' in {spoilt:,} of them' if spoilt else ''}, {counted(len(warnings), 'warning')}."
    )
    if checked.dropped:
        summary += f" Filters or decisions leave out {checked.dropped:,} more."
    if checked.quick:
        summary += " Frames, and the checksums that cover them, were not read."
    if any(finding.proposal for finding in warnings):
        more = "" if proposed else ", and `--propose FILE` writes what to do"
        lines += ["", f"`robofeed review` shows these{more}."]
    return "\n".join(map(one_line, [*lines, "", summary]))


def _groups(findings: list[Finding], most: int, dataset: Path) -> Iterator[str]:
    groups: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.kind, finding.key].append(finding)
    for (kind, key), group in groups.items():
        yield f"  {kind.replace('_', ' ')}" + (f", '{key}'" if key else "")
        group.sort(key=lambda finding: -finding.score)
        shown = group if len(group) <= most + 1 else group[:most]
        yield from (f"    {_place(finding, dataset)}{finding.message}" for finding in shown)
        if len(shown) < len(group):
            yield f"    … and {len(group) - len(shown):,} more; --json lists all"
        yield from (f"    Fix: {fix}" for fix in dict.fromkeys(f.fix for f in shown if f.fix))


def _place(finding: Finding, dataset: Path) -> str:
    """Return a finding's prefix: its relative file path and episode id, without repetition."""
    file, folder = as_path(finding.file), dataset.parent if dataset.is_file() else dataset
    name = str(file.relative_to(folder) if is_inside(file, folder) else file)
    if finding.episode is None:
        return "" if file == dataset else f"{name}: "
    if name in finding.episode or name.startswith(ENDS):  # A Zarr's episode has no file of its own.
        return f"{finding.episode}: "
    return f"{name}, {finding.episode}: "
