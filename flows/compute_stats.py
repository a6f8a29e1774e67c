"""The `compute-stats` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("stats"))

from pathlib import Path
from typing import Literal

from robofeed.profile import Profile, load_profile
from robofeed.stats.document import Document
from robofeed.stats.freshness import last_options
from robofeed.stats.request import StatsRequest, run_statistics
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS
from robofeed.tasks.statistics import show_statistics


@pipeline_flow("compute-stats")
def compute_stats(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    arrays: list[str] | None = None,
    quantiles: list[float] | None = None,
    delta: bool = False,
    absolute: list[int] | None = None,
    horizon: int = 1,
    images: bool = False,
    max_episodes: int | None = None,
    seed: int = 0,
    on_error: Literal["fail", "skip"] = "fail",
    path: str | None = None,
    recipe: str | None = None,
    space: str | None = None,
    split: str | None = None,
    format: str | None = None,
    out: str | None = None,
    export: Literal["rdt", "act", "openpi", "lerobot", "openvla", "octo"] | None = None,
    report: str | None = None,
    compare: str | None = None,
    save_path: str | None = None,
    skip_exist: bool = False,
    hdf5_dataset: bool = False,
    exclude: list[str] | None = None,
    cluster: str | None = None,
    decisions: str | None = None,
) -> Document:
    """Compute exact statistics of each dataset and of the mixture, into stats/stats.json.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        export: The trainer whose statistics file to write.
        delta: Take each action relative to the state at the start of its chunk.
        absolute: The action's dimensions that delta leaves as they are, such as grippers.
        horizon: Count every step's chunk of this many actions.
        images: Add each camera's channel statistics, from a seeded sample of frames.
        compare: Earlier statistics of ours, from which to show the drift.
        arrays: Keys to summarise beside state and action; * is every numeric array.
        quantiles: Levels from 0 to 1 to hold beside the fixed grid.
        max_episodes: Use a seeded sample of this many episodes of each dataset.
        seed: Chooses the samples of episodes and of frames.
        on_error: With skip, bad episodes are left out and listed in the result.
        path: Recordings to summarise, in place of a profile.
        recipe: The recipe to read path through.
        space: The shared space to place the values of path in.
        split: The split of path to use; by default all.
        format: The format to look for in path; by default it is detected.
        out: The file for the result, or for the export, in place of the profile's own.
        report: The file for the HTML report, in place of the profile's reports/stats.html.
        save_path: RDT's name for out, with its export.
        skip_exist: Skip the datasets that the exported file already holds.
        hdf5_dataset: Take only the HDF5 datasets, through the recipe rdt/agilex.
        exclude: Patterns or exclude lists of the episodes of path to leave out.
        cluster: The address of a Dask scheduler, in place of the profile's cluster.
        decisions: A file of decisions on episodes, in place of the profile's.
    """
    document = run_statistics(StatsRequest.of(locals()), TASKS)
    show_statistics(Path(path).stem if path else load_profile(profile).name, document)
    return document


def update_statistics(loaded: Profile, profile: str, root: str | None, workers: int | None) -> None:
    """Compute a profile's statistics with the options of those that are there, and compare."""
    earlier = str(loaded.stats_file) if loaded.stats_file.exists() else None
    options = {**last_options(loaded), "compare": earlier, "decisions": loaded.decisions}
    compute_stats(profile, root, workers, **options)
