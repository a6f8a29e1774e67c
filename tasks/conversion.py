"""The task of `convert-dataset`."""

import logging

from robofeed.convert import Conversion, Job, Options, run_job
from robofeed.support.text import counted
from robofeed.tasks import artifacts
from robofeed.tasks.policy import retried_task

_log = logging.getLogger(__name__)


@retried_task("convert {job.name}")
def convert_one(job: Job, options: Options) -> Conversion:
    with artifacts.progress(f"convert {job.name}", "episodes") as progress:
        done = run_job(job, options, progress)
    converted = counted(done.converted, "episode")
    _log.info("%s: converted %s, and kept %d already there.", job.name, converted, done.reused)
    return done
