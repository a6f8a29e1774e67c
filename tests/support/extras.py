"""Skip a test that fails for want of an extra, in its own process or in one that it starts."""

import re
from importlib.util import find_spec

import pytest

_EXTRAS = {
    "torch": "torch",
    "tensorflow": "tf",
    "tensorflow_datasets": "tf",
    "distributed": "dask",
    "prefect_dask": "dask",
    "zarr": "zarr",
    "numcodecs": "zarr",
    **dict.fromkeys(("rosbags", "mcap", "mcap_protobuf", "lz4", "zstandard"), "bags"),
}
_MISSING = re.compile(r"(?:No module named|This needs the package) \\?'(\w+)")


def _skipped_if_extra_is_missing(report, node):
    for package in _MISSING.findall(report.longreprtext) if report.failed else ():
        if package in _EXTRAS and find_spec(package) is None:
            report.outcome = "skipped"
            report.longrepr = (str(node.path), 1, f"needs the `{_EXTRAS[package]}` extra")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_extra_is_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_extra_is_missing((yield), item)
