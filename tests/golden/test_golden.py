"""The samples, splits and statistics of the first release, and the files that it stored.

`expected.json` and both archives were written by `python -m tests.golden.make`, with this folder
copied into a checkout of commit df16158 and the library versions of its `constraints.txt`. These
tests pass there unchanged. Never make the values again with later code: a difference is a broken
promise. A sample may gain keys.

`recordings.tar.xz` holds small datasets in every format, with their frames already encoded.
`project.tar.xz` is a project made in /tmp/lab: recordings, a profile with `feed: store`, its stores
(`pour/episode_1.hdf5` was replaced, and `pour/episode_2.hdf5` excluded once stored), statistics, a
buffer, an export and a checkpoint.

Pixels are compared by hash. If only `images` or `frames` differ after an upgrade of a decoder or a
resizing library, that upgrade changes what users train on.
"""

import json
from functools import partial

import pytest

from tests.golden.cases import CASES, HERE, PROJECT_CASES, tree_store, unpack

EXPECTED = json.loads((HERE / "expected.json").read_text())


def is_measured(value):
    return isinstance(value[0] if isinstance(value, list) else value, float)


def assert_as_released(found, name):
    tolerance = 1e-6 if name in ("project/mean_std", "project/quantile") else 1e-12
    wanted = {
        key: pytest.approx(value, rel=tolerance, abs=tolerance) if is_measured(value) else value
        for key, value in EXPECTED[name].items()
    }
    assert {key: found.get(key) for key in wanted} == wanted


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return unpack("recordings", tmp_path_factory.mktemp("recordings"))


@pytest.fixture
def project(tmp_path):
    return unpack("project", tmp_path)


def test_every_pinned_value_has_its_case():
    assert list(EXPECTED) == [
        *CASES,
        *(f"project/{name}" for name in PROJECT_CASES),
        "order/tree-store",
    ]


@pytest.mark.parametrize("name", CASES)
def test_recordings_give_the_released_values(recordings, name):
    assert_as_released(CASES[name](recordings), name)


@pytest.mark.parametrize("name", PROJECT_CASES)
def test_a_released_project_works_in_another_folder(project, name):
    assert_as_released(PROJECT_CASES[name](project), f"project/{name}")


def test_the_store_of_a_tree_keeps_its_order(recordings, lab):
    found = tree_store(recordings, lab.folder, partial(lab.run, "robofeed"))
    assert_as_released(found, "order/tree-store")


def test_a_released_project_is_the_same_after_its_flows_run_again(project, lab):
    (project / "out/stats/stats.json").unlink()
    for flow in ("convert", "stats"):
        lab.run("robofeed", flow, "--profile", "profile.yaml", "--n_workers", 1)
    for name in ("samples", "held-out", "checkpoint", "store", "statistics", "quantile"):
        assert_as_released(PROJECT_CASES[name](project), f"project/{name}")
