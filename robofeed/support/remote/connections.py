"""Find the bucket that a URL names, and this process's connection to it."""

import json
import os
import posixpath
import re

from robofeed.errors import UsageError
from robofeed.support.remote.options import options_for
from robofeed.support.remote.service import Service

_services: dict[tuple[int, str, str], Service] = {}


def split_url(text: str) -> tuple[str, str]:
    """Return the bucket with its scheme, as in `s3://lab`, and the normalised key."""
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9+]*)://([^/]*)(.*)", text, re.DOTALL)
    if not match or not (match[2] or match[1] == "file"):
        raise UsageError(f"{text}: this is not a URL.", fix="Write it as s3://BUCKET/FOLDER.")
    return f"{match[1].lower()}://{match[2]}", posixpath.normpath(f"//{match[3]}").lstrip("/")


def service_for(bucket: str) -> Service:
    """Return a cached connection. A forked process makes its own, and leaves its parent's open."""
    options = options_for(bucket)
    key = os.getpid(), bucket, json.dumps(options)
    if key not in _services:
        from robofeed.support.remote import other, s3  # fsspec and s3fs are slow to import.

        kind = s3.S3Service if bucket.startswith(("s3://", "s3a://")) else other.FsspecService
        _services[key] = kind(bucket, options)
    return _services[key]
