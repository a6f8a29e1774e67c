"""The demo's batch with planted faults, from `check` to the review page's list."""

import pytest

from robofeed.demo.batch import PLANTED
from robofeed.demo.curation import curate
from tests.review.serving import serving


@pytest.mark.slow
def test_each_planted_fault_is_found_and_is_listed_first(tmp_path):
    batch, file = tmp_path / "batch", tmp_path / "batch.yaml"
    findings, remains = curate(batch, file, n_workers=1)
    planted = {(f"episode_{number}.hdf5", kind) for number, kind in PLANTED.items()}
    assert {row[:2] for row in findings.rows} == planted
    assert "keep 14 episodes" in remains
    with serving(batch, file, check=False) as client:  # So the findings are the cached ones.
        listed = client.get("episodes")["episodes"]
        assert {number for number, each in enumerate(listed) if each["score"]} == PLANTED.keys()
        assert listed[13]["findings"][0]["twin"] == {"episode": 3, "offset": 3}
        assert client.decisions().keys() == PLANTED.keys()
