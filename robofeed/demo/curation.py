"""The demo's last part: find the faults in a new batch, and see what their proposals leave."""

from pathlib import Path

from robofeed.checks.proposals import write_proposals
from robofeed.checks.run import table_findings
from robofeed.data.dataset import open_dataset, table_of
from robofeed.demo.episodes import ensure_faulty_batch
from robofeed.support.text import Table, counted


def curate(batch: Path, proposals: Path, n_workers: int | None = None) -> tuple[Table, str]:
    """Generate the batch, check it and write proposals. Gives the findings, and what remains."""
    ensure_faulty_batch(batch)
    recorded = open_dataset(batch)
    checked = table_findings(table_of(recorded), n_workers=n_workers)
    write_proposals(table_of(recorded), checked, proposals, n_workers=n_workers)
    kept = open_dataset(batch, decisions=proposals)
    rows = [(f.episode or "", f.kind, f.message) for f in checked.findings]
    title = f"A new batch of {counted(len(recorded), 'episode')} has faults, which `check` finds:"
    steps = f"{sum(map(len, kept)):,} of {sum(map(len, recorded)):,} steps"
    remains = f"The decisions in {proposals} keep {counted(len(kept), 'episode')}, and {steps}."
    return Table(title, ("episode", "kind", "evidence"), rows), remains
