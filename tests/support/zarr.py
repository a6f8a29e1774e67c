"""Replay buffers as the `zarr` library writes them."""

import shutil

import numpy as np

LENGTHS = (5, 3, 4)


def make_arrays(lengths=LENGTHS, seed=0):
    rng, steps = np.random.default_rng(seed), sum(lengths)
    return {
        "state": rng.normal(size=(steps, 5)).astype("f4"),
        "action": rng.normal(size=(steps, 2)).astype("f4"),
        "img": rng.integers(0, 256, (steps, 8, 10, 3)).astype("f4"),
    }


def write_buffer(path, arrays=None, lengths=LENGTHS, version=2, rows=4, settings=None, meta=None):
    """Write a folder, or an archive if the path ends in `.zip`. `settings` are by key."""
    import zarr  # Only the tests that call this need the extra.

    folder = path.with_name(f".{path.name}") if path.suffix == ".zip" else path
    root = zarr.open_group(folder, mode="w", zarr_format=version)
    for key, values in (arrays or make_arrays(lengths)).items():
        own = {"chunks": (rows, *values.shape[1:]), **(settings or {}).get(key, {})}
        root.create_array(f"data/{key}", data=values, **own)
    for key, values in {"episode_ends": np.cumsum(lengths), **(meta or {})}.items():
        root.create_array(f"meta/{key}", data=np.asarray(values))
    if folder != path:
        shutil.make_archive(str(path.with_suffix("")), "zip", folder)
        shutil.rmtree(folder)
    return path
