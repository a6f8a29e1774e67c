"""Convert datasets into the store (`convert`), or into any other format (`export`)."""

from robofeed.convert.export import export
from robofeed.convert.jobs import (
    Job,
    Options,
    for_each_job,
    path_jobs,
    profile_jobs,
    run_job,
    stores_at,
)
from robofeed.convert.pipeline import Conversion, conversion_table
from robofeed.convert.store import convert
from robofeed.images.recoding import Frames

__all__ = [
    "Conversion",
    "Frames",
    "Job",
    "Options",
    "conversion_table",
    "convert",
    "export",
    "for_each_job",
    "path_jobs",
    "profile_jobs",
    "run_job",
    "stores_at",
]
