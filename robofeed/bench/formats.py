"""The formats that `robofeed bench` compares, each with its own reader library."""

from typing import NamedTuple

OURS = "robofeed"


class BenchFormat(NamedTuple):
    """A benchmarked format and its write settings."""

    name: str
    csv_name: str
    """Its name in Robo-DM's benchmark CSV."""
    folder: str
    """Its folder in an `EXP_DIR`, and its name in `--formats`."""
    format: str
    """Its name in `convert --to` and `--format`."""
    frames: str
    library: str | None


BENCH_FORMATS = (
    BenchFormat("RLDS", "RLDS", "rlds", "rlds", "keep", "TFDS"),
    BenchFormat("VLA", "VLA", "vla", "vla", "av1", "Robo-DM"),
    BenchFormat("FFV1", "FFV1", "ffv1", "vla", "keep", "Robo-DM"),
    BenchFormat("HDF5", "HDF5", "hdf5", "hdf5", "keep", "h5py"),
    BenchFormat("LeRobot", "HF", "hf", "lerobot", "av1", "LeRobot"),
    BenchFormat("Store", "Store", "store", "store", "keep", None),
)
