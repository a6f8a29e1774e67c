"""The `convert-dataset` flow."""

if __name__ == "__main__":  # First, so that the command decides when Prefect is loaded.
    from robofeed.cli import run_script

    raise SystemExit(run_script("convert"))

from robofeed.convert.pipeline import Conversion
from robofeed.convert.run import ConvertRequest, run_conversion
from robofeed.tasks.policy import pipeline_flow
from robofeed.tasks.runner import TASKS


@pipeline_flow("convert-dataset")
def convert_dataset(
    profile: str = "pretrain",
    root: str | None = None,
    n_workers: int | None = None,
    only: list[str] | None = None,
    source: str | None = None,
    destination: str | None = None,
    recipe: str | list[str] | None = None,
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
    replace: bool = False,
    append: bool = False,
    decisions: str | None = None,
) -> list[Conversion]:
    """Convert each dataset into its LMDB store, store/NAME, or into another format.

    Args:
        profile: A profile's name or file.
        root: A folder of recordings, in place of the profile's root.
        n_workers: Processes to use; by default every core.
        only: The names of the datasets to convert; by default all.
        source: Recordings to convert, in place of a profile.
        destination: The folder to write source to.
        recipe: The recipe that source is read through, or one for each source.
        format: The format to look for in source; by default it is detected.
        merge: Further recordings for the destination of source.
        to: store, hdf5, rlds, lerobot, lerobot-v2.1, vla, step-lmdb or zarr.
        frames: keep, raw, lossless, jpeg, link, av1 or h264; by default as the store has them.
        quality: Of jpeg, av1 or h264, from 1 to 100.
        resize: The size to store every frame at, as HEIGHTxWIDTH.
        verify: Compare every value with the source.
        prune: Free the space of a store's replaced episodes.
        exclude: Patterns or exclude lists of the episodes of source to leave out.
        cluster: The address of a Dask scheduler, in place of the profile's cluster.
        replace: Let new recordings replace stored episodes of the same name.
        append: Add the new episodes to a LeRobot export.
        decisions: A file of decisions on episodes, in place of the profile's. A store ignores it.
    """
    return run_conversion(ConvertRequest.of(locals()), TASKS)
