"""Say what a dataset holds: as text, as JSON, and as a contact sheet."""

from robofeed.inspection.overview import Overview, as_json, inspect_datasets
from robofeed.inspection.preview import check_preview_name, write_preview
from robofeed.inspection.report import describe

__all__ = [
    "Overview",
    "as_json",
    "check_preview_name",
    "describe",
    "inspect_datasets",
    "write_preview",
]
