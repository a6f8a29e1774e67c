"""The tasks of `benchmark-formats`."""

from robofeed.bench.results import Comparison
from robofeed.bench.run import Run, prepared_datasets
from robofeed.bench.tables import tables
from robofeed.data.mixture import DatasetSpec
from robofeed.tasks import artifacts
from robofeed.tasks.policy import retried_task

find_prepared = retried_task("find datasets")(prepared_datasets)


@retried_task("measure {spec.name}")
def measure_formats(run: Run, spec: DatasetSpec) -> Comparison:
    with artifacts.progress(f"measure {spec.name}", "turns") as progress:
        return run.measure(spec, progress)


@retried_task("report {name}", delays=())  # Another try could add its rows twice.
def report_formats(run: Run, name: str, comparison: Comparison) -> None:
    run.save(comparison)
    artifacts.publish("formats", name, tables(comparison))
