"""Convert a dataset to the store, and compare all that the two give."""

import numpy as np

from robofeed import open_dataset
from robofeed.convert.store import convert_table
from robofeed.data.table import list_episodes
from robofeed.formats.detect import find_dataset


def assert_survives_the_store(source, store):
    convert_table(list_episodes(find_dataset(source)), store, n_workers=1)
    converted = open_dataset(store)
    assert converted.format == "store"
    for before, after in zip(open_dataset(source), converted, strict=True):
        for name in ("id", "keys", "cameras", "instruction", "control_hz"):
            assert getattr(after, name) == getattr(before, name)
        np.testing.assert_equal(dict(after.attributes), dict(before.attributes))
        for key in before.keys:
            assert after.array(key).dtype == before.array(key).dtype
            np.testing.assert_equal(after.array(key).tolist(), before.array(key).tolist())
        for camera in before.cameras:
            for step in range(len(before)):
                pixels = before.frame(camera, step)
                np.testing.assert_array_equal(after.frame(camera, step), pixels, strict=True)
