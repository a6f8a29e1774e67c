"""Turn findings into decisions, and add those to a file without overriding a person's."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from robofeed.checks.findings import CheckReport, Finding
from robofeed.data.deciding import Decisions, decisions_by_row, full_name, names_by_row, stamped
from robofeed.data.decision_editing import edit_decisions
from robofeed.data.decisions import Decision, load_decisions
from robofeed.data.loop import READ_FAULTS, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.errors import UsageError
from robofeed.support.columns import is_wild
from robofeed.support.remote.paths import is_url
from robofeed.support.text import counted

PROPOSED = "Proposed: "

Ranges = Sequence[Sequence[int | None]]
_ENDLESS = 1 << 62
_log = logging.getLogger(__name__)


def with_proposal(decision: Decision | None, finding: Finding) -> Decision:
    """Add a finding's proposal to a decision. The steps that either leaves out stay out."""
    content: dict[str, Any] = decision.content() if decision else {}
    for key, value in (finding.proposal or {}).items():
        if key == "keep" and key in content:
            value = _common(content[key], value) or content[key]
        elif key == "tags":
            value = list(dict.fromkeys([*content.get(key, ()), *value]))
        elif isinstance(value, dict):
            value = {**content.get(key, {}), **value}
        content[key] = value
    if finding.proposal and (why := finding.kind.replace("_", " ")) not in content.get("note", ""):
        content["note"] = ", ".join(filter(None, (content.get("note"), why)))
    return Decision.model_validate(content)


def _common(one: Ranges, other: Ranges) -> list[list[int]]:
    pairs = (
        [max(a or 0, c or 0), min(b or _ENDLESS, d or _ENDLESS)] for a, b in one for c, d in other
    )
    return [[start, stop] for start, stop in pairs if start < stop]


def proposals_file(name: str | Path | None) -> Path | None:
    """Refuse, before the long check, a file that could not take its proposals."""
    if name is None:
        return None
    if is_url(name) or (file := Path(name).expanduser()).is_dir():
        raise UsageError(f"{name}: proposals go to a file on a disk.", fix="Give a file's name.")
    load_decisions(file, missing_ok=True)
    return file


def write_proposals(
    table: EpisodeTable,
    checked: CheckReport,
    file: Path,
    obeyed: Sequence[Decisions] = (),
    n_workers: int | None = None,
) -> None:
    """Add an entry for each episode with a proposal, unless it has one here or in `obeyed`."""
    files = [*obeyed, Decisions(file, load_decisions(file, missing_ok=True))]
    proposed, changes = dict(_proposals(table, checked, files)), {}
    chosen = table.only(sorted(proposed))
    for ref, decision, fault, _ in visit(
        chosen, _stamp, n_workers, collect=READ_FAULTS, extra=proposed.__getitem__
    ):
        changes[full_name(table, ref.entry.id)] = None, proposed[ref.row] if fault else decision
    edit_decisions(file, changes)
    drops = sum(bool(decision.drop) for decision in proposed.values())
    added = counted(len(changes), "decision")
    _log.info("%s: added %s to %s; %d of them drop an episode.", table.name, added, file, drops)
    suggested = {finding.episode for finding in checked.findings if finding.proposal}
    if any(each.entries for each in files) and (
        left := sorted(map(str, suggested - {*chosen.ids()}))
    ):
        message = "%s: proposed nothing for %s, such as %s, where earlier decisions stand."
        _log.info(message, table.name, counted(len(left), "other episode"), left[0])


def _stamp(episode: EpisodeReader, decision: Decision) -> Decision:
    return stamped(decision, episode)


def _proposals(
    table: EpisodeTable, checked: CheckReport, files: Sequence[Decisions]
) -> Iterator[tuple[int, Decision]]:
    decided = {**table.decisions, **decisions_by_row(table, files)}
    named = {
        row
        for file in files
        for row, names in names_by_row(table, file.entries).items()
        if not all(map(is_wild, names))
    }
    rows = dict(zip(table.ids(), table.rows.tolist(), strict=True))
    copies = {finding.episode for finding in checked.findings if finding.twin}
    gone = {id for id, row in rows.items() if row in decided and decided[row].drop} - copies
    # Where every episode has an error, the recipe is at fault and not the episodes.
    all_failed = len({error.episode for error in checked.errors} - {None}) == checked.episodes > 1
    by_row: dict[int, list[Finding]] = defaultdict(list)
    for finding in checked.findings:
        if not finding.proposal or (all_failed and finding.severity == "error"):
            continue
        row = rows[str(finding.episode)]
        # A pattern may have set a key, and a copy is the last of its kind if its twin is dropped.
        theirs = decided[row].content().keys() - {"tags"} if row in decided else set()
        if row not in named and not theirs & finding.proposal.keys() and finding.twin not in gone:
            by_row[row].append(finding)
    for row, findings in by_row.items():
        decision = None
        for finding in findings:
            decision = with_proposal(decision, finding)
        assert decision is not None
        yield row, decision.model_copy(update={"note": PROPOSED + "; ".join(map(_why, findings))})


def _why(finding: Finding) -> str:
    kind, proposal = finding.kind.replace("_", " "), finding.proposal or {}
    if finding.twin:
        return f"{kind} of {finding.twin}"
    return f"{kind} ({finding.message})" if proposal.keys() & {"drop", "tags"} else kind
