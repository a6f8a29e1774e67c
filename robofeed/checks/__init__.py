"""Find the faults in recordings that would otherwise surface in training."""

from robofeed.checks.exclude_list import check_exclude_list_name, write_exclude_list
from robofeed.checks.findings import CheckReport, Finding
from robofeed.checks.report import describe
from robofeed.checks.run import as_json, cached_findings, check_datasets, table_findings

__all__ = [
    "CheckReport",
    "Finding",
    "as_json",
    "cached_findings",
    "check_datasets",
    "check_exclude_list_name",
    "describe",
    "table_findings",
    "write_exclude_list",
]
