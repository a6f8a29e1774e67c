"""Write TFDS's records and JSON descriptions, without TensorFlow."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

import numpy as np

from robofeed.formats.rlds import tfrecord
from robofeed.formats.rlds.tfrecord import MAX_RECORD_BYTES
from robofeed.formats.writing.values import SPOOL_BYTES, Kind, as_bytes
from robofeed.images.frames import Array

VERSION = "1.0.0"
Feature = dict[str, Any]
Values = Array | Iterable[bytes]
"""An array with one row per step, or one byte string per step."""


class TooLarge(ValueError):
    """An episode is beyond protobuf's limit on a message."""


def shard_name(dataset: str, split: str, index: int, count: int) -> str:
    return f"{dataset}-{split}.tfrecord-{index:05d}-of-{count:05d}"


def tensor(kind: Kind, encoding: str | None = None) -> Feature:
    """Describe one step's value."""
    if kind.is_string and not kind.shape:
        return _feature("text_feature.Text", text={})
    described = {
        "shape": {"dimensions": kind.shape},
        "dtype": "string" if kind.is_string else kind.dtype,
        "encoding": encoding or ("bytes" if kind.is_number and _as_bytes(kind) else "none"),
    }
    return _feature("tensor_feature.Tensor", tensor=described)


def image(height: int, width: int, codec: str) -> Feature:
    shape = {"dimensions": (height, width, 3)}
    described = {"shape": shape, "dtype": "uint8", "encodingFormat": codec}
    return _feature("image_feature.Image", image=described)


def write_description(
    folder: Path,
    name: str,
    steps: Mapping[str, Feature],
    once: Mapping[str, Feature],
    splits: Mapping[str, Sequence[int]],
) -> None:
    """Describe the shards in a folder. `splits` has the number of episodes in each."""
    sequence = {"feature": _group(steps), "length": -1}
    tree = _group({**once, "steps": _feature("dataset_feature.Dataset", sequence=sequence)})
    described = []
    for split, lengths in splits.items():
        files = (folder / shard_name(name, split, n, len(lengths)) for n in range(len(lengths)))
        size = sum(file.stat().st_size for file in files)
        described.append({"name": split, "shardLengths": lengths, "numBytes": size})
    info = {"name": name, "version": VERSION, "fileFormat": "tfrecord", "splits": described}
    (folder / "dataset_info.json").write_text(json.dumps(info, indent=1))
    (folder / "features.json").write_text(json.dumps(tree, indent=1))


def write_record(
    file: BinaryIO, steps: Mapping[str, Values], once: Mapping[str, Array], scratch: Path
) -> None:
    """Add an episode to a shard, with one frame in memory at a time. Raises `TooLarge`."""
    values = {f"steps/{key}": rows for key, rows in steps.items()}
    values |= {key: value[None] for key, value in once.items()}
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch)) as spool:
        heads, sizes = [], []
        for key, rows in values.items():
            number, items = _list(rows)
            written = [spool.write(_head(1, len(item))) + spool.write(item) for item in items]
            head = _head(number, size := sum(written))
            head = _head(1, len(as_bytes(key))) + as_bytes(key) + _head(2, len(head) + size) + head
            heads.append(_head(1, len(head) + size) + head)
            sizes.append(written)
        body = sum(map(len, heads)) + spool.tell()
        heads[0] = (outer := _head(1, body)) + heads[0]
        if body + len(outer) > MAX_RECORD_BYTES:
            raise TooLarge
        spool.seek(0)
        entries = (chain([h], map(spool.read, s)) for h, s in zip(heads, sizes, strict=True))
        tfrecord.write_record(file, body + len(outer), chain.from_iterable(entries))


def _as_bytes(kind: Kind) -> bool:
    """Whether to store raw bytes. Native lists are float32 or int64, and slow for images."""
    large = len(kind.shape) >= 2 and kind.dtype.startswith(("int", "uint"))
    return large or kind.dtype in ("float16", "float64", "uint64")


def _list(rows: Values) -> tuple[int, Iterable[bytes]]:
    """Return the field of `Feature` that holds these values, and its items."""
    if not isinstance(rows, np.ndarray):
        return 1, rows
    if rows.dtype == object:
        return 1, map(as_bytes, rows.flat)
    if _as_bytes(Kind(rows.shape[1:], rows.dtype.name)):
        return 1, (row.tobytes() for row in rows)
    if rows.dtype.kind == "f":
        return 2, [rows.astype("<f4").tobytes()]
    return 3, [b"".join(_varint(value % 2**64) for value in rows.ravel().tolist())]


def _feature(kind: str, **content: Any) -> Feature:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}


def _group(leaves: Mapping[str, Feature]) -> Feature:
    features = {}
    for name in sorted({key.partition("/")[0] for key in leaves}):
        inner = {k.partition("/")[2]: v for k, v in leaves.items() if k.startswith(f"{name}/")}
        features[name] = _group(inner) if inner else leaves[name]
    return _feature("features_dict.FeaturesDict", featuresDict={"features": features})


def _head(number: int, size: int) -> bytes:
    """Start a length-delimited protobuf field."""
    return _varint(number << 3 | 2) + _varint(size)


def _varint(value: int) -> bytes:
    digits = []
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
