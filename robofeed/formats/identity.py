"""Tell whether two recordings are the same episode: quickly by a hint, and else by content."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import xxhash

from robofeed.formats.base import Entry, Part, Recording
from robofeed.support.files import hash_text
from robofeed.support.packing import Description, pack
from robofeed.support.sources import File

DIGEST_VERSION = 1
_LEROBOT_NUMBERING = ("episode_index", "index", "task_index")
"""These change when another episode of the dataset is removed."""


def source_hint(part: Part, entry: Entry, linked: Iterable[File] = ()) -> int:
    """Hash the names, sizes and times of an episode's files, and of the files that they link to."""
    stamps = (repr(file[1:]) for file in linked)
    return hash_text("\0".join([part.hint, *entry.splits, *stamps]))


def content_digest(recording: Recording) -> str:
    """Hash a recording's arrays and times. The result is the same in its file and in a store."""
    packed = ((key, pack_value(recording, key, recording.array(key))) for key in recording.arrays)
    return combine_digests(recording, {key: value_digest(*value) for key, value in packed})


def pack_value(recording: Recording, key: str, value: Any) -> tuple[Description, bytes]:
    try:
        return pack(value)
    except TypeError as error:
        raise recording.fault(f"'{key}' cannot be converted: {error}") from None


def value_digest(description: Description, data: bytes) -> bytes:
    hashed = xxhash.xxh3_128(json.dumps(description, sort_keys=True).encode())
    hashed.update(data)
    return hashed.digest()


def combine_digests(recording: Recording, arrays: Mapping[str, bytes]) -> str:
    hashed = xxhash.xxh3_128(str(recording.steps).encode(), seed=DIGEST_VERSION)
    numbering = _LEROBOT_NUMBERING if recording.conventions.state == "observation.state" else ()
    for key in sorted(arrays.keys() - numbering):
        hashed.update(key.encode(errors="surrogatepass") + b"\0" + arrays[key])
    for topic in sorted(recording.streams):
        hashed.update(topic.encode(errors="surrogatepass") + b"\0")
        for times in recording.streams[topic]:
            hashed.update(b"" if times is None else value_digest(*pack(times)))
    return hashed.hexdigest()
