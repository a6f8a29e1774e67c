"""The JSON files that some recorders write beside an HDF5 file."""

from functools import lru_cache
from typing import Any

import numpy as np

from robofeed.errors import DataError
from robofeed.formats.stacking import from_json
from robofeed.support.config import parse_json
from robofeed.support.sources import File, reading

_FIX = "Correct the file, or restore it."


@lru_cache(maxsize=16)
def read_sidecar(file: File) -> dict[str, Any]:
    """Parse a sidecar. The result is cached for all its episodes, so do not modify it."""
    with reading(file):
        data = file.read_bytes()
        file.check_unchanged()
        try:
            content = parse_json(data)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file.path}: this is not valid JSON ({error}).", fix=_FIX) from None
        if not isinstance(content, dict):
            raise DataError(f"{file.path}: this is not a JSON object.", fix=_FIX)
        return content


def as_attribute(value: Any) -> Any:
    """Like `from_json`, except that a list of strings becomes an array."""
    texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return np.array(value, object) if texts else from_json(value)
