"""Find the bucket that a URL names, and this process's connection to it."""

import json
import os
import posixpath
import re
from typing import Any

from robofeed.errors import UsageError
from robofeed.support.remote.commits import commit_of
from robofeed.support.remote.options import options_for
from robofeed.support.remote.service import Service

HUB = "hf://datasets/"
"""Starts the URL of a dataset of the Hugging Face Hub. Each revision of one is a bucket."""

_HUB_DATASET = re.compile(
    r"(hf)://(datasets/[^/@]+/[^/@]+(?:@(?:refs/(?:pr|convert)/)?[^/]+)?)((?:/.*)?)", re.DOTALL
)
_services: dict[tuple[int, str, str, str | None], Service] = {}


def split_url(text: str) -> tuple[str, str]:
    """Return the bucket with its scheme, as in `s3://lab`, and the normalised key."""
    if text.startswith(HUB) and not _HUB_DATASET.fullmatch(text):
        raise UsageError(
            f"{text}: this names no dataset of the Hub.",
            fix=f"Write it as {HUB}OWNER/NAME, or with @REVISION after the name.",
        )
    match = _HUB_DATASET.fullmatch(text) or re.fullmatch(
        r"([A-Za-z][A-Za-z0-9+]*)://([^/]*)(.*)", text, re.DOTALL
    )
    if not match or not (match[2] or match[1] == "file"):
        raise UsageError(f"{text}: this is not a URL.", fix="Write it as s3://BUCKET/FOLDER.")
    return f"{match[1].lower()}://{match[2]}", posixpath.normpath(f"//{match[3]}").lstrip("/")


def service_for(bucket: str) -> Service:
    """Return a cached connection. A forked process makes its own, and leaves its parent's open."""
    options = options_for(bucket)
    key = os.getpid(), bucket, json.dumps(options)
    if (service := _services.get((*key, commit_of(bucket)))) is None:
        service = _connect(bucket, options)  # On the Hub, this chooses the commit.
        _services[*key, commit_of(bucket)] = service
    return service


def _connect(bucket: str, options: dict[str, Any]) -> Service:
    """Import a service's libraries only now, as they are slow to import."""
    if bucket.startswith("hf://"):
        from robofeed.support.remote import hub

        hub.disable_telemetry()
        if bucket.startswith(HUB):  # Its models and buckets are left to fsspec.
            return hub.HubService(bucket, options)
    from robofeed.support.remote import other, s3

    kind = s3.S3Service if bucket.startswith(("s3://", "s3a://")) else other.FsspecService
    return kind(bucket, options)
