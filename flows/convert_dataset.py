"""The `convert-dataset` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("convert"))

from functools import partial

from robofeed.convert import (
    Conversion,
    Frames,
    Options,
    conversion_table,
    for_each_job,
    path_jobs,
    profile_jobs,
)
from robofeed.support.text import Table
from robofeed.tasks import artifacts
from robofeed.tasks.cluster import using_cluster
from robofeed.tasks.conversion import convert_one
from robofeed.tasks.datasets import find_at, find_datasets, open_profile
from robofeed.tasks.policy import pipeline_flow


@pipeline_flow("convert-dataset")
def convert_dataset(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    only: list[str] | None = None,
    source: str | None = None,
    destination: str | None = None,
    recipe: str | None = None,
    format: str | None = None,
    merge: list[str] | None = None,
    to: str = "store",
    frames: str | None = None,
    quality: int | None = None,
    resize: str | None = None,
    verify: bool = False,
    prune: bool = False,
    exclude: list[str] | None = None,
    cluster: str | None = None,
) -> list[Conversion]:
    """Convert each dataset into its LMDB store, store/NAME, or into another format.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        only: The names of the datasets to convert; by default all.
        source: Recordings to convert, in place of a profile.
        destination: The folder to write source to.
        recipe: The recipe that source is read through.
        format: The format to look for in source; by default it is detected.
        merge: Further recordings for the destination of source.
        to: store, hdf5, rlds, lerobot, lerobot-v2.1, vla or step-lmdb.
        frames: keep, lossless, jpeg, link, av1 or h264; by default as the store has them.
        quality: Of jpeg, av1 or h264, from 1 to 100.
        resize: The size to store every frame at, as HEIGHTxWIDTH.
        verify: Compare every value with the source.
        prune: Free the space of a store's replaced episodes.
        exclude: Patterns or exclude lists of the episodes of source to leave out.
        cluster: The address of a Dask scheduler, in place of the profile's cluster.
    """
    options = Options(to, Frames.asked(frames, quality, resize), verify, prune, n_workers)
    if source is None:
        loaded = open_profile(profile, root)
        jobs = profile_jobs(loaded, find_datasets(loaded), options, only)
    else:
        find = partial(find_at, recipe=recipe, format=format, exclude=exclude)
        loaded, datasets = find(source)
        others = [(path, find(path)[1]) for path in merge or ()]
        jobs = path_jobs([(source, datasets), *others], destination, options, only)
    with using_cluster(loaded, cluster):
        outcomes = for_each_job(jobs, lambda job: convert_one(job, options))
    conversions = list(outcomes.done.values())
    if conversions:
        notes = [(done.dataset, note) for done in conversions for note in done.notes]
        said = [Table("What to know", ("dataset", "note"), notes)] if notes else []
        artifacts.publish("stores", loaded.name, [conversion_table(conversions), *said])
    outcomes.raise_if_failed(conversions)
    return conversions
