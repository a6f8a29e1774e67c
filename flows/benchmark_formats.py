"""The `benchmark-formats` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("bench"))

from typing import Literal

from robofeed.bench.results import Comparison
from robofeed.bench.run import run_benchmark
from robofeed.bench.settings import BATCH_SIZE, REPEATS
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS


@pipeline_flow("benchmark-formats")
def benchmark_formats(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    dataset_names: list[str] | None = None,
    path: str | None = None,
    recipe: str | None = None,
    format: str | None = None,
    exp_dir: str | None = None,
    formats: list[str] | None = None,
    readers: Literal["all", "robofeed"] = "all",
    reader_python: list[str] | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    num_batches: int | None = None,
    batch_size: int = BATCH_SIZE,
    log_frequency: int | None = None,
    max_seconds: float | None = None,
    repeats: int = REPEATS,
    seed: int = 0,
    out: str | None = None,
) -> list[Comparison]:
    """Write a sample of each dataset in six formats, measure them, and recommend one.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to write with; by default every core. Each reader has one core.
        dataset_names: The datasets to measure; by default all.
        path: Recordings to measure, in place of a profile.
        recipe: The recipe to read path through.
        format: The format to look for in path; by default it is detected.
        exp_dir: Measure the prepared folders EXP_DIR/FORMAT/NAME, in place of a profile.
        formats: Of rlds, vla, ffv1, hdf5, hf and store; by default all.
        readers: With robofeed, each format's own library is left out.
        reader_python: The Python of other environments that have LeRobot, Robo-DM or TFDS.
        episodes: Episodes to sample; by default 16, or about 1 GB of pixels.
        max_steps: Take only this many steps from the start of each sampled episode.
        num_batches: Batches of whole trajectories to load; by default 1000.
        batch_size: Trajectories in a batch.
        log_frequency: Batches between log lines; by default 20 where every batch is loaded.
        max_seconds: End each measure after this long; by default 1, but every batch is loaded
            with num_batches or exp_dir.
        repeats: Fresh processes for each reader.
        seed: Chooses the sample and the draws.
        out: The folder for the results, on the disk to test; by default the profile's reports/.
    """
    return run_benchmark(locals(), TASKS)
