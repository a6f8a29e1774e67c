"""The active storage options, kept in the environment so that workers inherit them."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

VARIABLE = "ROBOFEED_STORAGE_OPTIONS"


def use_options(options: Mapping[str, Mapping[str, Any]], buckets: Iterable[str] = ()) -> None:
    """Activate options, each for a scheme (`s3`) or for one bucket (`s3://lab`).

    `buckets` keep these options even when others are later given for their scheme.
    """
    if options:
        own = {b: options[scheme] for b in buckets if (scheme := b.partition(":")[0]) in options}
        os.environ[VARIABLE] = json.dumps({**_in_force(), **own, **options})


def options_for(bucket: str) -> dict[str, Any]:
    known = _in_force()
    return dict(known.get(bucket, known.get(bucket.partition(":")[0], {})))


def _in_force() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(VARIABLE) or "{}"))
