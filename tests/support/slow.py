"""Mark tests as `slow`, by tests/slow.txt and by their fixtures, and run those first."""

from pathlib import Path

import pytest

_LINES = (Path(__file__).parents[1] / "slow.txt").read_text().splitlines()
_LISTED = [f"tests/{line}" for line in _LINES if line and not line.startswith("#")]
_SLOW_FIXTURES = {"_serving", "shared_data", "tfds"}


def _place(item):
    listed = (place for place, start in enumerate(_LISTED) if item.nodeid.startswith(start))
    return next(listed, len(_LISTED))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _place(item) < len(_LISTED) or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=_place)
