"""The checks' findings taken together: as a verdict, a record and a table."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from robofeed.hardware.findings import Finding
from robofeed.support.text import Table


def passed(findings: Sequence[Finding]) -> bool:
    return all(finding.status != "fail" for finding in findings)


def preflight_record(findings: Sequence[Finding]) -> dict[str, Any]:
    return {
        "schema": "robofeed-preflight",
        "version": 1,
        "passed": passed(findings),
        "checks": [asdict(finding) for finding in findings],
    }


def preflight_table(findings: Sequence[Finding]) -> Table:
    rows = [(found.check, found.status, found.seen, found.fix) for found in findings]
    return Table("Preflight", ("check", "result", "seen", "fix"), rows)
