"""Bags in a bucket."""

import pytest
from numpy.testing import assert_array_equal

from robofeed import open_dataset
from tests.support import bags


@pytest.mark.slow
def test_bags_in_a_bucket(bucket, tmp_path):
    source = bags.write_dataset(tmp_path / "bags", ("ros1", "sqlite", "mcap-file"), steps=3)
    pairs = zip(open_dataset(bucket.upload(source, "bags")), open_dataset(source), strict=True)
    for remote, local in pairs:
        assert remote.id == local.id
        assert_array_equal(remote.state, local.state)
        assert_array_equal(remote.frame("cam_high", 2), local.frame("cam_high", 2))
