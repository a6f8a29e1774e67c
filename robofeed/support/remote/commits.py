"""The commit that each dataset of the Hub is read at, in the environment for workers to inherit."""

import json
import os
from collections.abc import Iterable, Mapping

VARIABLE = "ROBOFEED_HUB_COMMITS"


def keep_to(commits: Mapping[str, str]) -> None:
    """From now on, read each `hf://datasets/OWNER/NAME[@REVISION]` at this commit."""
    if commits:
        os.environ[VARIABLE] = json.dumps({**_in_force(), **commits})


def commit_of(bucket: str) -> str | None:
    return _in_force().get(bucket)


def commits_of(paths: Iterable[object]) -> dict[str, str]:
    """Give the commits at which those of these paths that are on the Hub have been read."""
    places = [f"{path}/" for path in paths]
    known = _in_force().items()
    return {name: at for name, at in known if any(p.startswith(f"{name}/") for p in places)}


def _in_force() -> dict[str, str]:
    return dict(json.loads(os.environ.get(VARIABLE) or "{}"))
